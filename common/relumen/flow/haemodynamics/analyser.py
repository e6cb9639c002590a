"""The measurement of a case's haemodynamics, in one pass over its frames."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array
from relumen.errors import RelumenError
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.lumen_graph import LumenGraph
from relumen.flow.haemodynamics.results import Haemodynamics
from relumen.flow.haemodynamics.sections import LumenSectioner
from relumen.flow.haemodynamics.vessel_recorder import VesselRecorder
from relumen.flow.haemodynamics.vessels import VesselNetwork, find_vessels
from relumen.flow.haemodynamics.wall import WallSurface, compute_oscillatory_index
from relumen.flow.settings import BLOOD_DENSITY_KG_M3, FlowSettings
from relumen.io.flow.paraview import open_polydata_writer
from relumen.io.flow.planes import Plane


@dataclass(frozen=True)
class HaemodynamicsAnalyser:
    """Measures flow, wall shear and pressure. Without `planes` for a case, each vessel gets one."""

    viscosity_pa_s: float
    planes: Sequence[Plane] = field(default_factory=tuple)
    density_kg_m3: float = BLOOD_DENSITY_KG_M3

    def __post_init__(self) -> None:
        FlowSettings(viscosity_pa_s=self.viscosity_pa_s, density_kg_m3=self.density_kg_m3)

    def __call__(
        self,
        case: str,
        cycle: CardiacCycleBuffer,
        peak: MetaTensor,
        timing: FrameTiming | None = None,
        surface_file: Path | None = None,
        labels: NDArray[np.integer] | None = None,
    ) -> Haemodynamics:
        """Measure one cycle.

        Args:
            case: The case's name, which selects its planes.
            cycle: The frames.
            peak: The velocity in the frame with the most flow.
            timing: The frames' times. By default they are evenly spaced and unknown.
            surface_file: The file to write the wall to, if any.
            labels: An integer mask on the grid of `peak`, which names the vessels.
        """
        timing = timing or FrameTiming.from_frame_duration(cycle.frame_count)
        lumen = cycle.lumen
        if labels is not None and labels.shape != lumen.shape:
            raise RelumenError(f"labels: has the shape {labels.shape}, expected {lumen.shape}")
        graph = LumenGraph(lumen > 0.5, peak.numpy(), peak.affine.numpy(), labels)
        sectioner = LumenSectioner(graph)
        planes = [plane for plane in self.planes if plane.case in ("", case)]
        sections = [sectioner.compute_section(plane) for plane in planes]
        network = find_vessels(sectioner) if len(graph) else VesselNetwork([], [])
        sections = sections or [vessel.section for vessel in network.vessels]
        wall = WallSurface(lumen, graph.affine)
        wall_indices = graph.tree.query(wall.points_mm)[1]
        recorders = [
            VesselRecorder(vessel, graph, wall_indices, wall.areas_mm2)
            for vessel in network.vessels
        ]
        flows, peaks = np.zeros((2, cycle.frame_count, len(sections)))
        shear = []
        mean_vectors = np.zeros_like(wall.points_mm)
        mean_magnitudes = np.zeros(len(wall.points_mm))
        with (
            open_polydata_writer(surface_file, timing.times, wall.points_mm, wall.faces)
            if surface_file and len(wall.faces)
            else nullcontext(lambda *_: None)
        ) as write_frame:
            for frame, (velocity, weight) in enumerate(zip(cycle, timing.weights, strict=True)):
                flows[frame] = [section.compute_flow_ml_s(velocity) for section in sections]
                peaks[frame] = [section.compute_peak_m_s(velocity) for section in sections]
                vectors = wall.compute_shear_pa(velocity, self.viscosity_pa_s)
                magnitudes = np.linalg.norm(vectors, axis=1)
                mean_vectors += weight * vectors
                mean_magnitudes += weight * magnitudes
                if len(magnitudes):
                    shear.append(_summarise_shear(magnitudes, wall.areas_mm2))
                for recorder in recorders:
                    recorder.add_frame(
                        velocity, magnitudes, self.density_kg_m3, self.viscosity_pa_s
                    )
                write_frame(frame, {"wall_shear_pa": vectors})
            osi = (
                compute_oscillatory_index(mean_vectors, mean_magnitudes)
                if cycle.frame_count > 1
                else None
            )
            vessel_numbers = np.zeros(len(wall.points_mm))
            for number, recorder in enumerate(recorders, start=1):
                vessel_numbers[recorder.wall_points] = number
            maps = {"mean_wall_shear_pa": mean_magnitudes, "vessel": vessel_numbers}
            write_frame(None, maps if osi is None else maps | {"osi": osi})
        return Haemodynamics(
            sections=sections,
            counterflows=[section.compute_counterflow(graph.velocity) for section in sections],
            timing=timing,
            flows_ml_s=flows,
            peaks_m_s=peaks,
            shear=shear,
            wall=wall,
            mean_shear_pa=mean_magnitudes,
            osi=osi,
            network=network,
            curves=[recorder.get_curves(timing) for recorder in recorders],
            has_automatic_planes=not planes,
        )


def _summarise_shear(magnitudes: Array, areas: Array) -> dict[str, float]:
    percentile = np.quantile(magnitudes, 0.95, weights=areas, method="inverted_cdf")
    mean = np.average(magnitudes, weights=areas)
    return {"mean_pa": float(mean), "percentile_95_pa": float(percentile)}
