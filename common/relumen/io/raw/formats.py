"""Recognition of a raw MR file's format by its content."""

import os
from pathlib import Path

import numpy as np

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.errors import RelumenError
from relumen.io.hdf5 import open_hdf5
from relumen.io.raw.cfl import read_cfl
from relumen.io.raw.fastmri import is_fastmri, read_fastmri
from relumen.io.raw.ismrmrd import find_measurement_groups, read_ismrmrd
from relumen.io.raw.twix import is_twix, read_twix


def is_raw_mr(path: Path) -> bool:
    """Return whether `path` holds raw MR. Unreadable HDF5 counts, so that its case fails."""
    import h5py

    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    if _is_cfl(path) or is_twix(path):
        return True
    if not h5py.is_hdf5(path):
        return False
    try:
        with open_hdf5(path) as file:
            return is_fastmri(file) or bool(find_measurement_groups(file))
    except (RelumenError, OSError, KeyError, RuntimeError):
        return True


def read_raw_mr(path: Path) -> RawMr | RawMrSeries:
    """Read a file of any supported format. Its suffix only selects the error of unknown content."""
    import h5py

    if not h5py.is_hdf5(path):
        if _is_cfl(path):
            kspace = read_cfl(path)
            return RawMr(kspace, kspace.shape[1:], np.eye(4), in_scanner=False, has_spacing=False)
        if path.suffix.lower() == ".dat" or is_twix(path):
            return read_twix(path)
    with open_hdf5(path) as file:
        read = read_fastmri if is_fastmri(file) else read_ismrmrd
    return read(path)


def _is_cfl(path: Path) -> bool:
    """Test the suffix, since BART's data file has no signature."""
    return path.suffix.lower() == ".cfl"
