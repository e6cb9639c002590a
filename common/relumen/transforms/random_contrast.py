"""Other MR contrasts, simulated by random intensity curves."""

import torch
from torch import Tensor

from relumen.transforms.batch_random import BatchRandom, compute_sample_mean

# The ranges of the intensity at which each step of the curve lies, and of its height.
_STEPS = (((0.15, 0.4), (0.5, 1.0)), ((0.45, 0.85), (-0.45, 0.7)), ((0.85, 1.3), (-0.45, 0.7)))
_STEP_WIDTH = (0.07, 0.2)
_SLOPE = (0.1, 0.8)
_MIN_TISSUE_INTENSITY = 0.4
_MIN_REMAPPED_MEAN = 0.15


def remap_contrast(patches: Tensor, is_selected: Tensor, random: BatchRandom) -> Tensor:
    """Apply a smooth curve to each selected sample of (batch, channels, x, y, z).

    The curve keeps 0 at 0 and tissue at about 1, and is not monotonic for half of the samples.
    """
    is_monotonic = random.sample_bernoulli(0.5)
    remapped = patches * random.sample_uniform(*_SLOPE)
    for positions, heights in _STEPS:
        height = random.sample_uniform(*heights)
        height = torch.where(is_monotonic, 0.6 * height.abs(), height)
        position = random.sample_uniform(*positions)
        width = random.sample_uniform(*_STEP_WIDTH)
        step = torch.sigmoid((patches - position) / width) - torch.sigmoid(-position / width)
        remapped = remapped + height * step
    remapped = remapped.abs() * (patches != 0)
    mean = compute_sample_mean(remapped[:, -1:], patches[:, -1:] > _MIN_TISSUE_INTENSITY)
    is_remapped = is_selected & (mean > _MIN_REMAPPED_MEAN)
    return torch.where(is_remapped, remapped / mean.clamp_min(_MIN_REMAPPED_MEAN), patches)
