"""Paired t-tests, with a correction for multiple comparisons."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
from scipy import stats


def compute_paired_p_value[Key: Hashable](
    first: Mapping[Key, float], second: Mapping[Key, float]
) -> float:
    """Compute the two-sided p-value over common keys; NaN for under two, or if none differs."""
    differences = np.array([first[key] - second[key] for key in first if key in second])
    if len(differences) < 2 or not differences.any():
        return math.nan
    if np.ptp(differences) <= 1e-9 * np.abs(differences).max():  # SciPy would lose precision
        return 0.0
    return float(stats.ttest_1samp(differences, 0).pvalue)


def adjust_p_values[Key: Hashable](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Apply the Benjamini-Hochberg correction, omitting NaN p-values."""
    valid_p_values = {key: p for key, p in p_values.items() if not math.isnan(p)}
    if not valid_p_values:
        return {}
    values = stats.false_discovery_control(list(valid_p_values.values()))
    return dict(zip(valid_p_values, np.atleast_1d(values).tolist(), strict=True))
