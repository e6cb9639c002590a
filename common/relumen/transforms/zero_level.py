"""The stored value of zero signal in a magnitude image, which normalisation may have shifted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MAX_SAMPLE_COUNT = 200_000
_SPIKE_RATIO = 3
_MIN_SPIKE_COUNT = 20
_MIN_ENDPOINT_COUNT = 3
_TAIL_QUANTILES = (0.001, 0.004, 0.016)
_MIN_TAIL_RATIO = 1.1  # a Rayleigh tail has 2, and a Gaussian tail about 1.15
_MAX_UNDERSHOOT = 0.1  # of the signal's range; spline interpolation undershoots at edges
_MAX_BACKGROUND_GAP = 0.25  # of the signal's range, from the background up to the darkest tissue


@dataclass(frozen=True)
class ZeroLevel:
    """The intensity `offset` of zero signal, and the voxels that hold no measurement."""

    offset: float
    background_mask: NDArray[np.bool_]


def estimate_zero_level(voxels: NDArray[np.float32], finite_mask: NDArray[np.bool_]) -> ZeroLevel:
    """Find the zero level, such that `a * voxels + b` with `a > 0` has `a * offset + b`.

    It is the value of a constant background, unless only the foreground was normalised. Then, and
    without such a background, it is the lower endpoint of the foreground's distribution.

    Args:
        voxels: The scan, with 0 in place of non-finite values.
        finite_mask: False where a value was replaced.
    """
    background_mask = ~finite_mask
    background = _find_histogram_spike(_sample_voxels(voxels))
    if background is not None:
        background_mask |= voxels == background
    sample = _sample_voxels(voxels, background_mask)
    if sample.size == 0 or sample.min() == sample.max():
        offset = background or 0.0
    elif background is not None and _is_zero_signal(background, sample):
        offset = background
    else:
        offset = _estimate_lower_endpoint(sample)
        if background is not None and offset < background < sample.min():
            offset = background
    # Integer scans have scattered zeros in air. A unique minimum is a measurement like any other.
    if background is None:
        zero_mask = voxels == offset
        if offset == 0 or np.count_nonzero(zero_mask) > 1:
            background_mask |= zero_mask
    return ZeroLevel(offset, background_mask)


def _sample_voxels(
    voxels: NDArray[np.float32], excluded_mask: NDArray[np.bool_] | None = None
) -> NDArray[np.float32]:
    count = voxels.size - (0 if excluded_mask is None else np.count_nonzero(excluded_mask))
    stride = count // _MAX_SAMPLE_COUNT | 1  # odd, so that it does not follow the grid's columns
    sample = voxels.ravel()[::stride]
    return sample if excluded_mask is None else sample[~excluded_mask.ravel()[::stride]]


def _find_histogram_spike(sample: NDArray[np.float32]) -> float | None:
    """Return the most frequent value that is far more frequent than the next lower and higher."""
    values, counts = np.unique(sample, return_counts=True)
    padded_counts = np.pad(counts, 1)
    neighbour_counts = np.maximum(padded_counts[:-2], padded_counts[2:])
    is_spike = counts > _SPIKE_RATIO * neighbour_counts + _MIN_SPIKE_COUNT
    is_spike[-1] = False  # a spike at the maximum is saturation
    return float(values[np.argmax(counts * is_spike)]) if is_spike.any() else None


def _is_zero_signal(background: float, sample: NDArray[np.float32]) -> bool:
    """Return whether `background` is at the dark end of the foreground's `sample`."""
    darkest, dark, quartile, bright = np.quantile(sample, (0.001, 0.01, 0.25, 0.99)).astype(float)
    signal_range = bright - background
    return bool(
        background < quartile
        and background - dark <= _MAX_UNDERSHOOT * signal_range
        and darkest - background <= _MAX_BACKGROUND_GAP * signal_range
    )


def _estimate_lower_endpoint(sample: NDArray[np.float32]) -> float:
    """Extrapolate the lower tail as a geometric series of quantile gaps (Pickands's estimator).

    Rician noise in air or CSF reaches the endpoint, and the minimum is then the better estimate.
    A Gaussian tail gives an endpoint so low that no Rician bias is subtracted.
    """
    minimum = float(sample.min())
    # Quantised or clipped values pile up at the endpoint.
    if minimum == 0 or np.count_nonzero(sample == minimum) >= _MIN_ENDPOINT_COUNT:
        return minimum
    low, middle, high = np.quantile(sample, _TAIL_QUANTILES).astype(float)
    endpoint = low
    if middle > low:
        ratio = max((high - middle) / (middle - low), _MIN_TAIL_RATIO)
        endpoint -= (middle - low) / (ratio - 1)
    tolerance = high - low
    minimum = float(sample[sample >= endpoint - tolerance].min())  # without outliers
    if minimum > endpoint + tolerance:
        return float(np.float32(endpoint))
    # The minimum of an unshifted scan exceeds 0 by its sampling error.
    return 0.0 if 0 <= minimum <= (low - minimum) / 2 else minimum
