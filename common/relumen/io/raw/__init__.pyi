from .cfl import read_cfl, write_cfl
from .fastmri import is_fastmri, read_fastmri
from .formats import is_raw_mr, read_raw_mr
from .ismrmrd import read_ismrmrd
from .twix import read_twix

__all__ = [
    "is_fastmri",
    "is_raw_mr",
    "read_cfl",
    "read_fastmri",
    "read_ismrmrd",
    "read_raw_mr",
    "read_twix",
    "write_cfl",
]
