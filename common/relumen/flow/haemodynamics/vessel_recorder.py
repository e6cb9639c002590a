"""A vessel's curves, recorded one frame at a time."""

from dataclasses import dataclass

import numpy as np

from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array
from relumen.flow.haemodynamics.lumen_graph import Indices, LumenGraph
from relumen.flow.haemodynamics.pressure import PA_PER_MMHG, solve_virtual_field
from relumen.flow.haemodynamics.vessels import Vessel
from relumen.flow.haemodynamics.waveforms import fit_periodic_spline

_POSITION_STEP_VOXELS = 2.0
_MIN_PRESSURE_SPAN_VOXELS = 4.0
_MIN_PRESSURE_FRAME_COUNT = 6


@dataclass(frozen=True)
class RelativePressure:
    """The pressure at each position minus that at the first, in mmHg.

    Args:
        mean_mmhg: The mean over the cycle, if the pressure could be computed.
        frames_mmhg: As (frames, positions), if the frames resolve the acceleration.
        note: Why either is missing.
    """

    mean_mmhg: Array | None = None
    frames_mmhg: Array | None = None
    note: str = ""


@dataclass(frozen=True)
class VesselCurves:
    """A vessel's measurements. Each curve has the frame as its first axis.

    Args:
        vessel: Its geometry.
        positions_mm: The arc lengths of the pressure's positions.
        section_flows_ml_s: The flow through each section.
        peak_velocities_m_s: The largest speed within the vessel's span.
        wall_shears_pa: The mean over the wall's area within that span, if it has a wall.
        pressure: The relative pressure.
    """

    vessel: Vessel
    positions_mm: Array
    section_flows_ml_s: Array
    peak_velocities_m_s: Array
    wall_shears_pa: Array | None
    pressure: RelativePressure

    @property
    def flows_ml_s(self) -> Array:
        return self.section_flows_ml_s[:, self.vessel.main_index]

    @property
    def points_mm(self) -> Array:
        return self.vessel.segment.interpolate_points(self.positions_mm)


class VesselRecorder:
    """Records a vessel's curves.

    Args:
        vessel: The vessel.
        graph: Its lumen.
        wall_indices: For each point of the wall, the nearest voxel's row in `graph`.
        wall_areas_mm2: The area of each point of the wall.
    """

    def __init__(
        self, vessel: Vessel, graph: LumenGraph, wall_indices: Indices, wall_areas_mm2: Array
    ) -> None:
        self.vessel = vessel
        indices = vessel.segment.indices
        voxel_positions_mm = vessel.segment.project_points(graph.points_mm[indices])
        self._positions_mm = vessel.sample_positions(_POSITION_STEP_VOXELS * graph.voxel_size_mm)
        start_mm, stop_mm = vessel.span_mm
        overshoots_mm = np.maximum(start_mm - voxel_positions_mm, voxel_positions_mm - stop_mm)
        span_indices = np.union1d(indices[overshoots_mm <= 0], vessel.section.indices)
        self._voxels = graph.voxels[span_indices].T
        self.wall_points = np.flatnonzero(np.isin(wall_indices, span_indices, kind="table"))
        self._wall_areas_mm2 = wall_areas_mm2[self.wall_points]
        self._virtual_field = None
        if stop_mm - start_mm >= _MIN_PRESSURE_SPAN_VOXELS * graph.voxel_size_mm:
            self._virtual_field = solve_virtual_field(
                graph, indices, voxel_positions_mm, self._positions_mm
            )
        self._flows: list[list[float]] = []
        self._peak_velocities: list[float] = []
        self._wall_shears: list[float] = []
        self._pressure_terms: list[Array] = []

    def add_frame(
        self, velocity: Array, wall_shear_pa: Array, density_kg_m3: float, viscosity_pa_s: float
    ) -> None:
        """Record a frame. `wall_shear_pa` is the magnitude at each point of the wall."""
        self._flows.append(
            [section.compute_flow_ml_s(velocity) for section in self.vessel.sections]
        )
        speeds = np.linalg.norm(velocity[:, *self._voxels], axis=0)
        self._peak_velocities.append(float(speeds.max()))
        if self._wall_areas_mm2.any():
            shear = np.average(wall_shear_pa[self.wall_points], weights=self._wall_areas_mm2)
            self._wall_shears.append(float(shear))
        if self._virtual_field:
            terms = self._virtual_field.integrate(velocity, density_kg_m3, viscosity_pa_s)
            self._pressure_terms.append(terms)

    def get_curves(self, timing: FrameTiming) -> VesselCurves:
        return VesselCurves(
            self.vessel,
            self._positions_mm,
            np.array(self._flows),
            np.array(self._peak_velocities),
            np.array(self._wall_shears) if self._wall_shears else None,
            self._compute_pressure(timing),
        )

    def _compute_pressure(self, timing: FrameTiming) -> RelativePressure:
        if not self._pressure_terms:
            return RelativePressure(note="The vessel is too short or too thin.")
        steady, momentum = -np.stack(self._pressure_terms, 1) / PA_PER_MMHG
        mean = timing.weights @ steady  # the inertial term has no mean over a cycle
        if len(steady) == 1:
            return RelativePressure(mean, note="With one frame, the flow is taken to be steady.")
        if not timing.is_known or len(steady) < _MIN_PRESSURE_FRAME_COUNT:
            note = f"Each frame's pressure needs {_MIN_PRESSURE_FRAME_COUNT} frames with times."
            return RelativePressure(mean, note=note)
        inertial = fit_periodic_spline(momentum, timing)(timing.times, 1)
        return RelativePressure(mean, steady + inertial)
