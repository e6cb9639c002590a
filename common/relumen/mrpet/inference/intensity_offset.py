"""Angiograms with a negative offset, such as z-scored ones. Reconstruction takes magnitudes."""

import numpy as np
import torch
from monai.data import MetaTensor
from torch.nn import functional

from relumen.transforms.zero_level import ZeroLevel, estimate_zero_level

_MIN_NEGATIVE_FRACTION = 0.01  # interpolation alone leaves fewer negative voxels


def find_negative_zero_level(image: MetaTensor) -> ZeroLevel | None:
    """Return the zero level of a finite `image`, or None if it is a valid magnitude image."""
    voxels = image.numpy()
    if np.count_nonzero(voxels < 0) <= _MIN_NEGATIVE_FRACTION * np.count_nonzero(voxels):
        return None
    zero_level = estimate_zero_level(voxels, np.ones(voxels.shape, bool))
    return zero_level if zero_level.offset < 0 else None


def subtract_zero_level(image: MetaTensor, zero_level: ZeroLevel) -> MetaTensor:
    """Return a copy of `image` without the offset, and with its background set to 0."""
    result: MetaTensor = image.clone()
    voxels = result.as_tensor().sub_(zero_level.offset)
    voxels[torch.from_numpy(zero_level.background_mask)] = 0
    return result


def restore_zero_level(result: MetaTensor, image: MetaTensor, zero_level: ZeroLevel) -> MetaTensor:
    """Give `result`, which may have twice the matrix, the offset and background of `image`."""
    background_mask = torch.from_numpy(zero_level.background_mask)
    background = image.as_tensor().where(background_mask, torch.nan)
    background = functional.interpolate(background[None, None], result.shape)[0, 0]
    voxels = (result.as_tensor() + zero_level.offset).where(background.isnan(), background)
    return MetaTensor(voxels, affine=result.affine)
