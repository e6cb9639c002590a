"""Upsampling by 2, with output voxel 2i centred on input voxel i."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from relumen.transforms.filters import apply_axis_matrices


def upsample_nearest(volume: Tensor) -> Tensor:
    """Repeat each voxel twice along each of the last three axes."""
    for axis in (-3, -2, -1):
        volume = volume.repeat_interleave(2, axis)
    return volume


def upsample_linear(volume: Tensor) -> Tensor:
    """Interpolate the last three axes trilinearly, repeating the last plane."""
    for axis in (-1, -2, -3):
        size = volume.shape[axis]
        following = torch.cat([volume.narrow(axis, 1, size - 1), volume.narrow(axis, -1, 1)], axis)
        volume = torch.stack([volume, (volume + following) / 2], axis).flatten(axis - 1, axis)
    return volume


def upsample_cubic(volume: Tensor) -> Tensor:
    """Interpolate the last three axes by cubic splines."""
    matrices = [
        [
            ndimage.map_coordinates(row, [np.arange(2 * size) / 2], mode="nearest")
            for row in np.eye(size)
        ]
        for size in volume.shape[-3:]
    ]
    return apply_axis_matrices(
        volume, [torch.from_numpy(np.transpose(rows)).float() for rows in matrices]
    )
