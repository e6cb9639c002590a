"""A small network that estimates a scan's noise map and its noise-free high-frequency detail."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.flair.models.local_statistics import LocalStatistics
from relumen.networks.channels import stack_channels
from relumen.transforms.filters import (
    DOWNSAMPLING_FACTOR,
    apply_gaussian_blur,
    downsample_gaussian,
    upsample_gaussian,
)

_POOLING_SIGMA = 2.0  # in voxels of the downsampled grid
_MIN_SIGMA = 1e-4  # relative to the tissue's intensity, which callers scale to about 1


class NoiseEstimate(NamedTuple):
    """The estimator's result. The field names are keys of the training outputs."""

    sigma: Tensor  # (batch, 1, x, y, z), in the scan's units
    correlation: Tensor  # (batch, 3), between neighbours along each axis
    log_detail: Tensor  # (batch, 3), of the median second difference, without the noise


class NoiseEstimator(nn.Module):
    """Corrects the local mean absolute high-pass, which anatomy raises and correlation lowers.

    Each output voxel also predicts a confidence, which weights homogeneous tissue above edges.
    """

    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv3d(5, channels, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv3d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv3d(channels, channels, 2, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv3d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Conv3d(channels, 8, 1)
        for layer in list(self.features)[::2]:
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
        nn.init.zeros_(self.head.weight)

    def forward(self, statistics: LocalStatistics) -> NoiseEstimate:
        initial_sigma = (
            statistics.compute_local_mean(statistics.high_pass.abs())
            .mul_(1.5)
            .clamp_min_(_MIN_SIGMA)
        )
        inputs = stack_channels(statistics.compute_channels(initial_sigma, knee=8))
        padding = [
            width
            for size in reversed(inputs.shape[2:])
            for width in (0, -size % DOWNSAMPLING_FACTOR)
        ]
        outputs = self.head(self.features(functional.pad(inputs, padding))).float()
        correction, confidence_logits, correlation, detail = outputs.split([1, 1, 3, 3], dim=1)

        coverage = downsample_gaussian(statistics.support, DOWNSAMPLING_FACTOR / 2)
        log_initial_sigma = downsample_gaussian(
            initial_sigma.log_().mul_(statistics.support), DOWNSAMPLING_FACTOR / 2
        )
        log_sigma = log_initial_sigma / coverage.clamp_min(1e-6) + correction
        confidence = (functional.softplus(confidence_logits) + 1e-3) * coverage + 1e-9
        pooled = apply_gaussian_blur(
            torch.cat([confidence * log_sigma, confidence], 1), _POOLING_SIGMA
        )
        sigma = upsample_gaussian(
            pooled[:, :1] / pooled[:, 1:], initial_sigma.shape, DOWNSAMPLING_FACTOR / 2
        ).exp()
        # Weight by intensity, because scanners often filter or clip the noise in air.
        intensity = downsample_gaussian(statistics.image.abs(), DOWNSAMPLING_FACTOR / 2)
        return NoiseEstimate(
            sigma,
            _compute_weighted_mean(correlation, confidence * intensity),
            _compute_weighted_mean(
                detail + log_sigma.detach(), coverage * intensity.clamp_max(1) ** 3
            ),
        )


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights + 1e-12
    return (weights * values).sum((2, 3, 4)) / weights.sum((2, 3, 4))
