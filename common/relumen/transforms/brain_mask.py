"""A morphological brain mask, accurate enough to weight losses and to restrict metrics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]

_WORKING_SPACING_MM = 2.0
_BRIDGE_RADIUS_MM = 5.0  # thinner connections between the brain and other tissue are removed
_SULCUS_RADIUS_MM = 6.0
_STRIPPED_OVERLAP = 0.62  # the brain is at most about half of a full head


def compute_brain_mask(scan: NDArray[np.float32], spacing_mm: Sequence[float]) -> Mask:
    """Mask the largest thick component of bright tissue, or a skull-stripped scan's support."""
    steps = [max(1, round(_WORKING_SPACING_MM / size)) for size in spacing_mm]
    sampling = [step * size for step, size in zip(steps, spacing_mm, strict=True)]
    subsampling = tuple(slice(step // 2, None, step) for step in steps)
    downsampled = ndimage.uniform_filter(scan, steps)[subsampling]

    bright_values = downsampled[downsampled > downsampled.mean()]
    tissue = (
        downsampled > 0.6 * np.median(bright_values) if bright_values.size else downsampled != 0
    )
    eroded = ~_dilate_mask(~tissue, _BRIDGE_RADIUS_MM, sampling)
    brain = _dilate_mask(_find_largest_component(eroded), _BRIDGE_RADIUS_MM + 2, sampling) & tissue
    brain = ~_dilate_mask(
        ~_dilate_mask(brain, _SULCUS_RADIUS_MM, sampling), _SULCUS_RADIUS_MM, sampling
    )
    brain = ndimage.binary_fill_holes(brain)

    if not brain.any() or brain.sum() > _STRIPPED_OVERLAP * np.count_nonzero(scan[subsampling]):
        return compute_filled_support(scan)
    indices = [
        np.minimum(np.arange(size) // step, count - 1)
        for size, step, count in zip(scan.shape, steps, brain.shape, strict=True)
    ]
    return np.asarray(brain[np.ix_(*indices)] & compute_filled_support(scan))


def compute_filled_support(scan: NDArray[np.float32]) -> Mask:
    """Mask the non-zero voxels, and the zero voxels that they enclose."""
    labels, _ = ndimage.label(np.pad(scan == 0, 1, constant_values=True))
    return np.asarray(labels[1:-1, 1:-1, 1:-1] != labels[0, 0, 0])


def _dilate_mask(mask: Mask, radius_mm: float, sampling: Sequence[float]) -> Mask:
    if not mask.any():
        return mask
    return np.asarray(ndimage.distance_transform_edt(~mask, sampling=sampling) <= radius_mm)


def _find_largest_component(mask: Mask) -> Mask:
    labels, count = ndimage.label(mask)
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count else mask
