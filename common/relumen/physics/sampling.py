"""Cartesian sampling masks: generated, or detected from the zeros of k-space."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from relumen.errors import RelumenError
from relumen.physics.fourier import centre_crop

_MIN_CALIBRATION_SIZE = 8


def sample_variable_density_mask(
    shape: Sequence[int], acceleration: float, rng: np.random.Generator, calibration_size: int = 24
) -> Tensor:
    """Sample a mask (1, *shape) of full readouts, denser near the fully sampled centre.

    Args:
        shape: The sizes of the two phase-encoded axes.
        acceleration: The ratio of all readouts to sampled ones.
        rng: The random generator.
        calibration_size: The size of the fully sampled centre along each axis.
    """
    y, z = ((np.arange(size) - size // 2) / (size / 2) for size in shape)
    density = (1 + (np.hypot(y[:, None], z) / 0.25) ** 2) ** -1.0
    # The lowest ranks form a weighted sample without replacement.
    ranks = torch.from_numpy(rng.exponential(size=density.shape) / density)[None]
    centre = centre_crop(ranks, [1, *(min(calibration_size, size) for size in shape)]).fill_(-1)
    sampled_count = round(ranks.numel() / acceleration)
    if not centre.numel() <= sampled_count <= ranks.numel():
        raise RelumenError(
            f"acceleration must be from 1 to {ranks.numel() / centre.numel():.3g} "
            f"(only the calibration region is sampled), got {acceleration:g}"
        )
    return ranks <= ranks.flatten().kthvalue(sampled_count).values


def find_sampling_mask(kspace: Tensor) -> Tensor:
    """Mask the samples where any coil is non-zero, with size 1 along axes where it is constant."""
    mask = torch.zeros_like(kspace[0], dtype=torch.bool)
    for coil in kspace:
        mask |= coil != 0
    for axis in range(3):
        lines = mask.any(axis, keepdim=True)
        # Quantised data has a few true zeros.
        if mask.sum() >= 0.999 * lines.sum() * mask.shape[axis]:
            mask = lines
    return mask


def find_calibration_shape(mask: Tensor, shape: Sequence[int], max_size: int = 24) -> list[int]:
    """Find the largest fully sampled region around the origin, grown evenly along each axis."""
    mask = mask.expand(*shape)
    sizes = [1, 1, 1]
    for _ in range(max_size - 1):
        for axis in range(3):
            grown = sizes.copy()
            grown[axis] += 1
            if grown[axis] <= shape[axis] and centre_crop(mask, grown).all():
                sizes = grown
    min_sizes = [min(_MIN_CALIBRATION_SIZE, size) for size in shape]
    if any(size < min_size for size, min_size in zip(sizes, min_sizes, strict=True)):
        raise RelumenError(
            "has no calibration region: the fully sampled centre of k-space is "
            f"{_format_shape(sizes)}, and coil maps need {_format_shape(min_sizes)}"
        )
    return sizes


def _format_shape(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes))
