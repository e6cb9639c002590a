"""The MR and PET reconstruction interfaces, with one implementation per method."""

from relumen.mrpet.reconstruction.blind_pet import (
    BlindPetReconstructor,
    create_network_pet_reconstructor,
)
from relumen.mrpet.reconstruction.mr import (
    ClassicalMrReconstructor,
    MrReconstructor,
    MrResult,
    NetworkMrReconstructor,
)
from relumen.mrpet.reconstruction.mr_series import reconstruct_mr
from relumen.mrpet.reconstruction.pet import (
    JointPetReconstructor,
    OsemPetReconstructor,
    PetReconstructor,
    PetResult,
)

__all__ = [
    "BlindPetReconstructor",
    "ClassicalMrReconstructor",
    "JointPetReconstructor",
    "MrReconstructor",
    "MrResult",
    "NetworkMrReconstructor",
    "OsemPetReconstructor",
    "PetReconstructor",
    "PetResult",
    "create_network_pet_reconstructor",
    "reconstruct_mr",
]
