"""Quality checks of a PET result against its input data."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from relumen.data.quality import QualityWarning
from relumen.mrpet.models.pet_data import Counts, estimate_tissue_intensity
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.transforms.filters import apply_gaussian_blur

MAX_COUNT_ERROR = 0.1
MAX_SINOGRAM_RESIDUAL = 0.15
MAX_HOT_SPOT_CHANGE = 0.2
_COUNT_NOISE_STDS = 5.0
_POOLED_BINS = 4
_MIN_CHI_SQUARE = 2.0
_PEAK_SIGMA_VOXELS = 0.8
_BACKGROUND_SIGMA_VOXELS = 3.0
_WINDOW_RADIUS_VOXELS = 7
_NOISE_QUANTILE = 0.85
_MIN_PEAK_TO_NOISE = 7.0  # about 10 standard deviations of Gaussian noise
_MAX_NOISE_FRACTION = 0.6  # beyond it, single counts form spikes that look like hot spots
_MAX_CANDIDATE_COUNT = 30


def check_pet_result(frames: PetFrames, images: Tensor) -> list[QualityWarning]:
    """Check `images`, the result in the unit of `frames.images`."""
    return [*_check_counts(frames, images), *_check_hot_spots(frames, images)]


def _check_counts(frames: PetFrames, images: Tensor) -> list[QualityWarning]:
    frame_numbers = []
    for index, (measured, result) in enumerate(zip(frames.images, images, strict=True)):
        counts = frames.get_frame_counts(index)
        is_valid = (
            _explains_counts(result, counts) if counts else _preserves_total(result, measured)
        )
        if not is_valid:
            frame_numbers.append(str(index + 1))
    if not frame_numbers:
        return []
    message = (
        f"The result does not explain the counts of PET frame {', '.join(frame_numbers)} of "
        f"{len(images)}. Check the corrections, the scanner's geometry and the patient's motion."
    )
    return [QualityWarning("pet_counts_unexplained", message)]


def _preserves_total(result: Tensor, measured: Tensor) -> bool:
    return bool((result.sum() - measured.sum()).abs() <= MAX_COUNT_ERROR * measured.abs().sum())


def _explains_counts(result: Tensor, counts: Counts) -> bool:
    """Compare the total, and sums over blocks of bins, allowing for Poisson noise in both."""
    expected = counts.model.compute_expected_counts(result, counts.additive)
    total = counts.counts.sum().item()
    tolerance = MAX_COUNT_ERROR * total + _COUNT_NOISE_STDS * math.sqrt(max(total, 1))
    if abs(expected.sum().item() - total) > tolerance:
        return False
    kernel = [min(_POOLED_BINS, size) for size in expected.shape]
    pooled_counts, pooled_expected = (
        functional.avg_pool3d(values[None], kernel, divisor_override=1).double()
        for values in (counts.counts, expected)
    )
    residual_power = (pooled_counts - pooled_expected).square().sum()
    allowed_power = MAX_SINOGRAM_RESIDUAL**2 * pooled_expected.square().sum()
    return bool(residual_power <= allowed_power + _MIN_CHI_SQUARE * pooled_counts.sum() + 1)


def _check_hot_spots(frames: PetFrames, images: Tensor) -> list[QualityWarning]:
    # In the user's unit, so that spikes in a nearly empty frame do not count as hot spots.
    min_peak = estimate_tissue_intensity(frames.total) / frames.unit_factors.reciprocal().sum()
    changes = [
        (change, index, voxel)
        for index, (measured, result) in enumerate(zip(frames.images, images, strict=True))
        for change, voxel in _find_changed_hot_spots(
            measured, result, (min_peak / frames.unit_factors[index]).item()
        )
    ]
    if not changes:
        return []
    change, index, voxel = max(changes, key=lambda row: abs(row[0]))
    position = ", ".join(f"{mm:.0f}" for mm in (frames.affine @ [*voxel, 1])[:3])
    message = (
        f"The maximum of the PET hot spot at RAS ({position}) mm changed by {change:+.0%} in frame "
        f"{index + 1}, which is more than noise explains. Compare it with the unfiltered image."
    )
    return [QualityWarning("pet_hot_spot_changed", message)]


def _find_changed_hot_spots(
    measured: Tensor, result: Tensor, min_peak: float
) -> Iterator[tuple[float, list[int]]]:
    """Yield the relative change and the voxel of each hot spot whose maximum changed too much."""
    smoothed = apply_gaussian_blur(measured, _PEAK_SIGMA_VOXELS)
    band_pass = smoothed - apply_gaussian_blur(measured, _BACKGROUND_SIGMA_VOXELS)
    contrast = band_pass / (
        apply_gaussian_blur(band_pass.abs(), 2 * _BACKGROUND_SIGMA_VOXELS) + 1e-3 * min_peak
    )
    scores = torch.where((smoothed > min_peak) & _find_local_maxima(smoothed), contrast, 0)
    candidates = scores.flatten().topk(min(_MAX_CANDIDATE_COUNT, scores.numel()))
    voxels = torch.stack(
        torch.unravel_index(candidates.indices[candidates.values > 0], scores.shape), 1
    )
    for voxel in voxels.tolist():
        window = _get_window(voxel, _WINDOW_RADIUS_VOXELS)
        residuals = (measured[window] - smoothed[window]).abs()
        if residuals.mean() > _MAX_NOISE_FRACTION * smoothed[window].abs().mean():
            continue
        if band_pass[*voxel] < _MIN_PEAK_TO_NOISE * band_pass[window].abs().quantile(
            _NOISE_QUANTILE
        ):
            continue
        core = _get_window(voxel, 1)
        measured_max = measured[core].max().item()
        result_max = result[core].max().item()
        # Noise raises a maximum, and grows with the square root of the uptake.
        noise = residuals.quantile(_NOISE_QUANTILE).item()
        noise *= math.sqrt(smoothed[*voxel].item() / smoothed[window].abs().mean().item())
        if abs(result_max - measured_max) > MAX_HOT_SPOT_CHANGE * measured_max + noise:
            yield result_max / measured_max - 1, voxel


def _find_local_maxima(volume: Tensor) -> Tensor:
    """Find the voxels that none of their six neighbours exceeds."""
    is_maximum = torch.ones_like(volume, dtype=torch.bool)
    for axis, size in enumerate(volume.shape):
        differences = volume.diff(dim=axis)
        is_maximum.narrow(axis, 1, size - 1).logical_and_(differences >= 0)
        is_maximum.narrow(axis, 0, size - 1).logical_and_(differences <= 0)
    return is_maximum


def _get_window(voxel: list[int], radius: int) -> tuple[slice, ...]:
    return tuple(slice(max(0, index - radius), index + radius + 1) for index in voxel)
