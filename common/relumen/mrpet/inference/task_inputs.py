"""The inputs of the task heads: a case resampled to two fixed RAS grids."""

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from torch import Tensor

from relumen.data.types import Float64Array
from relumen.data.volume import get_spacing_mm
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.models.pet_data import compute_mean_uptake
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.grid import Grid

PERFUSION_SHAPE = (32, 40, 30)
_PERFUSION_SPACING_MM = 5.0
ARTERY_SHAPE = (96, 64, 64)
_ARTERY_SPACING_MM = 1.0
MIN_FRAME_COUNT = 3
# Fractions of the total counts. Unlike times, they are independent of framing and bolus arrival.
PHASE_ENDS = (0.05, 0.25, 1.0)
_BRAIN_MASK_SIGMA_MM = 6
_BRAIN_MIN_UPTAKE_FRACTION = 0.4  # of the mean uptake
_HEAD_MIN_INTENSITY = 0.4  # relative to tissue
_VOXELS_PER_ARTERY_VOXEL = 1500
_CIRCLE_OF_WILLIS_OFFSET_MM = (0, 0, 7)  # from the centroid of the brightest arteries


def create_perfusion_input(frames: MetaTensor) -> tuple[Tensor, Grid]:
    """Return the early, middle and late uptake, each with a brain mean of 1, and their grid.

    Args:
        frames: (frames, x, y, z), proportional to each frame's counts.
    """
    cumulative = frames.as_tensor().cumsum(0)
    totals = np.maximum.accumulate(np.r_[0, cumulative.flatten(1).sum(1).numpy()])
    # Interpolate the cumulative frames linearly at each phase boundary, and take differences.
    boundary_indices = torch.from_numpy(
        np.interp(np.array([0, *PHASE_ENDS]) * totals[-1], totals, np.arange(len(totals)))
    )
    distances = (boundary_indices[:, None] - torch.arange(1, len(totals))).abs()
    weights = (1 - distances).relu().diff(dim=0)
    phases = torch.einsum("pf,f...->p...", weights.float(), cumulative)

    sigmas = [_BRAIN_MASK_SIGMA_MM / spacing_mm for spacing_mm in get_spacing_mm(frames)]
    smoothed = apply_gaussian_blur(cumulative[-1], sigmas)
    brain_mask = smoothed > _BRAIN_MIN_UPTAKE_FRACTION * compute_mean_uptake(cumulative[-1])
    phases /= phases[:, brain_mask].mean(1).clamp_min(1e-30).view(-1, 1, 1, 1)
    centre_mm = _compute_centroid_mm(brain_mask, frames.affine.numpy())
    grid = _create_centred_grid(centre_mm, PERFUSION_SHAPE, _PERFUSION_SPACING_MM)
    resampled = [
        _resample_antialiased(MetaTensor(phase, affine=frames.affine), grid) for phase in phases
    ]
    return torch.stack(resampled), grid


def create_artery_input(mra: MetaTensor) -> tuple[Tensor, Grid]:
    """Return the vessel contrast around the circle of Willis, (1, x, y, z), and its grid."""
    voxels = mra.as_tensor() / estimate_mr_tissue_intensity(mra.as_tensor())
    subsampled = voxels[::2, ::2, ::2]
    subsampled_affine = mra.affine.numpy() * [2, 2, 2, 1]
    artery_voxel_count = max(1, subsampled.numel() // _VOXELS_PER_ARTERY_VOXEL)
    artery_mask = subsampled >= subsampled.flatten().topk(artery_voxel_count).values[-1]
    head_centroid_mm = _compute_centroid_mm(subsampled > _HEAD_MIN_INTENSITY, subsampled_affine)
    artery_centroid_mm = _compute_centroid_mm(artery_mask, subsampled_affine)
    centre_mm = np.r_[head_centroid_mm[0], artery_centroid_mm[1:]] + _CIRCLE_OF_WILLIS_OFFSET_MM
    grid = _create_centred_grid(centre_mm, ARTERY_SHAPE, _ARTERY_SPACING_MM)
    resampled = _resample_antialiased(MetaTensor(voxels, affine=mra.affine), grid)
    return (resampled[None] - 1).clamp(0, 6) / 2, grid


def _compute_centroid_mm(mask: Tensor, affine: Float64Array) -> Float64Array:
    return np.asarray(affines.apply_affine(affine, mask.argwhere().double().mean(0).numpy()))


def _create_centred_grid(
    centre_mm: Float64Array, shape: tuple[int, ...], spacing_mm: float
) -> Grid:
    origin_mm = centre_mm - spacing_mm * (np.array(shape) - 1) / 2
    return Grid(shape, affines.from_matvec(spacing_mm * np.eye(3), origin_mm))


def _resample_antialiased(volume: MetaTensor, grid: Grid) -> Tensor:
    sigmas = [
        0.4 * max(0.01, (grid.affine[0, 0] / spacing_mm) ** 2 - 1) ** 0.5
        for spacing_mm in get_spacing_mm(volume)
    ]
    smoothed = MetaTensor(apply_gaussian_blur(volume.as_tensor(), sigmas), affine=volume.affine)
    return grid.resample(smoothed, boundary_mode="constant")
