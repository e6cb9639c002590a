"""The input of the PET networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.physics.emission import EmissionModel
from relumen.physics.noise import SPATIAL_AXES
from relumen.transforms.filters import apply_gaussian_blur

_FULL_VOLUME = (slice(None),) * 3
_REGION_SIGMA_VOXELS = 5.0
_MIN_PEAK = 1e-35
_EMPTY_VOLUME_UPTAKE = 1e-20  # callers divide by the mean uptake


def compute_mean_uptake(volumes: Tensor) -> Tensor:
    """Compute the uptake-weighted mean of the last three axes, which ignores empty background."""
    smoothed = apply_gaussian_blur(volumes.detach(), 3.0).relu()
    peak = smoothed.amax(SPATIAL_AXES, keepdim=True).clamp_min(_MIN_PEAK)
    relative = smoothed / peak  # the square of a value in any unit could overflow
    power, total = (values.sum(SPATIAL_AXES, keepdim=True) for values in (relative**2, relative))
    return torch.where(total >= 1, peak * (power / total.clamp_min(1)), _EMPTY_VOLUME_UPTAKE)


def estimate_tissue_intensity(image: Tensor) -> Tensor:
    """Estimate the order of magnitude of tissue's uptake, with little weight on hot organs."""
    roots = image.abs().sqrt_()
    return (roots.sum() / roots.sqrt_().sum().clamp_min(1e-30)) ** 4


@dataclass(frozen=True)
class Counts:
    """One frame's sinogram, with its forward model and additive term."""

    model: EmissionModel
    counts: Tensor
    additive: Tensor


@dataclass(frozen=True)
class PetData:
    """A batch of PET frames. Volumes have shape (batch, x, y, z).

    Args:
        image: The OSEM image, or the input image if `counts` is None.
        counts: Each sample's sinogram.
        mr_guidance: The MR on the PET grid, with tissue at about 1.
        mr_coverage_mask: 1 where the MR covers the grid.
        roi: The region of the scanner's grid that the volumes span. It contains all uptake.
    """

    image: Tensor
    counts: Sequence[Counts] | None
    mr_guidance: Tensor
    mr_coverage_mask: Tensor
    roi: tuple[slice, ...] = _FULL_VOLUME

    def compute_em_gain(self, image: Tensor) -> Tensor:
        """Compute each voxel's relative change in one EM step; zero if `counts` is None."""
        if self.counts is None:
            return torch.zeros_like(image)
        with torch.no_grad():
            return self._map_samples(
                image,
                lambda frame, sample: frame.model.compute_em_gain(
                    sample, frame.counts, frame.additive
                ),
            )

    def match_regional_uptake(self, image: Tensor) -> Tensor:
        """Scale `image` so that its regional uptake matches `counts`, or else the input image."""
        image = image.relu()
        target = self.image if self.counts is None else image * (1 + self.compute_em_gain(image))
        floor = 1e-3 * compute_mean_uptake(self.image)
        target_mean, image_mean = (
            apply_gaussian_blur(volume, _REGION_SIGMA_VOXELS).relu() + floor
            for volume in (target, image)
        )
        return image * (target_mean / image_mean).detach()

    def apply_data_consistency(
        self, image: Tensor, prior_weight: float, poisson: bool = True
    ) -> Tensor:
        """Update `image` towards the counts. `prior_weight` is its weight, in EM steps."""

        def project(frame: Counts, sample: Tensor) -> Tensor:
            mean_uptake = compute_mean_uptake(sample).item()
            weight = prior_weight * frame.model.sensitivity.max().item() / mean_uptake
            if poisson:
                return frame.model.apply_poisson_consistency(
                    sample, frame.counts, weight, frame.additive, iterations=2
                )
            # Squared errors exceed the Poisson term by a factor of the counts' variance.
            weight *= frame.counts.mean().item()
            return frame.model.apply_least_squares_consistency(
                sample, frame.counts, weight, frame.additive, iterations=3
            )

        return image if self.counts is None else self._map_samples(image, project)

    def _map_samples(self, image: Tensor, step: Callable[[Counts, Tensor], Tensor]) -> Tensor:
        results = []
        with torch.autocast(image.device.type, enabled=False):
            for counts, sample in zip(self.counts or (), image, strict=True):
                full_volume = torch.zeros_like(counts.model.sensitivity)
                full_volume[self.roi] = sample.relu()
                results.append(step(counts, full_volume)[self.roi])
        return torch.stack(results)
