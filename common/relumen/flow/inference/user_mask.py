"""A user's segmentation, on the result's grid."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from relumen.errors import RelumenError
from relumen.transforms.upsampling import upsample_cubic, upsample_nearest


def resample_labels(mask: Tensor, input_shape: Sequence[int]) -> Tensor:
    """Return `mask` as int32 labels on the result's grid, with 0 outside the lumen.

    Args:
        mask: Whole-number labels, or lumen fractions from 0 to 1, on the input's grid or the
            result's.
        input_shape: The input's (x, y, z).
    """
    lr_shape = tuple(input_shape)
    hr_shape = tuple(2 * size for size in lr_shape)
    shape = tuple(mask.shape[-3:])
    if shape not in (lr_shape, hr_shape) or mask.numel() != torch.Size(shape).numel():
        raise RelumenError(
            f"has the shape {tuple(mask.shape)}, but must be on the input's grid "
            f"{lr_shape} or the result's {hr_shape}"
        )
    mask = mask.reshape(shape)
    if not mask.isfinite().all() or mask.min() < 0:
        raise RelumenError("has negative or non-finite values")
    if mask.max() > 1.001 and (mask - mask.round()).abs().max() > 1e-3:
        raise RelumenError("must hold whole-number labels, or fractions from 0 to 1")
    labels = (mask + 0.5).floor()
    if shape == hr_shape:
        return labels.int()
    # Each output voxel takes the label of its input voxel or, if that is 0, of a neighbour.
    neighbours = functional.max_pool3d(functional.pad(labels[None], [0, 1] * 3), 2, 1)[0]
    labels = upsample_nearest(labels.where(labels > 0, neighbours))
    return (labels * (upsample_cubic(mask.clamp_max(1)) >= 0.499)).int()
