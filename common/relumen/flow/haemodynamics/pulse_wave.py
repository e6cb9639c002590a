"""Pulse wave velocity, from the arrival of the systolic upslope at successive cross-sections."""

from dataclasses import dataclass

import numpy as np

from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array
from relumen.flow.haemodynamics.waveforms import fit_periodic_spline

_MIN_FRAME_COUNT = 10
_MIN_SECTION_COUNT = 5
_MIN_PULSE_FRACTION = 0.2  # the range of a flow curve / its peak
_MIN_TRANSIT_FRAMES = 1 / 3
_MAX_RELATIVE_ERROR = 0.15
_UPSLOPE_FRACTIONS = np.linspace(0.2, 0.8, 13)
_SAMPLE_COUNT = 1000


@dataclass(frozen=True)
class PulseWave:
    """The velocity and its standard error, or else the `reason` why it is not resolved."""

    velocity_m_s: float | None = None
    standard_error_m_s: float | None = None
    reason: str = ""


def estimate_pulse_wave(flows: Array, positions_mm: Array, timing: FrameTiming) -> PulseWave:
    """Fit arrival time against distance. `flows` is (frames, sections), at `positions_mm`."""
    if len(flows) < _MIN_FRAME_COUNT:
        return PulseWave(reason=f"It needs {_MIN_FRAME_COUNT} frames, and there are {len(flows)}.")
    if not timing.is_known:
        return PulseWave(reason="The frame times are unknown; give frame_duration_s.")
    if len(positions_mm) < _MIN_SECTION_COUNT:
        return PulseWave(reason=f"The vessel is too short for {_MIN_SECTION_COUNT} cross-sections.")
    if (np.ptp(flows, axis=0) <= _MIN_PULSE_FRACTION * np.abs(flows).max(0)).any():
        return PulseWave(reason="The flow is not pulsatile.")
    phases = np.unwrap(_find_arrival_phases(flows, timing), period=1)
    (slope_s_mm, _), covariance = np.polyfit(positions_mm, phases * timing.period, 1, cov=True)
    length_mm = np.ptp(positions_mm)
    transit_s = slope_s_mm * length_mm
    frame = np.searchsorted(timing.times, phases.mean() % 1 * timing.period, "right") - 1
    interval_s = timing.intervals[frame]
    if transit_s < _MIN_TRANSIT_FRAMES * interval_s:
        return PulseWave(
            reason=f"The transit time over {length_mm:.0f} mm is {1000 * transit_s:.1f} ms, and "
            f"frames {1000 * interval_s:.0f} ms apart resolve no less than "
            f"{1000 * _MIN_TRANSIT_FRAMES * interval_s:.0f} ms."
        )
    relative_error = float(np.sqrt(covariance[0, 0]) / slope_s_mm)
    if relative_error > _MAX_RELATIVE_ERROR:
        return PulseWave(reason=f"The fit's standard error is {relative_error:.0%}.")
    velocity_m_s = float(1 / (1000 * slope_s_mm))
    return PulseWave(velocity_m_s, velocity_m_s * relative_error)


def _find_arrival_phases(flows: Array, timing: FrameTiming) -> Array:
    """Return the mean phase, in cycles, at which each curve last crosses its upslope thresholds."""
    times = np.arange(_SAMPLE_COUNT) / _SAMPLE_COUNT * timing.period
    phases = []
    for curve in fit_periodic_spline(flows, timing)(times).T:
        peak = int(curve.argmax())
        # The curve runs backwards from its peak for a third of a cycle.
        envelope = np.minimum.accumulate(curve[peak - np.arange(_SAMPLE_COUNT // 3)])
        thresholds = envelope[-1] + _UPSLOPE_FRACTIONS * np.ptp(envelope)
        lead = np.interp(-thresholds, -envelope, np.arange(len(envelope))).mean()
        phases.append((peak - lead) / _SAMPLE_COUNT)
    return np.array(phases)
