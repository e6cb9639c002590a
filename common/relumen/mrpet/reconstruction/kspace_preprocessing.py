"""Preprocessing of raw k-space: coil compression, coil map estimation and normalisation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.subsampling import subsample
from relumen.errors import RelumenError
from relumen.physics.coils import (
    apply_coil_matrix,
    compute_compression_matrix,
    compute_whitening_matrix,
    estimate_map_sets,
    estimate_noise_range,
)
from relumen.physics.fourier import centre_crop
from relumen.physics.mr.centring import centre_kspace
from relumen.physics.sampling import find_calibration_shape, find_sampling_mask
from relumen.physics.sense import SenseOperator

MAX_VIRTUAL_COILS = 12
_SUBSAMPLE_SIZE = 200_000
INVALID_KSPACE = "its k-space is all zero, or has values that are not finite"


@dataclass(frozen=True)
class PreprocessedKSpace:
    """A SENSE problem. `kspace` and `noise` are divided by `scale`, so bright tissue is about 1."""

    kspace: Tensor
    calibration: Tensor
    operator: SenseOperator
    aliased: Tensor  # the operator's adjoint of `kspace`
    noise: float  # the standard deviation
    scale: float
    power: float  # the sum of squares of `kspace`
    outer_rms: float = 0.0  # of the outermost samples, an upper bound of their noise
    second_maps: Tensor | None = None  # for an object that may wrap around the field of view


def validate_kspace(kspace: NDArray[np.generic]) -> None:
    """Raise unless `kspace` is complex, 4D, finite and not all zero."""
    if kspace.ndim != 4 or not np.iscomplexobj(kspace):
        raise RelumenError(
            "expected complex k-space shaped (coils, read, phase, slice), "
            f"got {kspace.dtype} of shape {kspace.shape}"
        )
    if not (kspace.any() and all(np.isfinite(coil).all() for coil in kspace)):
        raise RelumenError(INVALID_KSPACE)


def preprocess_kspace(
    kspace: Tensor,
    reference: Tensor | None = None,
    noise: Tensor | None = None,
    fully_sampled: bool = False,
) -> PreprocessedKSpace:
    """Whiten and compress the coils, estimate their maps, and normalise the intensity.

    Args:
        kspace: (coils, x, y, z), with zeros where unsampled.
        reference: A separate calibration scan, in the same layout.
        noise: A noise scan, (coils, samples).
        fully_sampled: Whether the zeros in `kspace` are measured samples too.
    """
    kspace = kspace.resolve_conj()
    max_abs_value = max(abs(bound.item()) for bound in torch.view_as_real(kspace).aminmax())
    if not (kspace.sum().isfinite() and max_abs_value):
        raise RelumenError(INVALID_KSPACE)
    if fully_sampled:
        mask = kspace.new_ones(1, 1, 1, dtype=torch.bool)
    else:
        kspace = centre_kspace(kspace, max_abs_value)
        reference = None if reference is None else centre_kspace(reference, max_abs_value)
        mask = find_sampling_mask(kspace)

    if reference is None:
        calibration = _crop_calibration(kspace, mask, len(kspace))
    else:
        calibration = _crop_calibration(reference, find_sampling_mask(reference), len(kspace))
    coil_matrix = _compute_coil_matrix(calibration, noise, len(kspace)) / max_abs_value
    calibration = apply_coil_matrix(coil_matrix, calibration)
    kspace = apply_coil_matrix(coil_matrix, kspace.to(torch.complex64))

    noise_std, outer_rms = estimate_noise_range(kspace, mask)
    # A separate calibration scan may have a different noise level.
    noise_bounds = (noise_std, outer_rms * math.sqrt(len(kspace))) if reference is None else (0, 0)
    maps, *second_maps = estimate_map_sets(calibration, kspace.shape[1:], *noise_bounds)
    operator = SenseOperator(maps, mask)
    aliased = operator.adjoint(kspace)

    intensity_scale = _estimate_intensity_scale(aliased) or noise_std or 1.0
    kspace.div_(intensity_scale)
    return PreprocessedKSpace(
        kspace=kspace,
        calibration=calibration,
        operator=operator,
        aliased=aliased / intensity_scale,
        noise=noise_std / intensity_scale,
        scale=max_abs_value * intensity_scale,
        power=sum(torch.view_as_real(coil).square().sum().item() for coil in kspace),
        outer_rms=outer_rms / intensity_scale,
        second_maps=second_maps[0] if second_maps else None,
    )


def _crop_calibration(kspace: Tensor, mask: Tensor, coil_count: int) -> Tensor:
    # One coil needs no map, and so no calibration region.
    shape = find_calibration_shape(mask, kspace.shape[1:]) if coil_count > 1 else kspace.shape[1:]
    return centre_crop(kspace, shape).to(torch.complex64)


def _compute_coil_matrix(calibration: Tensor, noise: Tensor | None, coil_count: int) -> Tensor:
    """Compute the (virtual coils, coils) matrix that whitens and then compresses."""
    if noise is not None and noise.any():
        whitening = compute_whitening_matrix(noise)
    else:
        whitening = torch.eye(coil_count)
    whitened = apply_coil_matrix(whitening, calibration)
    compression = compute_compression_matrix(whitened, MAX_VIRTUAL_COILS)
    return compression @ whitening.to(compression)


def _estimate_intensity_scale(image: Tensor) -> float:
    """Return the 90th percentile of the magnitude, but at least 5% of its maximum."""
    # An odd stride does not align with even matrix sizes.
    sample = subsample(image.flatten(), _SUBSAMPLE_SIZE).abs()
    return max(sample.quantile(0.9).item(), sample.max().item() / 20)
