"""Simulated lumen priors, which imitate estimates from other frames or a user's segmentation."""

import torch
from torch import Tensor
from torch.nn import functional

from relumen.transforms.batch_random import BatchRandom
from relumen.transforms.filters import blur_samples
from relumen.transforms.upsampling import upsample_linear

ACCURATE_PROBABILITY = 0.55
# For an accurate prior, and for a segmentation or a wall that has moved. In voxels.
DISPLACEMENTS = ((0.04, 0.4), (0.15, 1.0))
BLUR_SIGMAS = ((0.15, 0.5), (0.5, 1.2))
THRESHOLDS = ((0.42, 0.56), (0.2, 0.62))
SEGMENTATION_PROBABILITY = 0.7  # the probability that an inaccurate prior is binary
LOW_RESOLUTION_PROBABILITY = 0.4  # the probability that a segmentation is on the input grid
GAP_PROBABILITY = 0.12


def sample_lumen_prior(lumen: Tensor, random: BatchRandom) -> Tensor:
    """Return a prior from -1 (outside) to 1, for the fractions `lumen` (batch, 1, x, y, z)."""
    is_accurate = random.sample_bernoulli(ACCURATE_PROBABILITY)
    displacement, sigma, threshold = (
        random.sample_log_uniform(*accurate).where(
            is_accurate, random.sample_log_uniform(*inaccurate)
        )
        for accurate, inaccurate in (DISPLACEMENTS, BLUR_SIGMAS, THRESHOLDS)
    )
    blurred = blur_samples(_warp(lumen, displacement, random), sigma.flatten(1).expand(-1, 3))
    threshold = threshold + random.sample_uniform(0, 0.13) * random.sample_field(5)
    logit = blurred.logit(2e-3) - threshold.logit(0.1)

    steepness = random.sample_log_uniform(0.8, 1.8) * torch.where(is_accurate, 1, 2 * sigma)
    estimate = torch.tanh(steepness * logit / 2)
    low_resolution = upsample_linear(logit[..., ::2, ::2, ::2].sign()) + 1e-3
    is_low_resolution = random.sample_bernoulli(LOW_RESOLUTION_PROBABILITY)
    segmentation = torch.where(is_low_resolution, low_resolution, logit).sign()
    is_segmentation = ~is_accurate & random.sample_bernoulli(SEGMENTATION_PROBABILITY)
    prior = torch.where(is_segmentation, segmentation, estimate)
    is_gap = random.sample_bernoulli(GAP_PROBABILITY) & (random.sample_field(16) > 1)
    return torch.where(is_gap | (blurred < 0.01), -1, prior)


def _warp(volumes: Tensor, displacement_voxels: Tensor, random: BatchRandom) -> Tensor:
    axes = [torch.linspace(-1, 1, size, device=random.device) for size in random.shape]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    # `grid_sample` lists the axes in reverse order, and each spans 2 units.
    scales = torch.cat([2 * displacement_voxels / size for size in reversed(random.shape)], 1)
    shift = random.sample_field(10, count=3) * scales
    return functional.grid_sample(
        volumes, grid + shift.movedim(1, 4), padding_mode="border", align_corners=True
    )
