from .intensity import estimate_mr_tissue_intensity
from .labels import Findings
from .pet_acquisition import PetAcquisition, PetImage, validate_attenuation
from .references import Labels, Reference, ReferenceFiles, Region, find_references
from .tracers import is_perfusion_tracer

__all__ = [
    "Findings",
    "Labels",
    "PetAcquisition",
    "PetImage",
    "Reference",
    "ReferenceFiles",
    "Region",
    "estimate_mr_tissue_intensity",
    "find_references",
    "is_perfusion_tracer",
    "validate_attenuation",
]
