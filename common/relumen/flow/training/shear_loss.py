"""The wall shear loss: the slope fit of `WallSurface`, differentiable in the wall position."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relumen.flow.haemodynamics.wall import SAMPLE_DEPTHS_VOXELS, compute_slope_weights
from relumen.transforms.batch_random import add_volume_axes
from relumen.transforms.filters import apply_gaussian_blur

_LOGIT_GAIN = 1.3  # sharpens the lumen logit, which is flat where the wall is uncertain
_NORMAL_SIGMA_VOXELS = 0.8  # of the blur across the wall
_TANGENTIAL_SIGMA_VOXELS = 2.0  # of the blur along the wall
_ERROR_FLOOR = 0.1  # relative to the shear; the loss flattens for errors far below it
_HALF_WEIGHT_VOXEL_COUNT = 150  # smaller walls are down-weighted


def compute_shear_loss(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
    """Compare the velocity slope at the predicted wall with the target's at the target wall.

    Squared errors alone blur a wall whose position is uncertain, which underestimates its shear.
    """
    lumen_fraction = batch["lumen_fraction"]
    wall = batch["wall"] & ~add_volume_axes(batch["has_slip"])
    inward = torch.cat(torch.gradient(apply_gaussian_blur(lumen_fraction, 1.2), dim=(2, 3, 4)), 1)
    inward = functional.normalize(inward, dim=1)
    wall_indices = wall[:, 0].nonzero()
    target_slopes = _compute_wall_slopes(batch["target"], lumen_fraction, wall_indices, inward)
    predicted_lumen = (_LOGIT_GAIN * outputs["lumen_logit"]).sigmoid()
    predicted_slopes = _compute_wall_slopes(outputs["pred"], predicted_lumen, wall_indices, inward)
    weights = wall / apply_gaussian_blur(wall, _TANGENTIAL_SIGMA_VOXELS).clamp_min(1e-6)
    error = _sum_smoothed_norms(predicted_slopes - target_slopes, weights)
    target_shear = _sum_smoothed_norms(target_slopes, weights)
    wall_count = wall.flatten(1).sum(1)
    loss = torch.log1p(error / (target_shear + 1e-6) / _ERROR_FLOOR)
    return (loss * wall_count / (wall_count + _HALF_WEIGHT_VOXEL_COUNT)).mean()


def _sum_smoothed_norms(slopes: Tensor, weights: Tensor) -> Tensor:
    smoothed = apply_gaussian_blur(slopes, _TANGENTIAL_SIGMA_VOXELS)
    return ((smoothed.square().sum(1, True) + 1e-14).sqrt() * weights).flatten(1).sum(1)


def _compute_wall_slopes(
    velocity: Tensor, lumen: Tensor, wall_indices: Tensor, inward: Tensor
) -> Tensor:
    """Fit the velocity slope along `inward` from the lumen boundary, at each wall voxel.

    The rows of `wall_indices` are (sample, x, y, z).
    """
    batch_size, _, *shape = velocity.shape
    index = wall_indices.unbind(1)
    sizes = velocity.new_tensor(shape)
    blurred_lumen = apply_gaussian_blur(lumen, _NORMAL_SIGMA_VOXELS)[:, 0][index].clamp(0.02, 0.98)
    wall_distances = _NORMAL_SIGMA_VOXELS * torch.special.ndtri(blurred_lumen)[:, None]
    depths = velocity.new_tensor(SAMPLE_DEPTHS_VOXELS) - wall_distances
    positions = wall_indices[:, None, 1:] + depths[..., None] * inward.movedim(1, 4)[index][:, None]
    # The samples are stacked along x, so that one call reads them all.
    positions = (
        positions.clamp_min(0).minimum(sizes - 1) + wall_indices[:, None, :1] * sizes.diag()[0]
    )
    grid = 2 * positions / (sizes * sizes.new_tensor([batch_size, 1, 1]) - 1) - 1
    stacked = velocity.transpose(0, 1).flatten(1, 2)[None]
    profiles = functional.grid_sample(stacked, grid.flip(2)[None, None], align_corners=True)
    slopes = velocity.new_zeros(batch_size, *shape, 3)
    slopes[index] = (profiles[0, :, 0] @ velocity.new_tensor(compute_slope_weights())).T
    return slopes.movedim(4, 1)
