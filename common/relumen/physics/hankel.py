"""The low-rank prior on patchwise Hankel matrices, of one image or jointly of several."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

_BLOCK_SIZE = 8


def shrink_hankel(images: Tensor, threshold: float, shift: Sequence[int] = (0, 0, 0)) -> Tensor:
    """Apply a proximal step on the nuclear norm of the MR-PET paper's Eq. 5 and 6.

    Each block's matrix has a row per modality and offset in a small window, and a column per voxel.
    Gradients treat the singular vectors as constants.

    Args:
        images: (modalities, x, y, z), on one grid and one intensity scale.
        threshold: In the unit of `images`.
        shift: The offset of the block grid, in voxels.
    """
    shape = images.shape[1:]
    axes = (1, 2, 3)
    window = 2 if min(shape) > 1 else 3
    taps = list(itertools.product(*(range(min(window, size)) for size in shape)))
    block_shape = [min(_BLOCK_SIZE, size) for size in shape]
    for axis, block_size, offset in zip(axes, block_shape, shift, strict=True):
        size = images.shape[axis]
        padded_size = size + -size % block_size
        wrapped_indices = (torch.arange(padded_size, device=images.device) + offset) % size
        images = images.index_select(axis, wrapped_indices)
    rows = torch.cat([images.roll(tap, axes) for tap in taps])
    nested_shape = [
        n
        for size, block_size in zip(rows.shape[1:], block_shape, strict=True)
        for n in (size // block_size, block_size)
    ]
    blocks = rows.view(len(rows), *nested_shape).permute(1, 3, 5, 0, 2, 4, 6)
    matrices = blocks.reshape(-1, len(rows), math.prod(block_shape))
    with torch.no_grad():
        eigenvalues, eigenvectors = torch.linalg.eigh(matrices @ matrices.mH / matrices.shape[2])
        gains = (1 - threshold / eigenvalues.clamp_min(1e-30).sqrt()).relu()
        filters = (eigenvectors * gains[:, None]) @ eigenvectors.mH
    shrunk = (
        (filters @ matrices).view(blocks.shape).permute(3, 0, 4, 1, 5, 2, 6).reshape(rows.shape)
    )
    total = torch.zeros_like(images)
    for shifted_images, tap in zip(shrunk.split(len(images)), taps, strict=True):
        total = total + shifted_images.roll([-step for step in tap], axes)
    return total[:, *map(slice, shape)].roll(list(shift), axes) / len(taps)
