"""Random pulsatile flows through a geometry, from a solver or from analytic profiles."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.types import Float64Array
from relumen.flow.simulation.inflow_waveform import PEAK_PHASE, InflowWaveform
from relumen.flow.simulation.inlet_solver import SPONGE_RADII, solve_pulsatile_flow
from relumen.flow.simulation.lattice_boltzmann import DivergenceError
from relumen.flow.simulation.periodic_solver import PeriodicSolver
from relumen.flow.simulation.vessel_geometry import (
    LatticeGeometry,
    VesselGeometry,
    normalise_vectors,
    rasterise_vessels,
)
from relumen.transforms.random import sample_log_uniform

PHASES = np.array([0.09, PEAK_PHASE, 0.22, 0.29, 0.38, 0.5, 0.68, 0.88])
_MAX_MEAN_SPEED = 0.085  # cells per step in the narrowest section; far below the speed of sound
_PERIOD_STEPS = (3000, 6000)
_WARMUP_CYCLES = 0.35  # diastolic flow develops for this long before the recorded cycle
PERIODIC_MAX_SPEED = 0.14  # cells per step, at the fastest cell in systole
PROBE_SPEED = 0.004
PROBE_STEP_COUNT = 500


@dataclass(frozen=True)
class LatticeFlow:
    """A frame for each of `PHASES`, scaled so that the inlet's mean speed peaks at about 1."""

    depth: NDArray[np.float32]  # cells to the wall, positive in the lumen
    velocity: NDArray[np.float32]  # (frames, 3, fluid cells)
    radius: float  # of the inlet, in cells
    is_periodic: bool = False


def solve_flow(vessels: VesselGeometry, rng: Generator, is_large: bool) -> LatticeFlow:
    """Solve a random cycle at aortic (`is_large`) or cerebral Reynolds and Womersley numbers."""
    radius = rng.uniform(9.5, 12) if is_large else rng.uniform(6, 8)
    reynolds = sample_log_uniform(rng, *((800, 3500) if is_large else (80, 800)))
    alpha = rng.uniform(*((7, 18) if is_large else (1.5, 6)))
    waveform = InflowWaveform.sample(rng, rng.uniform(*((0.02, 0.2) if is_large else (0.2, 0.5))))
    lattice = rasterise_vessels(vessels.transform(radius), rng, rng.uniform(0, 0.07))
    inlet_branch = vessels.branches[0]
    outlet_area = sum(branch.radii[-1] ** 2 for branch in vessels.branches if branch.open_end)
    speed = _MAX_MEAN_SPEED * min(1, outlet_area, 1.4 * inlet_branch.radii.min() ** 2)
    viscosity = max(2 * radius * speed / reynolds, 4e-4)
    period = np.clip(2 * np.pi * (radius / alpha) ** 2 / viscosity, *_PERIOD_STEPS)
    phases = np.arange(-_WARMUP_CYCLES, 1, 1 / period)
    ramp = np.sin(np.pi / 2 * np.minimum(1, 5 * (phases + _WARMUP_CYCLES))) ** 2
    frames = solve_pulsatile_flow(
        lattice, viscosity, speed * ramp * waveform(phases), phases.searchsorted(PHASES).tolist()
    )
    sponge_mask = lattice.get_centreline_values("radii_to_outlet")[lattice.nearest] < SPONGE_RADII
    trimmed = replace(lattice, outlet=lattice.outlet | (sponge_mask & lattice.fluid))
    velocity = np.stack([frame.velocity[:, trimmed.fluid] / speed for frame in frames])
    return _create_lattice_flow(trimmed, velocity, radius)


def solve_periodic_flow(depth: NDArray[np.float32], radius: float, rng: Generator) -> LatticeFlow:
    """Solve a random cycle in a periodic lumen whose main vessel has about this `radius`."""
    reynolds = sample_log_uniform(rng, 12 * radius, 300 * radius)
    solver = PeriodicSolver(depth, max(radius * PERIODIC_MAX_SPEED / reynolds, 4e-4))
    # A slow flow gives the ratio of the peak to the mean, which sets the maximum stable speed.
    probe = solver.advance(PROBE_SPEED * np.linspace(0, 2, PROBE_STEP_COUNT).clip(max=1))
    speed = PROBE_SPEED * PERIODIC_MAX_SPEED / np.linalg.norm(probe, axis=0).max()
    if speed < PROBE_SPEED:
        raise DivergenceError(
            f"the lumen is nearly closed along x: stable speed {speed:.2g} < {PROBE_SPEED}"
        )
    waveform = InflowWaveform.sample(rng, rng.uniform(0.02, 0.55))
    phases = np.arange(-_WARMUP_CYCLES, 1, 1 / rng.uniform(*_PERIOD_STEPS))
    ramp = np.minimum(1, 5 * (phases + _WARMUP_CYCLES))
    targets = PROBE_SPEED + ramp * (speed * waveform(phases) - PROBE_SPEED)
    intervals = np.split(targets, phases.searchsorted(PHASES))[:-1]
    velocity = np.stack([solver.advance(interval) for interval in intervals])
    return LatticeFlow(depth, velocity * np.float32(2 / PERIODIC_MAX_SPEED), radius, True)


def sample_analytic_flow(vessels: VesselGeometry, rng: Generator, radius: float) -> LatticeFlow:
    """Sample Womersley or power-law profiles along the centrelines, with skew and swirl.

    They obey no equation of motion, but have thinner boundary layers than a lattice resolves.
    """
    lattice = rasterise_vessels(vessels.transform(radius), rng, rng.uniform(0, 0.08))
    lumen_mask = lattice.fluid
    point_indices = lattice.nearest[lumen_mask]
    depth = lattice.depth[lumen_mask]
    points, tangents, radii = (
        lattice.get_centreline_values(name) for name in ("points", "tangents", "radii")
    )
    offset = np.argwhere(lumen_mask) - points[point_indices]
    distance = np.linalg.norm(offset, axis=1)
    relative_radius = distance / (distance + depth)
    radial = normalise_vectors(offset) * relative_radius[:, None]

    def sample_centreline_noise(channel_count: int) -> Float64Array:
        noise = rng.standard_normal((len(points), channel_count))
        noise = ndimage.gaussian_filter1d(noise, 8 * radius, axis=0)
        return np.asarray(noise[point_indices] / np.sqrt(np.mean(noise**2)))

    waveform = InflowWaveform.sample(rng, rng.uniform(0.05, 0.5))
    if rng.random() < 0.5:
        profiles = waveform.compute_womersley_profile(
            PHASES, np.linspace(0, 1, 256), sample_log_uniform(rng, 1.5, 22)
        )
        axial = profiles[:, (255 * relative_radius).round().astype(int)]
    else:
        exponent = sample_log_uniform(rng, 2, 4 * radius)
        axial = waveform(PHASES)[:, None] * (1 + 2 / exponent) * (1 - relative_radius**exponent)
    axial *= (1 + rng.uniform(0, 0.4) * (sample_centreline_noise(3) * radial).sum(1)).clip(0)
    axial *= _compute_continuity_speeds(lattice)[point_indices]
    swirl = (
        rng.uniform(0, 0.35)
        * sample_centreline_noise(1)
        * np.cross(tangents[point_indices], radial)
    )
    velocity = np.zeros((len(PHASES), 3, *lumen_mask.shape), np.float32)
    velocity[..., lumen_mask] = axial[:, None] * (tangents[point_indices] + swirl).T
    blended = _blend_branches(velocity, lattice, (depth / (0.4 * radii[point_indices])).clip(0, 1))
    return _create_lattice_flow(lattice, blended, radius)


def _compute_continuity_speeds(lattice: LatticeGeometry) -> Float64Array:
    branches = lattice.vessels.branches
    inlet_radius = branches[0].radii[0]
    return np.concatenate(
        [
            (branch.radii[0] / branch.radii) ** 2 * (branch.radii[0] / inlet_radius) ** 0.5
            for branch in branches
        ]
    )


def _blend_branches(
    velocity: NDArray[np.float32], lattice: LatticeGeometry, alpha: Float64Array
) -> Float64Array:
    """Smooth the discontinuities between branches, away from the wall."""
    lumen_mask = lattice.fluid
    cells = np.argwhere(lumen_mask)
    neighbours = [
        (cells + step).T for step in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    ]
    cell_velocity = velocity[..., lumen_mask]
    neighbour_mean = sum(velocity[..., *index] for index in neighbours) / 6
    blended: Float64Array = cell_velocity + alpha * (neighbour_mean - cell_velocity)
    return blended


def _create_lattice_flow(
    lattice: LatticeGeometry, velocity: NDArray[np.floating], radius: float
) -> LatticeFlow:
    depth = np.where(lattice.inlet | lattice.outlet, np.float32(-0.5), lattice.depth)
    return LatticeFlow(depth, velocity.astype(np.float32), radius)
