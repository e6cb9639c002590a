"""A case's haemodynamics, their summary for the record, and their quality checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from relumen.data.frame_timing import FrameTiming
from relumen.data.quality import QualityWarning
from relumen.data.types import Array
from relumen.flow.haemodynamics.centreline_file import write_centrelines
from relumen.flow.haemodynamics.pulse_wave import PulseWave, estimate_pulse_wave
from relumen.flow.haemodynamics.sections import Section
from relumen.flow.haemodynamics.vessel_recorder import VesselCurves
from relumen.flow.haemodynamics.vessels import VesselNetwork
from relumen.flow.haemodynamics.wall import WallSurface
from relumen.flow.haemodynamics.waveforms import compute_flow_metrics
from relumen.io.flow.planes import format_plane_row
from relumen.io.table_writer import Row, write_csv

FORMAT_VERSION = 1  # of the tables of vessels, their curves and junctions
_MAX_COUNTERFLOW = 0.3
_MAX_IMBALANCE = 0.2
_MAX_IMBALANCE_ML_S = 0.5
_MAX_UNSAMPLED_FRACTION = 0.2
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Haemodynamics:
    """Holds a case's measurements.

    `flows_ml_s` and `peaks_m_s` are shaped (frames, sections). `shear` has a row for each frame.
    """

    sections: list[Section]
    counterflows: list[float]  # of each section, in the frame with the most flow
    timing: FrameTiming
    flows_ml_s: Array
    peaks_m_s: Array
    shear: list[dict[str, float]]
    wall: WallSurface
    mean_shear_pa: Array  # of each point, over the cycle
    osi: Array | None  # undefined for one frame
    network: VesselNetwork
    curves: list[VesselCurves]  # of each vessel of `network`
    has_automatic_planes: bool  # whether `sections` are the vessels' planes

    @cached_property
    def plane_metrics(self) -> list[Metrics]:
        return [
            {**format_plane_row(section.plane), "area_mm2": section.area_mm2}
            | compute_flow_metrics(flows, self.timing)
            for section, flows in zip(self.sections, self.flows_ml_s.T, strict=True)
        ]

    @cached_property
    def vessel_metrics(self) -> list[Metrics]:
        """One row for each vessel, without the metrics that are undefined for it."""
        pulse_waves: dict[int, PulseWave] = {}
        for path in self.network.list_main_paths():
            pulse_waves |= dict.fromkeys(path, self._estimate_pulse_wave(path))
        return [
            self._describe_vessel(index, pulse_waves[index]) for index in range(len(self.curves))
        ]

    @cached_property
    def junction_metrics(self) -> list[Metrics]:
        """One row for each junction. An incomplete one has no `imbalance`."""
        rows = []
        for number, junction in enumerate(self.network.junctions, start=1):
            inflow, outflow = (
                float(sum(self.vessel_metrics[index]["mean_flow_ml_s"] for index in indices))
                for indices in (junction.inlets, junction.outlets)
            )
            row = {
                "junction": number,
                **_describe_coordinates("", junction.point_mm),
                "inlets": self._join_names(junction.inlets),
                "outlets": self._join_names(junction.outlets),
                "inflow_ml_s": inflow,
                "outflow_ml_s": outflow,
            }
            if junction.is_complete and (scale := max(abs(inflow), abs(outflow))):
                row["imbalance"] = (inflow - outflow) / scale
            rows.append(row)
        return rows

    def summarise(self) -> Metrics:
        """Return the means over the wall's area, the vessels and the junctions."""
        maps = {"mean_wall_shear_pa": self.mean_shear_pa, "mean_osi": self.osi}
        means = {
            name: float(np.average(values, weights=self.wall.areas_mm2))
            for name, values in maps.items()
            if values is not None and self.wall.areas_mm2.any()
        }
        return {**means, "vessels": self.vessel_metrics, "junctions": self.junction_metrics}

    def run_checks(self) -> list[QualityWarning]:
        return [
            *self._check_planes(),
            *self._check_counterflow(),
            *self._check_junctions(),
            *self._check_cycle_coverage(),
        ]

    def _estimate_pulse_wave(self, path: list[int]) -> PulseWave:
        vessels = [self.network.vessels[index] for index in path]
        positions = [vessels[0].section_positions_mm]
        offset_mm = 0.0
        for previous, vessel in pairwise(vessels):
            gap_mm = np.linalg.norm(vessel.segment.points_mm[0] - previous.segment.points_mm[-1])
            offset_mm += previous.segment.length_mm + float(gap_mm)
            positions.append(offset_mm + vessel.section_positions_mm)
        flows = np.hstack([self.curves[index].section_flows_ml_s for index in path])
        return estimate_pulse_wave(flows, np.concatenate(positions), self.timing)

    def _describe_vessel(self, index: int, pulse_wave: PulseWave) -> Metrics:
        curves = self.curves[index]
        vessel = curves.vessel
        pressure = curves.pressure
        parents = [
            inlet
            for junction in self.network.junctions
            if index in junction.outlets
            for inlet in junction.inlets
        ]
        metrics: Metrics = {
            "vessel": vessel.name,
            "number": index + 1,
            "upstream": self._join_names(parents),
            "length_mm": float(np.ptp(curves.positions_mm)),
            "diameter_mm": vessel.diameter_mm,
            **compute_flow_metrics(curves.flows_ml_s, self.timing),
            "peak_velocity_m_s": float(curves.peak_velocities_m_s.max()),
        }
        if curves.wall_shears_pa is not None:
            metrics["mean_wall_shear_pa"] = float(self.timing.weights @ curves.wall_shears_pa)
        if pressure.mean_mmhg is not None:
            metrics["mean_pressure_drop_mmhg"] = -float(pressure.mean_mmhg[-1])
        if pressure.frames_mmhg is not None:
            metrics["peak_pressure_drop_mmhg"] = -float(pressure.frames_mmhg[:, -1].min())
        optional = {
            "pulse_wave_velocity_m_s": pulse_wave.velocity_m_s,
            "pulse_wave_error_m_s": pulse_wave.standard_error_m_s,
            "pressure_note": pressure.note,
            "pulse_wave_note": pulse_wave.reason,
        }
        return {
            **metrics,
            **_describe_coordinates("start_", curves.points_mm[0]),
            **_describe_coordinates("end_", curves.points_mm[-1]),
            **{name: value for name, value in optional.items() if value},
        }

    def _join_names(self, indices: list[int]) -> str:
        return " + ".join(self.network.vessels[index].name for index in indices)

    def _check_planes(self) -> list[QualityWarning]:
        """Warn of each plane whose vessel extends beyond the field of view."""
        return [
            QualityWarning(
                "flow_plane_truncated",
                f"The field of view cuts off the vessel at plane {section.plane.name}, so its flow "
                "rate may be underestimated.",
            )
            for section in self.sections
            if section.is_truncated
        ]

    def _check_counterflow(self) -> list[QualityWarning]:
        """Warn of each plane that may cut two vessels which could not be separated."""
        return [
            QualityWarning(
                "flow_plane_bidirectional",
                f"At the peak of flow, {counterflow:.0%} of the flow through plane "
                f"{section.plane.name} is cancelled by flow in the opposite direction. If that is "
                "a touching vessel, give a mask that labels the two.",
            )
            for section, counterflow in zip(self.sections, self.counterflows, strict=True)
            if counterflow > _MAX_COUNTERFLOW
        ]

    def _check_junctions(self) -> list[QualityWarning]:
        """Warn if the mean flow is not conserved at a junction."""

        def get_loss(row: Metrics) -> float:
            return float(abs(row["inflow_ml_s"] - row["outflow_ml_s"]))

        junctions = [row for row in self.junction_metrics if "imbalance" in row]
        failed = [
            row
            for row in junctions
            if abs(row["imbalance"]) > _MAX_IMBALANCE and get_loss(row) > _MAX_IMBALANCE_ML_S
        ]
        if not failed:
            return []
        worst = max(failed, key=get_loss)
        message = (
            f"Flow is not conserved at {len(failed)} of {len(junctions)} junctions. At junction "
            f"{worst['junction']}, {worst['inflow_ml_s']:.3g} ml/s enter and "
            f"{worst['outflow_ml_s']:.3g} ml/s leave. Check for a missing branch, aliasing or a "
            "background offset."
        )
        return [QualityWarning("flow_not_conserved", message)]

    def _check_cycle_coverage(self) -> list[QualityWarning]:
        """Warn if the frames end well before the cycle does, as with prospective gating."""
        *intervals, gap = self.timing.intervals
        fraction = (gap - max(intervals, default=gap)) / self.timing.period
        if fraction <= _MAX_UNSAMPLED_FRACTION:
            return []
        message = (
            f"The frames miss {fraction:.0%} of the cardiac cycle. Means and volumes interpolate "
            "linearly from the last frame to the first."
        )
        return [QualityWarning("flow_cycle_incomplete", message)]

    def write(self, prefix: Path, with_paraview: bool = False) -> None:
        """Write the tables, and optionally the centrelines, to files that start with `prefix`."""
        plane_rows = [
            {
                "plane": section.plane.name,
                **self._describe_frame(frame),
                "flow_ml_s": self.flows_ml_s[frame, index],
                "peak_velocity_m_s": self.peaks_m_s[frame, index],
            }
            for index, section in enumerate(self.sections)
            for frame in range(len(self.timing.times))
        ]
        shear_rows = [{**self._describe_frame(i), **row} for i, row in enumerate(self.shear)]
        tables: dict[str, Sequence[Row]] = {
            "planes": self.plane_metrics,
            "flow": plane_rows,
            "wall_shear": shear_rows,
        }
        for name, rows in (
            ("vessels", self.vessel_metrics),
            ("vessel_curves", [row for curves in self.curves for row in self._list_frames(curves)]),
            ("junctions", self.junction_metrics),
        ):
            tables[name] = [{**row, "format_version": FORMAT_VERSION} for row in rows]
        for name, table in tables.items():
            write_csv(Path(f"{prefix}_{name}.csv"), table)
        if with_paraview and self.curves:
            write_centrelines(
                Path(f"{prefix}_vessels.vtkhdf"), self.curves, self.vessel_metrics, self.timing
            )

    def _describe_frame(self, frame: int) -> Row:
        if not self.timing.is_known:
            return {"frame": frame}
        return {"frame": frame, "time_s": self.timing.times[frame]}

    def _list_frames(self, curves: VesselCurves) -> list[Row]:
        pressures = curves.pressure.frames_mmhg
        columns = {
            "flow_ml_s": curves.flows_ml_s,
            "peak_velocity_m_s": curves.peak_velocities_m_s,
            "wall_shear_pa": curves.wall_shears_pa,
            "pressure_drop_mmhg": None if pressures is None else -pressures[:, -1],
        }
        return [
            {
                "vessel": curves.vessel.name,
                **self._describe_frame(frame),
                **{name: values[frame] for name, values in columns.items() if values is not None},
            }
            for frame in range(len(self.timing.times))
        ]


def _describe_coordinates(prefix: str, point_mm: Array) -> dict[str, float]:
    return {f"{prefix}{axis}_mm": float(value) for axis, value in zip("xyz", point_mm, strict=True)}
