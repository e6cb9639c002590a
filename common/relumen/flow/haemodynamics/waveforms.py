"""Volumes and indices of a flow curve."""

import numpy as np
from scipy.interpolate import CubicSpline

from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array

_MIN_MEAN_FRACTION = 0.01  # of the peak flow; below it, the pulsatility index is undefined


def compute_flow_metrics(flows_ml_s: Array, timing: FrameTiming) -> dict[str, float]:
    """Return the metrics that this curve defines. Forward is the direction of the mean flow.

    Indices need several frames, and volumes also need the frame times.
    """
    mean_flow = float(timing.weights @ flows_ml_s)
    metrics = {"mean_flow_ml_s": mean_flow}
    flows = flows_ml_s if mean_flow >= 0 else -flows_ml_s
    if len(flows) == 1 or not flows.any():
        return metrics
    forward = float(timing.weights @ flows.clip(0))
    backward = float(timing.weights @ (-flows).clip(0))
    if timing.is_known:
        metrics["stroke_volume_ml"] = forward * timing.period
        metrics["net_volume_ml"] = mean_flow * timing.period
    metrics["regurgitant_fraction"] = backward / forward
    if abs(mean_flow) > _MIN_MEAN_FRACTION * flows.max():
        metrics["pulsatility_index"] = float(np.ptp(flows) / abs(mean_flow))
    metrics["resistive_index"] = float(np.ptp(flows) / flows.max())
    return metrics


def fit_periodic_spline(values: Array, timing: FrameTiming) -> CubicSpline:
    """Interpolate `values`, whose first axis is the frame, over the cycle."""
    closed = np.concatenate([values, values[:1]])
    return CubicSpline([*timing.times, timing.period], closed, bc_type="periodic")
