"""Readers of raw Cartesian MR: ISMRMRD, Siemens twix, fastMRI and BART files."""

from relumen.io.raw.fastmri import read_fastmri
from relumen.io.raw.formats import is_raw_mr, read_raw_mr
from relumen.io.raw.ismrmrd import read_ismrmrd
from relumen.io.raw.twix import read_twix

__all__ = ["is_raw_mr", "read_fastmri", "read_ismrmrd", "read_raw_mr", "read_twix"]
