"""Merging of overlapping slabs into one volume without a band at their junctions."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

type Volume = NDArray[np.float32]

OFFSET_TOLERANCE_VOXELS = 0.02
MIN_MISMATCH = 0.03  # a log ratio of intensities
MAX_LOG_GAIN = np.log(4)
MIN_TISSUE_VOXELS = 20


def merge_slabs(slabs: Sequence[Volume], offsets: NDArray[np.float64]) -> Volume:
    """Merge magnitude images of one shape on the grid of the first.

    Overlaps are cross-faded, since a slab's outer planes are darker and may be aliased. Where the
    slabs' intensities disagree, the planes around their junction are also equalised.

    Args:
        slabs: Volumes (x, y, z), ascending along z.
        offsets: (slabs, 3), in voxels from the first slab.
    """
    depth = slabs[0].shape[2]
    if depth == 1:
        return np.concatenate(slabs, 2)
    starts = offsets[:, 2].round().astype(int).tolist()
    slabs = [
        _shift_slab(slab, offset - [0, 0, start])
        for slab, offset, start in zip(slabs, offsets, starts, strict=True)
    ]
    merged = np.zeros((*slabs[0].shape[:2], starts[-1] + depth), np.float32)
    weight_sums = np.zeros(merged.shape[2], np.float32)
    centres = np.arange(depth, dtype=np.float32) + 0.5
    weights = np.minimum(centres, centres[::-1]) ** 2
    for slab, start in zip(slabs, starts, strict=True):
        merged[..., start : start + depth] += slab * weights
        weight_sums[start : start + depth] += weights
    merged /= np.where(weight_sums > 0, weight_sums, 1)
    for (lower, lower_start), (upper, start) in itertools.pairwise(zip(slabs, starts, strict=True)):
        overlap = lower_start + depth - start
        if overlap >= 0 and _has_mismatch(lower, upper, overlap):
            # The window may reach the slabs' centres, where their profile is flat.
            first = max(start - depth // 4 - 1, lower_start + depth // 2 - 1)
            last = min(start + overlap + depth // 4, start + depth // 2)
            _equalise_planes(merged[..., first : last + 1])
    return merged


def _shift_slab(slab: Volume, shift: NDArray[np.float64]) -> Volume:
    if abs(shift).max() < OFFSET_TOLERANCE_VOXELS:
        return slab
    return np.asarray(ndimage.shift(slab, shift, order=3, mode="nearest").clip(0), np.float32)


def _has_mismatch(lower: Volume, upper: Volume, overlap: int) -> bool:
    """Return whether two slabs show an excitation profile or a gain difference at their junction.

    An overlap under two planes cannot show a symmetric profile. Both slabs then have to darken
    towards the junction.
    """
    depth = lower.shape[2]
    mismatches = [
        abs(_compute_log_ratio(lower[..., depth - overlap + index], upper[..., index]))
        for index in range(overlap)
    ]
    if overlap < 2:
        lower_drop = _compute_log_ratio(lower[..., -2], lower[..., -1])
        upper_drop = _compute_log_ratio(upper[..., 1], upper[..., 0])
        mismatches.append(min(lower_drop, upper_drop))
    return max(mismatches) > MIN_MISMATCH


def _equalise_planes(window: Volume) -> None:
    """Scale planes in place, so that tissue changes evenly from the first plane to the last."""
    planes = np.moveaxis(window, 2, 0)
    steps = np.array([_compute_log_ratio(b, a) for a, b in itertools.pairwise(planes)])
    if len(steps) > 1:
        log_gains = -np.cumsum(steps - steps.mean()).clip(-MAX_LOG_GAIN, MAX_LOG_GAIN)
        window[..., 1:] *= np.exp(log_gains).astype(np.float32)


def _compute_log_ratio(numerator: Volume, denominator: Volume) -> float:
    """Return the median log ratio of two planes in tissue, which local anatomy does not move."""
    is_tissue = np.ones(numerator.shape, bool)
    for plane in (numerator, denominator):
        # The intensity-weighted median ignores air, and vessels are too few to raise it.
        tissue_intensity = np.quantile(plane, 0.5, weights=plane + 1e-30, method="inverted_cdf")
        is_tissue &= plane > 0.4 * tissue_intensity
    if is_tissue.sum() < MIN_TISSUE_VOXELS:
        return 0.0
    return float(np.median(np.log(numerator[is_tissue] / denominator[is_tissue])))
