from .blind_pet import BlindPetReconstructor, create_network_pet_reconstructor
from .kspace_preprocessing import PreprocessedKSpace
from .mr import ClassicalMrReconstructor, MrReconstructor, MrResult, NetworkMrReconstructor
from .mr_guidance import compute_mr_guidance
from .mr_scan import MrScan
from .mr_series import reconstruct_mr
from .pet import JointPetReconstructor, OsemPetReconstructor, PetReconstructor, PetResult
from .pet_frames import PetFrames
from .pet_motion import correct_motion
from .slab_inferer import SlabInferer

__all__ = [
    "BlindPetReconstructor",
    "ClassicalMrReconstructor",
    "JointPetReconstructor",
    "MrReconstructor",
    "MrResult",
    "MrScan",
    "NetworkMrReconstructor",
    "OsemPetReconstructor",
    "PetFrames",
    "PetReconstructor",
    "PetResult",
    "PreprocessedKSpace",
    "SlabInferer",
    "compute_mr_guidance",
    "correct_motion",
    "create_network_pet_reconstructor",
    "reconstruct_mr",
]
