"""Quality checks of a raw MR reconstruction, and notes on what was selected or repaired."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relumen.data.kspace import RawMrSeries
from relumen.data.quality import QualityWarning

MAX_SECOND_SET_RATIO = 0.02
MAX_ACCELERATION_RATIO = 2.0

type Measurements = Mapping[str, float]


def check_mr_result(mr: Any, slabs: Sequence[Measurements]) -> list[QualityWarning]:
    """Check a reconstruction, given the measurements of each raw slab of each frame."""
    warnings = _check_data_residual(slabs) + _check_wrap_around(slabs)
    if isinstance(mr, RawMrSeries):
        warnings += _check_sampling(slabs) + _check_slab_gaps(mr) + _check_measurement_choice(mr)
    return warnings


def describe_raw_mr(mr: Any, measurements: Measurements) -> list[str]:
    """Return notes on choices and repairs that need no review."""
    notes = []
    if isinstance(mr, RawMrSeries) and len(mr.measurement_sizes) > 1:
        *skipped, selected = mr.measurement_sizes
        notes.append(f"The MR is the file's last scan, {selected}; skipped: {', '.join(skipped)}.")
    if count := measurements.get("mr_dead_coil_count"):
        notes.append(f"MR receive channels without signal were excluded: {count:.0f}.")
    if count := measurements.get("mr_spike_count"):
        notes.append(f"K-space samples were spikes, and were interpolated: {count:.0f}.")
    if length_mm := measurements.get("mr_drift_mm"):
        notes.append(f"The MR was sharpened for an estimated drift of {length_mm:.1f} mm.")
    return notes


def _check_data_residual(slabs: Sequence[Measurements]) -> list[QualityWarning]:
    # `mr_departure` is the relative data residual, and `mr_noise_share` that of noise alone.
    unexplained = [slab for slab in slabs if slab["mr_departure"] > slab["mr_departure_limit"]]
    if not unexplained:
        return []
    worst = max(unexplained, key=lambda slab: slab["mr_departure"])
    scope = f" in {len(unexplained)} of {len(slabs)} slabs and frames" if len(slabs) > 1 else ""
    message = (
        f"The MR's data residual is {worst['mr_departure']:.1%} of the samples{scope}, where noise "
        f"accounts for {worst['mr_noise_share']:.1%}. Motion, corrupted samples or wrong coil maps "
        "may have left artefacts."
    )
    return [QualityWarning("mr_data_unexplained", message)]


def _check_wrap_around(slabs: Sequence[Measurements]) -> list[QualityWarning]:
    if all(slab.get("mr_second_set_ratio", 0) <= MAX_SECOND_SET_RATIO for slab in slabs):
        return []
    message = (
        "The MR needed two sets of coil maps: the object wraps around the field of view, or it "
        "moved. Check the image for superimposed anatomy."
    )
    return [QualityWarning("mr_wrap_around", message)]


def _check_sampling(slabs: Sequence[Measurements]) -> list[QualityWarning]:
    accelerations = [slab["mr_acceleration"] for slab in slabs]
    if max(accelerations) <= MAX_ACCELERATION_RATIO * np.median(accelerations):
        return []
    message = (
        f"An MR slab or frame has an acceleration of {max(accelerations):.3g}, where the median "
        f"is {np.median(accelerations):.3g}. The scan may have been aborted."
    )
    return [QualityWarning("mr_sampling_incomplete", message)]


def _check_slab_gaps(mr: RawMrSeries) -> list[QualityWarning]:
    gaps = np.diff(mr.slab_offsets[:, 2].round()) - mr.slab_depth
    plane_count = int(gaps.clip(0).sum())
    if not plane_count:
        return []
    message = f"The MR's slabs leave gaps: {plane_count} planes were not acquired, and are zero."
    return [QualityWarning("mr_slab_gap", message)]


def _check_measurement_choice(mr: RawMrSeries) -> list[QualityWarning]:
    """Warn if the last measurement is not the largest, as it is after adjustment scans."""
    sizes = mr.measurement_sizes
    if len(sizes) < 2:
        return []
    *skipped, selected = sizes
    largest = max(skipped, key=sizes.__getitem__)
    if sizes[largest] < sizes[selected]:
        return []
    message = (
        f"The file holds several MR scans. The last, {selected}, was reconstructed, but {largest} "
        "has at least as many samples."
    )
    return [QualityWarning("mr_measurement_ambiguous", message)]
