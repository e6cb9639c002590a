from .header import find_data_file
from .reader import read_interfile
from .writer import write_interfile

__all__ = ["find_data_file", "read_interfile", "write_interfile"]
