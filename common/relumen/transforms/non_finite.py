"""Replacement of non-finite voxels."""

import logging

import torch
from torch import Tensor

from relumen.transforms.filters import apply_gaussian_blur

logger = logging.getLogger(__name__)

_FILL_SIGMA_VOXELS = 0.8
_MIN_FINITE_FRACTION = 0.6


def fill_non_finite(volumes: Tensor, name: str, *, warn: bool = True) -> tuple[Tensor, int]:
    """Return `volumes` with non-finite values replaced, and the number of those values.

    Each becomes the mean of its neighbours, or zero where most of those are non-finite too, as in a
    masked region.
    """
    if volumes.sum().isfinite():
        return volumes, 0
    is_finite = volumes.isfinite()
    count = int((~is_finite).sum())
    zeroed = volumes.where(is_finite, 0)
    if warn:
        logger.warning("%d values of the %s are not finite, and are filled in or zero", count, name)
    finite_fraction = apply_gaussian_blur(is_finite.float(), _FILL_SIGMA_VOXELS)
    means = apply_gaussian_blur(zeroed, _FILL_SIGMA_VOXELS) / finite_fraction
    means = torch.where(finite_fraction > _MIN_FINITE_FRACTION, means, 0)
    return zeroed.where(is_finite, means), count
