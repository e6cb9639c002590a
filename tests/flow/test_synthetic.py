import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from relumen.cli import main
from relumen.flow.data.discovery import find_pairs
from relumen.flow.data.references import load_reference
from relumen.flow.simulation.artery_shapes import sample_artery_tree
from relumen.flow.simulation.flows import LatticeFlow, sample_analytic_flow
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.flow.simulation.inlet_solver import solve_pulsatile_flow
from relumen.flow.simulation.periodic_solver import PeriodicSolver
from relumen.flow.simulation.vessel_geometry import (
    Branch,
    VesselGeometry,
    normalise_vectors,
    rasterise_vessels,
)
from relumen.flow.simulation.vessel_networks import sample_network
from relumen.flow.simulation.voxelisation import SamplingGrid, voxelise_flow
from relumen.flow.simulation.womersley_tube import WomersleyTube
from relumen.io.artery_graphs import read_artery_graphs
from relumen.transforms.spheres import rasterise_spheres

AXIS = normalise_vectors(np.array([1, 0.3, 0.15]))


def create_straight_vessel(radius, length):
    points = np.linspace(0, length, 20)[:, None] * AXIS
    return VesselGeometry([Branch(points, np.full(20, float(radius)), open_start=True)])


def test_womersley_profile_satisfies_momentum_equation():
    """The acceleration minus the viscous force is a radially uniform pressure gradient."""
    waveform = InflowWaveform.sample(np.random.default_rng(0), 0.2)
    alpha = 5.0
    radii = np.linspace(0, 1, 801)
    step = 1e-4
    before, current, after = waveform.compute_womersley_profile(
        0.2 + step * np.arange(-1, 2), radii, alpha
    )
    viscous = np.gradient(radii * np.gradient(current, radii), radii)[50:-3] / radii[50:-3]
    pressure = alpha**2 / (2 * np.pi) * (after - before)[50:-3] / (2 * step) - viscous
    assert np.ptp(pressure) < 0.002 * np.abs(viscous).max() and abs(current[-1]) < 1e-9
    assert np.trapezoid(2 * radii * current, radii) == pytest.approx(
        waveform(np.array(0.2)), rel=1e-4
    )


def test_inlet_solver_matches_womersley_flow_in_oblique_tube(request):
    # Loading the kernels enables flush-to-zero for the process, which Hypothesis rejects.
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    radius = 7.0
    period = 1000
    alpha = 3.0
    lattice = rasterise_vessels(create_straight_vessel(radius, 49), np.random.default_rng(0))
    steps = np.arange(3 * period)
    output_steps = 2 * period + np.arange(0, period, period // 10)
    inflow = 0.01 * np.minimum(1, steps / period) * (0.5 + np.sin(2 * np.pi * steps / period))
    frames = solve_pulsatile_flow(
        lattice, 2 * np.pi * (radius / alpha) ** 2 / period, inflow, output_steps.tolist()
    )
    offsets = np.argwhere(lattice.fluid) - lattice.vessels.branches[0].points[0]
    is_central = np.abs(offsets @ AXIS - 22) < 3
    radii = np.linalg.norm(np.cross(offsets[is_central], AXIS), axis=1) / radius
    actual = np.stack([AXIS @ frame.velocity[:, lattice.fluid][:, is_central] for frame in frames])

    # The profile must match the exact one for this flow rate, and differ from a parabola.
    spectrum = np.fft.rfft(actual.mean(1), norm="forward")
    waveform = InflowWaveform(spectrum[:2] * [1, 2])
    phases = np.arange(10) / 10
    assert np.abs(waveform.harmonics) == pytest.approx([0.005, 0.01], rel=0.1)
    expected = waveform.compute_womersley_profile(phases, radii, alpha)
    parabola = waveform.compute_womersley_profile(phases, radii, 0.01)
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)
    assert np.linalg.norm(actual - parabola) > 0.06 * np.linalg.norm(expected)


def test_periodic_solver_matches_womersley_flow_across_boundaries(request):
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    radius = 6.0
    period = 1000
    alpha = 3.5
    centres = np.outer(np.arange(0, 18, 0.1), [1, 0, 0]) + np.array([0, 1.3, 16.6])
    depth = rasterise_spheres(np.c_[centres, np.full(len(centres), radius)], 18)
    solver = PeriodicSolver(depth, 2 * np.pi * (radius / alpha) ** 2 / period)
    targets = 0.01 * (0.5 + np.sin(2 * np.pi * np.arange(1, period + 1) / period))
    solver.advance(targets)
    frames = np.stack([solver.advance(interval) for interval in np.split(targets, 10)])

    mean_speeds = frames[:, 0].sum(1) / (18 * np.pi * radius**2)
    spectrum = np.fft.rfft(mean_speeds, norm="forward")
    waveform = InflowWaveform(spectrum[:2] * [1, 2])
    assert np.abs(waveform.harmonics) == pytest.approx([0.005, 0.01], rel=0.1)
    radii = 1 - depth[depth > 0] / radius
    phases = np.arange(10) / 10
    expected = waveform.compute_womersley_profile(phases, radii, alpha)
    parabola = waveform.compute_womersley_profile(phases, radii, 0.01)
    assert np.linalg.norm(frames[:, 0] - expected) < 0.03 * np.linalg.norm(expected)
    assert np.linalg.norm(frames[:, 0] - parabola) > 0.06 * np.linalg.norm(expected)


def test_voxelised_network_is_periodic():
    rng = np.random.default_rng(3)
    depth = sample_network(32, 4.0, rng)
    velocity = np.broadcast_to(depth[depth > 0], (1, 3, np.count_nonzero(depth > 0)))
    flow = LatticeFlow(depth, velocity.copy(), 4.0, is_periodic=True)
    (voxelised,), lumen = voxelise_flow(
        flow, [0], SamplingGrid(np.eye(3), np.ones(3), max_size=64), rng
    )
    assert lumen.mean() == pytest.approx((depth > 0).mean(), rel=0.05)
    assert (lumen.amax((1, 2)) > 0.5).all()  # a trunk crosses every plane along x
    torch.testing.assert_close(voxelised[:, :32], voxelised[:, 32:], rtol=0, atol=1e-3)


def test_rotated_anisotropic_grid_preserves_flow_direction_and_volume():
    rng = np.random.default_rng(1)
    flow = sample_analytic_flow(create_straight_vessel(1, 12), rng, radius=5)
    grid = SamplingGrid(Rotation.random(rng=rng).as_matrix(), np.array([1, 1.3, 2]), max_size=200)
    (velocity,), lumen = voxelise_flow(flow, [1], grid, rng)
    principal_axes = np.linalg.eigh(
        np.cov((np.argwhere(lumen.numpy() > 0.5) * grid.voxel_cells).T)
    )[1]
    assert abs(normalise_vectors(velocity.sum((1, 2, 3)).numpy()) @ principal_axes[:, -1]) > 0.995
    volume = lumen.sum().item() * grid.voxel_cells.prod()
    assert volume == pytest.approx(np.count_nonzero(flow.depth > 0), rel=0.05)


def test_tube_flow_rate_matches_waveform():
    velocity, lumen = WomersleyTube(16, np.full(3, 7.3), np.eye(3)[2], 4.0).compute_flow(
        InflowWaveform(np.array([2, 0j])), 0, 1
    )
    area = torch.pi * 4.0**2
    assert [lumen[..., 5].sum(), velocity[2, ..., 5].sum()] == pytest.approx([area, 2 * area], 0.02)


def test_cohort_command_writes_training_flows_and_skips_existing_ones(tmp_path):
    command = ["flow-cohort", "-o", str(tmp_path), "--solved=0", "--validation=0", "--test=0"]
    assert main([*command, "--analytic=1"]) == 0
    first_pair = find_pairs(tmp_path / "train")[0]
    mtime_ns = first_pair.reference_path.stat().st_mtime_ns
    assert main([*command, "--analytic=2"]) == 0
    pairs = find_pairs(tmp_path / "train")
    assert (
        len({pair.subject for pair in pairs}) == 2
        and first_pair.reference_path.stat().st_mtime_ns == mtime_ns
    )
    assert all(0.01 < load_reference(pair).values[..., :3].abs().max() < 1.5 for pair in pairs)


def test_sampled_artery_trees_have_one_inlet_and_an_outlet(public_data):
    graphs = read_artery_graphs(public_data / "vascular/artery_graphs/graphs.json.gz")
    assert len(graphs) == 729
    for seed in range(20):
        branches = sample_artery_tree(graphs, np.random.default_rng(seed)).branches
        assert sum(branch.open_start for branch in branches) == 1 and any(
            branch.open_end for branch in branches
        )
