from .denoiser import Denoiser, TrainingModel
from .local_statistics import compress_outliers
from .noise_scaled import NoiseScaledDenoiser
from .paper import StandardisedMUNet

__all__ = [
    "Denoiser",
    "NoiseScaledDenoiser",
    "StandardisedMUNet",
    "TrainingModel",
    "compress_outliers",
]
