"""Separable filters on the last three axes, as one matrix product per axis.

On a CPU, matrix products are several times faster than single-channel convolutions.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

DOWNSAMPLING_FACTOR = 4
FWHM_SIGMAS = math.sqrt(8 * math.log(2))


def apply_axis_matrices(volume: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one (outputs, inputs) matrix to each spatial axis, in float32 even under autocast."""
    x, y, z = (matrix.to(volume.device) for matrix in matrices)
    with torch.autocast(volume.device.type, enabled=False):
        volume = y @ (volume.float() @ z.T)
        return (x @ volume.flatten(-2)).reshape(
            *volume.shape[:-3], *(m.shape[0] for m in (x, y, z))
        )


def apply_gaussian_blur(
    volume: Tensor, sigma_voxels: float | Sequence[float], step: int = 1
) -> Tensor:
    """Blur with Gaussian weights renormalised at the borders, and subsample by `step`."""
    sigmas = sigma_voxels if isinstance(sigma_voxels, Sequence) else [sigma_voxels] * 3
    grids = [torch.arange(size, device=volume.device) for size in volume.shape[-3:]]
    return apply_axis_matrices(
        volume,
        [_build_gaussian_matrix(g[::step], g, s) for g, s in zip(grids, sigmas, strict=True)],
    )


def filter_samples(volumes: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply a (batch, outputs, inputs) matrix to each axis of (batch, channels, x, y, z)."""
    for matrix in matrices:  # each product moves its axis from the front to the back
        volumes = torch.einsum("bcxyz,box->bcyzo", volumes, matrix)
    return volumes


def blur_samples(volumes: Tensor, sigmas_voxels: Tensor) -> Tensor:
    """Blur (batch, channels, x, y, z) with per-sample standard deviations (batch, 3)."""
    grids = [torch.arange(size, device=volumes.device) for size in volumes.shape[2:]]
    sigmas = sigmas_voxels.clamp_min(1e-3).T[..., None, None]
    return filter_samples(volumes, list(map(_build_gaussian_matrix, grids, grids, sigmas)))


def downsample_gaussian(volume: Tensor, sigma_voxels: float) -> Tensor:
    """Compute Gaussian means at the centres of blocks `DOWNSAMPLING_FACTOR` voxels wide."""
    sizes = volume.shape[-3:]
    return apply_axis_matrices(
        volume,
        [
            _build_gaussian_matrix(_compute_block_centres(n), torch.arange(n), sigma_voxels)
            for n in sizes
        ],
    )


def upsample_gaussian(downsampled: Tensor, shape: Sequence[int], sigma_voxels: float) -> Tensor:
    """Interpolate a result of `downsample_gaussian` smoothly to a volume of `shape`."""
    sizes = shape[-3:]
    return apply_axis_matrices(
        downsampled,
        [
            _build_gaussian_matrix(torch.arange(n), _compute_block_centres(n), sigma_voxels)
            for n in sizes
        ],
    )


def compute_lanczos_matrix(positions: Tensor, size: int, width: float) -> Tensor:
    """Compute the weights that sample an axis at `positions`, at a resolution of `width` voxels."""
    offsets = (positions[..., None] - torch.arange(size, device=positions.device)) / width
    weights = torch.sinc(offsets) * torch.sinc(offsets / 3) * (offsets.abs() < 3)
    return weights / weights.sum(-1, keepdim=True)


def _compute_block_centres(size: int) -> Tensor:
    return torch.arange(0, size, DOWNSAMPLING_FACTOR) + (DOWNSAMPLING_FACTOR - 1) / 2


def _build_gaussian_matrix(targets: Tensor, sources: Tensor, sigma: float | Tensor) -> Tensor:
    distances = (targets[:, None] - sources).abs() / sigma
    # Truncating the tails also avoids denormal numbers, which slow the matrix product.
    weights = torch.exp(-0.5 * distances**2) * (distances <= 4)
    return weights / weights.sum(-1, keepdim=True)
