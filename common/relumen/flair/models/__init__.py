"""The FLAIR generators, each with its normalisation."""

from relumen.flair.models.denoiser import Denoiser, TrainingModel
from relumen.flair.models.noise_scaled import NoiseScaledDenoiser
from relumen.flair.models.paper import StandardisedMUNet

__all__ = ["Denoiser", "NoiseScaledDenoiser", "StandardisedMUNet", "TrainingModel"]
