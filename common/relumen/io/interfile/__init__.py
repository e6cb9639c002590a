"""Interfile sinograms, as STIR reads and writes them."""

from relumen.io.interfile.header import find_data_file
from relumen.io.interfile.reader import read_interfile
from relumen.io.interfile.writer import write_interfile

__all__ = ["find_data_file", "read_interfile", "write_interfile"]
