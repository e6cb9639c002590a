"""Relative pressure through a stenosis, against pulsatile flow solved by lattice Boltzmann."""

import argparse
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel import affines
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

import relumen
from relumen.data.frame_timing import FrameTiming
from relumen.data.types import Array
from relumen.flow.evaluation.samples import TSNR_RANGES
from relumen.flow.haemodynamics.analyser import BLOOD_DENSITY_KG_M3, HaemodynamicsAnalyser
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.pressure import PA_PER_MMHG
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.inlet_solver import SPONGE_RADII, solve_pulsatile_flow
from relumen.flow.simulation.vessel_geometry import Branch, VesselGeometry, rasterise_vessels
from relumen.io.table_writer import print_table

VISCOSITY_PA_S = 0.0035
CELL_MM = 0.4
RADIUS_CELLS = 10
LENGTH_CELLS = 130
THROAT_CELL = 40
LATTICE_VISCOSITY = 0.002
THROAT_SPEED = 0.085  # the peak of the cross-sectional mean, in cells per step
FRAME_COUNT = 12
FRAME_STEPS = 600
STEP_S = LATTICE_VISCOSITY * (CELL_MM / 1000) ** 2 * BLOOD_DENSITY_KG_M3 / VISCOSITY_PA_S
SPEED_M_S = CELL_MM / 1000 / STEP_S  # of one cell per step
ROTATION = Rotation.from_rotvec([0.2, -0.15, 0.4]).as_matrix()


@dataclass(frozen=True)
class SolvedStenosis:
    """A vessel along z. `velocity` is (frames, 3, x, y, z), and `pressure_mmhg` is (frames, z)."""

    velocity: Array
    lumen: Array
    pressure_mmhg: Array


def solve_stenosis(narrowing: float) -> SolvedStenosis:
    """Solve one cycle, in a vessel whose diameter is reduced by the fraction `narrowing`."""
    z = np.arange(LENGTH_CELLS + 1.0)
    radii = RADIUS_CELLS * (1 - narrowing * np.exp(-0.5 * ((z - THROAT_CELL) / RADIUS_CELLS) ** 2))
    branch = Branch(np.outer(z, [0, 0, 1]), radii, open_start=True)
    lattice = rasterise_vessels(VesselGeometry([branch]), np.random.default_rng(0))
    period = FRAME_COUNT * FRAME_STEPS
    steps = np.arange(2 * period)
    waveform = (0.7 - 0.3 * np.cos(2 * np.pi * steps / period)) * np.tanh(steps / 1000) ** 2
    inflow = THROAT_SPEED * (1 - narrowing) ** 2 * waveform
    frame_steps = period + FRAME_STEPS * np.arange(FRAME_COUNT)
    start = round(lattice.vessels.branches[0].points[0, 2])
    crop = slice(start + RADIUS_CELLS, start + LENGTH_CELLS - int(SPONGE_RADII * RADIUS_CELLS))
    velocities = []
    pressures = []
    for velocity, pressure in solve_pulsatile_flow(
        lattice, LATTICE_VISCOSITY, inflow, frame_steps.tolist()
    ):
        velocities.append(velocity[..., crop])
        pressures.append(pressure[..., crop].mean((0, 1), where=lattice.fluid[..., crop]))
    return SolvedStenosis(
        SPEED_M_S * np.array(velocities),
        (lattice.depth[..., crop] + 0.5).clip(0, 1),
        np.array(pressures) * BLOOD_DENSITY_KG_M3 * SPEED_M_S**2 / PA_PER_MMHG,
    )


def resample_obliquely(
    flow: SolvedStenosis, voxel_mm: float
) -> tuple[Array, Array, NDArray[np.float64]]:
    """Return the velocity and lumen averaged over oblique voxels, and their affine."""
    extent_mm = CELL_MM * np.array(flow.lumen.shape)
    shape = 2 * ((extent_mm + np.array([10, 10, -4])) // (2 * voxel_mm)).astype(int)
    matrix = ROTATION * voxel_mm
    affine = affines.from_matvec(matrix, extent_mm / 2 - matrix @ shape / 2)

    def resample(volume: Array) -> Array:
        offsets = (np.array(list(np.ndindex(2, 2, 2))) - 0.5) / 2
        samples = [
            ndimage.affine_transform(
                volume, matrix / CELL_MM, origin / CELL_MM, tuple(shape), order=1
            )
            for origin in affines.apply_affine(affine, offsets)
        ]
        return np.asarray(np.mean(samples, 0))

    rotated = np.einsum("ij,fi...->fj...", ROTATION.astype(np.float32), flow.velocity)
    velocity = np.array([[resample(component) for component in frame] for frame in rotated])
    return velocity, resample(flow.lumen), affine


def score_pressure(
    flow: SolvedStenosis, frames: Iterable[tuple[Array, Array]], affine: NDArray[np.float64]
) -> list[float]:
    """Return the reference's mean drop in mmHg, and the errors in per cent.

    They are of the mean drop, its peak, its curve (RMS) and the mean drop to the throat.
    """
    velocities, masks = zip(*frames, strict=True)
    cycle = CardiacCycleBuffer(io.BytesIO(), masks[0].shape)
    for velocity, mask in zip(velocities, masks, strict=True):
        cycle.add(velocity, mask > 0.5)
    peak = MetaTensor(velocities[FRAME_COUNT // 2], affine=torch.from_numpy(affine))
    timing = FrameTiming.from_frame_duration(FRAME_COUNT, FRAME_STEPS * STEP_S)
    results = HaemodynamicsAnalyser(VISCOSITY_PA_S)("", cycle, peak, timing)
    curves = max(results.curves, key=lambda curves: np.ptp(curves.positions_mm))
    assert curves.pressure.frames_mmhg is not None
    z_cells = curves.points_mm[:, 2] / CELL_MM
    reference = np.array(
        [np.interp(z_cells, np.arange(len(pressure)), pressure) for pressure in flow.pressure_mmhg]
    )
    expected = reference[:, :1] - reference
    actual = -curves.pressure.frames_mmhg
    throat = expected.mean(0).argmax()
    errors = [
        actual[:, -1].mean() / expected[:, -1].mean() - 1,
        actual[:, -1].max() / expected[:, -1].max() - 1,
        np.linalg.norm((actual - expected)[:, -1]) / np.linalg.norm(expected[:, -1]),
        actual[:, throat].mean() / expected[:, throat].mean() - 1,
    ]
    return [expected[:, -1].mean(), *(100 * np.array(errors))]


def score_stenosis(
    flow: SolvedStenosis, voxel_mm: float, predictor: FlowPredictor
) -> dict[str, list[float]]:
    """Score the pressure of the reference, and of the predictions from its simulated scans."""
    velocity, lumen, affine = resample_obliquely(flow, voxel_mm)
    scores = {"reference": score_pressure(flow, ((frame, lumen) for frame in velocity), affine)}
    rng = np.random.default_rng(0)
    for snr, tsnr_range in TSNR_RANGES.items():
        frames = []
        for frame in torch.from_numpy(velocity):
            scan = PaperAcquisitionSimulator((tsnr_range,))(
                frame, torch.from_numpy(lumen)[None], rng
            )
            volumes = predictor.predict({"velocity": MetaTensor(scan.velocity)}).volumes
            frames.append((volumes["velocity"].numpy(), volumes["mask"].numpy()))
        scores[f"{snr} SNR"] = score_pressure(flow, frames, affine)
    return scores


def main(weights: str) -> None:
    """Print the pressure errors for two stenoses at two voxel sizes."""
    predictor = relumen.load("4dflow_wgan", weights=weights)
    assert isinstance(predictor, FlowPredictor)
    rows = []
    for narrowing in (0.4, 0.6):
        flow = solve_stenosis(narrowing)
        for voxel_mm in (0.4, 0.6):
            throat_voxels = RADIUS_CELLS * CELL_MM * (1 - narrowing) / voxel_mm
            for name, scores in score_stenosis(flow, voxel_mm, predictor).items():
                rows.append((f"{narrowing:.0%}, {throat_voxels:.1f} voxels, {name}", scores))
    columns = ["Mean drop, mmHg", "Its error, %", "Peak, %", "Curve, %", "To the throat, %"]
    print_table(columns, rows, decimals=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="default")
    main(**vars(parser.parse_args()))
