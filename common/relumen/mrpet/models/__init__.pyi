from .compact import CompactNetwork, PetPart
from .image_network import ImageNetwork
from .joint import CrossModalContext, JointNetwork, resample_to_grid
from .mr_data import MrData
from .paper import PaperNetwork
from .pet_data import Counts, PetData, compute_mean_uptake, estimate_tissue_intensity
from .pet_network import PetNetwork

__all__ = [
    "CompactNetwork",
    "Counts",
    "CrossModalContext",
    "ImageNetwork",
    "JointNetwork",
    "MrData",
    "PaperNetwork",
    "PetData",
    "PetNetwork",
    "PetPart",
    "compute_mean_uptake",
    "estimate_tissue_intensity",
    "resample_to_grid",
]
