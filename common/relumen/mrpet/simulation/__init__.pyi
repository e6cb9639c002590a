from .mr_simulator import MrSimulator
from .pet_counts import create_enclosing_scanner, simulate_pet_acquisition
from .pet_simulator import PetSimulator
from .protocol import Protocol, get_scan_matrix_reference

__all__ = [
    "MrSimulator",
    "PetSimulator",
    "Protocol",
    "create_enclosing_scanner",
    "get_scan_matrix_reference",
    "simulate_pet_acquisition",
]
