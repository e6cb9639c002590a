"""Corrections that keep a denoised image consistent with the measured one."""

import torch
from torch import Tensor

from relumen.transforms.filters import apply_gaussian_blur

_DETAIL_SIGMA_VOXELS = 2.5
_FIT_SIGMA_VOXELS = 1.5
_NOISE_SIGMA_VOXELS = 4.0
_MIN_DETAIL_TO_NOISE = 3.0  # the ratio of powers at which half of the correction is applied


def refit_contrast(denoised: Tensor, measured: Tensor) -> Tensor:
    """Rescale the detail of `denoised`, in a window around each voxel, to fit `measured`.

    A denoiser finds the shape of a small structure, but shrinks its amplitude. A least-squares
    fit of that shape is unbiased. It is applied where the detail is stronger than the removed
    noise, so it brings no noise back into uniform regions.
    """
    scale = measured.abs().max().clamp_min(1e-30)  # keeps squares within float32's range
    residual = (measured - denoised) / scale
    detail = (denoised - apply_gaussian_blur(denoised, _DETAIL_SIGMA_VOXELS)) / scale
    detail_power = apply_gaussian_blur(detail.square(), _FIT_SIGMA_VOXELS) + 1e-20
    noise_power = apply_gaussian_blur(residual.abs(), _NOISE_SIGMA_VOXELS).square()
    weight = 1 / (1 + (_MIN_DETAIL_TO_NOISE * noise_power / detail_power) ** 3)
    gain = apply_gaussian_blur(detail * residual, _FIT_SIGMA_VOXELS) / detail_power
    return denoised + scale * weight * gain * detail


def limit_overshoot(denoised: Tensor, measured: Tensor) -> Tensor:
    """Clamp each voxel to the range of its 27 `measured` neighbours, widened by the local noise."""
    noise = apply_gaussian_blur((measured - denoised).abs(), _NOISE_SIGMA_VOXELS)
    return denoised.clamp(-_dilate(-measured) - noise, _dilate(measured) + noise)


def _dilate(volume: Tensor) -> Tensor:
    """Compute 3 x 3 x 3 maxima one axis at a time, which is faster on a CPU than pooling."""
    for axis, size in enumerate(volume.shape):
        pairs = torch.maximum(volume.narrow(axis, 0, size - 1), volume.narrow(axis, 1, size - 1))
        volume = volume.clone()
        volume.narrow(axis, 0, size - 1).copy_(pairs)
        volume.narrow(axis, 1, size - 1).clamp_(min=pairs)
    return volume
