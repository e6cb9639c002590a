"""Random activity for a batch: anatomy or uniform organs, with lesions that change over time."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from relumen.transforms.batch_random import BatchRandom, Range
from relumen.transforms.filters import apply_gaussian_blur, blur_samples

SAMPLE_AXES = (1, 2, 3, 4)
_FIELD_OF_VIEW = 0.93  # of the patch's half width
_MIN_ACTIVITY = 1e-5


class PetPhantom(NamedTuple):
    """Tensors are (batch, channels, x, y, z). The sum of the two frames is about 1 in tissue."""

    activity: Tensor  # of all other frames together, and of one frame
    lesions: Tensor  # each hot lesion's profile, at most 1
    lesion_uptake: Tensor  # (batch, 2, lesions): each lesion's activity where its profile is 1
    is_anatomical: Tensor


@dataclass(frozen=True, kw_only=True)
class PetPhantomSampler:
    """Adds organs and lesions to patches of uptake.

    Args:
        organ_probability: Of replacing the anatomy by uniform regions, as in a body or a phantom.
        lesion_count: The maximum number of hot lesions in a sample.
        lesion_radius_voxels: The range of their radii.
        lesion_contrast: The range of a hot lesion's excess uptake, relative to tissue.
        hot_organ_probability: Of a bladder, a kidney or an injection site.
        hot_organ_contrast: The range of that organ's excess uptake.
        resolution_voxels: The range of the standard deviation of the blur of added structures.
        frame_fraction: The range of the single frame's fraction of the counts.
    """

    organ_probability: float = 0.27
    lesion_count: int = 12
    lesion_radius_voxels: Range = (0.6, 8.0)
    lesion_contrast: Range = (0.4, 50.0)
    hot_organ_probability: float = 0.12
    hot_organ_contrast: Range = (8.0, 200.0)
    resolution_voxels: Range = (0.25, 1.8)
    frame_fraction: Range = (0.02, 0.7)

    def sample_phantom(self, uptake: Tensor, random: BatchRandom) -> PetPhantom:
        """Complete `uptake`, which has the contrasts of the other frames and of one frame."""
        is_sharp = random.sample_bernoulli(0.12)
        resolution = random.sample_log_uniform(*self.resolution_voxels) * ~is_sharp
        sigmas = (resolution * random.sample_uniform(0.75, 1.25, 3)).flatten(1)
        is_anatomical = ~random.sample_bernoulli(self.organ_probability)
        organs = blur_samples(_sample_organs(uptake, random), sigmas)
        field_of_view = compute_radius(uptake) < _FIELD_OF_VIEW
        tissue = torch.where(is_anatomical, uptake, organs) * field_of_view
        variation = random.sample_uniform(0, 0.25) * random.sample_bernoulli(0.6)
        tissue = tissue * torch.exp(
            variation * (random.sample_field(14) + 0.5 * random.sample_field(14, 2))
        )
        tissue = tissue * _sum_spatially(tissue) / _sum_spatially(tissue.square()).clamp_min(1e-12)

        body = (apply_gaussian_blur(tissue[:, :1], 2.0) * 8 - 0.5).clamp(0, 1) * field_of_view
        lesions = random.sample_blobs(self.lesion_count, self.lesion_radius_voxels, 0.25)
        is_present = random.sample_bernoulli(0.65) & random.sample_bernoulli(0.7, self.lesion_count)
        lesions = blur_samples(lesions * body * is_present, sigmas)
        lesion_uptake = self._sample_lesion_uptake(random)
        cold_lesions = random.sample_blobs(3, (1.5, 14)).amax(1, keepdim=True)
        hot_organ = random.sample_blobs(1, (3, 12)) * body
        cold_lesions, hot_organ = blur_samples(
            torch.cat([cold_lesions, hot_organ], 1), sigmas
        ).split(1, 1)
        cold_depth = random.sample_uniform(0.3, 0.9) + random.sample_uniform(-0.1, 0.1, 2)
        organ_contrast = random.sample_log_uniform(*self.hot_organ_contrast, count=2)
        activity = (
            tissue * (1 - cold_lesions * cold_depth * random.sample_bernoulli(0.4))
            + torch.einsum("bfk,bkxyz->bfxyz", lesion_uptake, lesions)
            + hot_organ * organ_contrast * random.sample_bernoulli(self.hot_organ_probability)
        )
        fraction = random.sample_log_uniform(*self.frame_fraction)
        fractions = torch.cat([1 - fraction, fraction], 1)
        activity = (_displace_other_frames(activity, random) + _MIN_ACTIVITY) * field_of_view
        return PetPhantom(
            activity * fractions, lesions, lesion_uptake * fractions[..., 0, 0], is_anatomical
        )

    def _sample_lesion_uptake(self, random: BatchRandom) -> Tensor:
        """Sample (batch, 2, lesions) contrasts. A lesion may be absent from either frame."""
        count = self.lesion_count
        contrast = random.sample_log_uniform(*self.lesion_contrast, count=count, skew=1.7)
        frame_factor = torch.exp(0.6 * random.sample_normal(count))
        is_in_frame = random.sample_bernoulli(0.75, count)
        is_transient = is_in_frame & random.sample_bernoulli(0.25, count)
        others_factor = torch.where(is_transient, random.sample_uniform(0, 0.2, count), 1.0)
        factors = torch.stack([others_factor, frame_factor * is_in_frame], 1)
        return (factors * contrast[:, None]).flatten(2)


def compute_radius(volumes: Tensor) -> Tensor:
    """Compute each (x, y, 1) voxel's distance from the scanner's axis, in half widths."""
    size = volumes.shape[2]
    index = torch.arange(size, device=volumes.device) - (size - 1) / 2
    return torch.hypot(index[:, None], index)[..., None] / (size / 2)


def _sample_organs(uptake: Tensor, random: BatchRandom) -> Tensor:
    """Sample large uniform regions with sharp edges, some with the anatomy's texture."""
    count = 6
    regions = random.sample_blobs(count, (6, 40))
    body = random.sample_blobs(1, (25, 80)) * random.sample_log_uniform(0.15, 2)
    log_uptake = random.sample_normal(count)
    frames = [
        (regions * torch.exp(log_uptake + 0.4 * random.sample_normal(count))).amax(1, keepdim=True)
        for _ in range(2)
    ]
    organs = torch.cat(frames, 1) * random.sample_bernoulli(0.7) + body
    return organs * (1 + random.sample_uniform(0, 1.5) * random.sample_bernoulli(0.4) * uptake)


def _displace_other_frames(activity: Tensor, random: BatchRandom) -> Tensor:
    """Displace a fraction of the other frames' activity, to simulate motion between frames."""
    others, frame = activity.split(1, 1)
    displaced_fraction = random.sample_uniform() * random.sample_bernoulli(0.12)
    others = others.lerp(others.roll((2, 1), (2, 3)), displaced_fraction)
    return torch.cat([others, frame], 1)


def _sum_spatially(volumes: Tensor) -> Tensor:
    return volumes.sum((2, 3, 4), keepdim=True)
