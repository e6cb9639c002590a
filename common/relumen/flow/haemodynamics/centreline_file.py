"""The vessels' centrelines and measurements as a time series for ParaView."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array
from relumen.flow.haemodynamics.vessel_recorder import VesselCurves
from relumen.io.flow.paraview import open_polydata_writer


def write_centrelines(
    path: Path,
    vessels: Sequence[VesselCurves],
    metrics: Sequence[Mapping[str, Any]],
    timing: FrameTiming,
) -> None:
    """Write each vessel as lines, with its `metrics` at every point. Undefined values are NaN."""
    counts = [len(vessel.positions_mm) for vessel in vessels]
    starts = np.delete(np.arange(sum(counts)), np.cumsum(counts) - 1)
    points = np.concatenate([vessel.points_mm for vessel in vessels])
    names = dict.fromkeys(
        name
        for row in metrics
        for name, value in row.items()
        if not isinstance(value, str) and not name.startswith(("start_", "end_"))
    )
    constants = {
        name: np.repeat([row.get(name, np.nan) for row in metrics], counts) for name in names
    }
    constants["vessel"] = constants.pop("number")
    shapes = [(len(timing.times), count) for count in counts]
    constants["mean_pressure_mmhg"] = _join_profiles(
        [v.pressure.mean_mmhg for v in vessels], counts
    )
    series = {"flow_ml_s": np.repeat(np.transpose([v.flows_ml_s for v in vessels]), counts, 1)}
    pressures = [vessel.pressure.frames_mmhg for vessel in vessels]
    if any(pressure is not None for pressure in pressures):
        series["pressure_mmhg"] = _join_profiles(pressures, shapes)
    with open_polydata_writer(path, timing.times, points, np.c_[starts, starts + 1]) as write:
        write(None, constants)
        for frame in range(len(timing.times)):
            write(frame, {name: values[frame] for name, values in series.items()})


def _join_profiles(profiles: Sequence[Array | None], shapes: Sequence[Any]) -> Array:
    return np.hstack(
        [
            np.full(shape, np.nan) if profile is None else profile
            for profile, shape in zip(profiles, shapes, strict=True)
        ]
    )
