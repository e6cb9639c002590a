"""Detection of the air around a head, which the network skips."""

import torch
from torch import Tensor
from torch.nn import functional

from relumen.flair.models.local_statistics import LocalStatistics

_MAX_AIR_MEAN_SIGMAS = 1.9  # pure Rician noise averages 1.25
_MAX_AIR_PEAK_SIGMAS = 3.0
_MAX_AIR_INTENSITY = 0.5  # relative to tissue, however strong the noise
_MARGIN_VOXELS = 3  # beyond the radius of the local mean


def compute_signal_mask(statistics: LocalStatistics, noise_std: Tensor) -> Tensor:
    """Return a mask (x, y, z) with a rectangle in each x plane, outside which is only noise."""
    signal = statistics.mean.abs() > (_MAX_AIR_MEAN_SIGMAS * noise_std).clamp_max_(
        _MAX_AIR_INTENSITY
    )
    signal |= (statistics.image - statistics.high_pass).abs_() > _MAX_AIR_PEAK_SIGMAS * noise_std
    signal &= statistics.image != 0
    signal |= ~signal.any()
    spans = []
    for axis in (4, 3):
        projection = signal.view(torch.uint8).amax(axis).float()
        dilated = functional.max_pool2d(projection, 2 * _MARGIN_VOXELS + 1, 1, _MARGIN_VOXELS)[0, 0]
        spans.append((dilated.cumsum(1) > 0) & (dilated.flip(1).cumsum(1).flip(1) > 0))
    return spans[0][:, :, None] & spans[1][:, None]
