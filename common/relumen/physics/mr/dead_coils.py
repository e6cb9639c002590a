"""Detection of receive channels that carry no signal."""

import numpy as np
from numpy.typing import NDArray

from relumen.data.subsampling import subsample

MAX_DEAD_CONTRAST = 3.0
MIN_CONTRAST_RATIO = 5.0
MAX_ATTENUATED_POWER = 0.03  # relative to the median coil
CENTRAL_SAMPLE_COUNT = 64
MAX_ANALYSED_SAMPLES = 500_000


def find_dead_coils(kspace: NDArray[np.complex64]) -> NDArray[np.bool_]:
    """Flag the coils of `kspace` (coils, x, y, z) that are zero, only noise, or attenuated.

    A coil's contrast is its mean power where the coils have their peak, divided by its median
    power. It is near 1 for noise of any amplitude.
    """
    samples = kspace.reshape(len(kspace), -1)
    median_powers = []
    is_zero = np.zeros(len(kspace), bool)
    total = np.zeros(samples.shape[1], np.float32)
    for index, coil in enumerate(samples):
        magnitude = abs(coil)
        peak = magnitude.max()
        is_zero[index] = not peak
        nonzero = subsample(magnitude, MAX_ANALYSED_SAMPLES)
        nonzero = nonzero[nonzero > 0]
        median = float(np.median(nonzero)) if len(nonzero) else float(peak) or 1.0
        total += magnitude / np.float32(median)
        median_powers.append(median**2)
    if is_zero.all():
        return np.zeros(len(kspace), bool)
    count = min(CENTRAL_SAMPLE_COUNT, int(np.count_nonzero(total)))
    central = samples.take(np.argpartition(total, -count)[-count:], axis=1)
    peak_powers = np.square(abs(central), dtype=np.float64).mean(1)
    contrast = peak_powers / median_powers
    is_dead = is_zero | (contrast < min(MAX_DEAD_CONTRAST, contrast.max() / MIN_CONTRAST_RATIO))
    # A distant coil has little signal too, but as much noise as the others.
    powers = np.stack([peak_powers, median_powers])
    limits = MAX_ATTENUATED_POWER * np.median(powers[:, ~is_dead], axis=1, keepdims=True)
    return np.asarray(is_dead | (powers < limits).all(0))
