"""A few linear combinations of a cycle's frames that show all of its flow, in constant memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from relumen.transforms.filters import apply_gaussian_blur

COMPONENT_COUNT = 2
MIN_ROUGHNESS = 1e-6  # of the largest
MAX_QUANTILE_SAMPLE_COUNT = 30_000


class Combination(NamedTuple):
    """Σ a_t frame_t with Σ a_t² = 1, so that it has the noise of one frame. `weight` is Σ a_t."""

    velocity: Tensor
    weight: float


class TemporalSummary:
    """Accumulates the mean and, by an incremental SVD, the main components around it."""

    def __init__(self) -> None:
        self.frame_count = 0
        self.mean = torch.zeros(())
        self.voxel_weights = torch.ones(())  # near 0 in phase noise, and near 1 elsewhere
        self._roughness = torch.zeros(())
        self.components: list[Tensor] = []

    def add(self, velocity: Tensor) -> None:
        """Add a frame, shaped (3, x, y, z)."""
        self.frame_count += 1
        difference = velocity - self.mean
        self.mean = self.mean + difference / self.frame_count
        self._roughness = self._roughness + compute_roughness(velocity)
        # Masked and noise-free regions say nothing of the noise, and would zero every weight.
        has_noise = velocity.any(0) & (self._roughness > MIN_ROUGHNESS * self._roughness.max())
        self.voxel_weights = torch.ones_like(self._roughness)
        if has_noise.any():
            values = self._roughness[has_noise]
            baseline = values[:: len(values) // MAX_QUANTILE_SAMPLE_COUNT + 1].quantile(0.2)
            self.voxel_weights = (4 * baseline / (self._roughness + 1e-30)).clamp_max(1)
        if self.frame_count > 1:  # Helmert's contrasts are orthonormal
            images = [*self.components, difference * (1 - 1 / self.frame_count) ** 0.5]
            principal_weights = compute_principal_weights(images, self.voxel_weights)
            self.components = [
                combine_images(images, weights) for weights in principal_weights[:COMPONENT_COUNT]
            ]

    def get_combinations(self) -> list[Combination]:
        """Return the mean, then the components."""
        scale = self.frame_count**0.5
        components = [Combination(component, 0.0) for component in self.components]
        return [Combination(scale * self.mean, scale), *components]


def compute_roughness(velocity: Tensor) -> Tensor:
    """Return the local mean square of the high-pass velocity, in its smoothest component."""
    detail = velocity - apply_gaussian_blur(velocity, 0.7)
    return apply_gaussian_blur(detail.square_(), 1.0).amin(0)


def compute_principal_weights(images: list[Tensor], voxel_weights: Tensor) -> list[list[float]]:
    """Return orthonormal weights for `images`, in descending order of their smoothed energy."""
    smoothed = torch.stack(
        [apply_gaussian_blur(image * voxel_weights, 1.0) for image in images]
    ).flatten(1)
    weights: list[list[float]] = (
        torch.linalg.eigh((smoothed @ smoothed.T).double())[1].T.flip(0).tolist()
    )
    return weights


def combine_images(images: list[Tensor], weights: list[float]) -> Tensor:
    """Return the weighted sum of `images`."""
    total = torch.zeros_like(images[0])
    for image, weight in zip(images, weights, strict=True):
        total.add_(image, alpha=weight)
    return total
