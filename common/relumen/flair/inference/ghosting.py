"""Measurements of ghosting: copies of the head, displaced along a phase-encoding axis.

Both take a scan in units of its tissue intensity, whose masked voxels are exactly 0.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, ndimage
from torch.nn.functional import avg_pool3d

Voxels = NDArray[np.float32]

_MAX_IN_PLANE_SPACING_MM = 2.5  # a coarser axis runs across slices, and is not phase-encoded
_MIN_AXIS_SIZE = 40
_MIN_SHIFT_VOXELS = 10  # anatomy itself is correlated over shorter shifts
_BAND_CYCLES_PER_VOXEL = (0.03, 0.35)  # above the head's outline, and below the noise
_ENVELOPE_STD = 0.04  # in cycles per voxel
_MAX_NOISE_POWER_RATIO = 2  # parallel imaging amplifies the noise in line with the head
_BLOCK_MM = 4.0
_MIN_HEAD_INTENSITY = 0.5
_HEAD_MARGIN_BLOCKS = 3  # covers the ears, the nose and the skin's partial volume
_MIN_AIR_BLOCK_COUNT = 200


def measure_replica_amplitude(voxels: Voxels, spacing_mm: Sequence[float]) -> float:
    """Return the highest peak of the cepstrum along any axis that may be phase-encoded.

    A copy with a fraction g of the head's amplitude puts a ripple on the otherwise smooth
    logarithm of the power spectrum, and gives about g, or 2g at half the field of view. This
    needs no air, so it applies to skull-stripped scans too.
    """
    peaks = [0.0]
    for axis in _list_encoded_axes(voxels, spacing_mm):
        size = voxels.shape[axis]
        kernel = [1 if other == axis else min(2, voxels.shape[other]) for other in range(3)]
        lines = np.moveaxis(_average_blocks(voxels, kernel), axis, -1).reshape(-1, size)
        power = np.square(np.abs(fft.rfft(lines))).sum(0, dtype=np.float64)
        log_power = np.log(power + np.finfo(np.float32).tiny)
        ripple = log_power - ndimage.gaussian_filter1d(
            log_power, size * _ENVELOPE_STD, mode="nearest"
        )
        frequencies = fft.rfftfreq(size)
        low, high = _BAND_CYCLES_PER_VOXEL
        window = np.sin(np.pi * ((frequencies - low) / (high - low)).clip(0, 1)) ** 2
        cepstrum = fft.irfft(ripple * window, size) / fft.irfft(window, size)[0]
        peaks.append(np.abs(cepstrum[_MIN_SHIFT_VOXELS : size // 2 + 1]).max())
    return float(max(peaks))


def measure_air_ghost_ratio(voxels: Voxels, spacing_mm: Sequence[float]) -> float:
    """Return the RMS signal in the air in line with the head along an axis, above the noise.

    Motion spreads signal along a phase-encoding axis only, so the air that is in line with the
    head along no axis gives the noise. The result is 0 if the scan has too little air.
    """
    kernel = [
        min(size, max(1, round(_BLOCK_MM / spacing)))
        for size, spacing in zip(voxels.shape, spacing_mm, strict=True)
    ]
    power = _average_blocks(np.square(voxels), kernel)
    head_mask = _find_head_mask(power)
    is_unmasked = _average_blocks((voxels != 0).astype(np.float32), kernel) > 0.5
    air_mask = is_unmasked & ~ndimage.binary_dilation(head_mask, iterations=_HEAD_MARGIN_BLOCKS)
    shadows = [
        np.broadcast_to(head_mask.any(axis, keepdims=True), power.shape) for axis in range(3)
    ]
    noise_mask = air_mask & ~np.any(shadows, axis=0)
    ghost_masks = [air_mask & shadows[axis] for axis in _list_encoded_axes(voxels, spacing_mm)]
    noise_power, *ghost_powers = (
        float(np.median(power[mask])) if np.count_nonzero(mask) >= _MIN_AIR_BLOCK_COUNT else None
        for mask in (noise_mask, *ghost_masks)
    )
    if noise_power is None:
        return 0.0
    excess = max(filter(None, ghost_powers), default=0) - _MAX_NOISE_POWER_RATIO * noise_power
    return float(np.sqrt(max(0, excess)))


def _list_encoded_axes(voxels: Voxels, spacing_mm: Sequence[float]) -> list[int]:
    return [
        axis
        for axis, size in enumerate(voxels.shape)
        if size >= _MIN_AXIS_SIZE and spacing_mm[axis] <= _MAX_IN_PLANE_SPACING_MM
    ]


def _average_blocks(voxels: Voxels, kernel: Sequence[int]) -> Voxels:
    return avg_pool3d(torch.from_numpy(voxels)[None], list(kernel))[0].numpy()


def _find_head_mask(power: Voxels) -> NDArray[np.bool_]:
    """Return the blocks that have tissue on both sides along at least two axes."""
    tissue_mask = power - np.quantile(power, 0.05) > _MIN_HEAD_INTENSITY**2
    enclosed_counts = np.zeros(power.shape, np.int8)
    for axis in range(3):
        before = np.logical_or.accumulate(tissue_mask, axis)
        after = np.flip(np.logical_or.accumulate(np.flip(tissue_mask, axis), axis), axis)
        enclosed_counts += before & after
    return enclosed_counts >= 2
