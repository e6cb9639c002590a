"""Vessels, junctions, flow indices, pressure and pulse waves, against exact solutions."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from nibabel import affines
from scipy.spatial.transform import Rotation
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOHDF import vtkHDFReader

from relumen import RelumenError
from relumen.data.frame_timing import FrameTiming
from relumen.flow.haemodynamics.analyser import HaemodynamicsAnalyser
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.waveforms import compute_flow_metrics
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.io.flow.planes import Plane, read_planes

VISCOSITY_PA_S = 0.0035
DENSITY_KG_M3 = 1060
PA_PER_MMHG = 133.322
Z_AXIS = np.array([0, 0, 1.0])
PULSE = InflowWaveform(0.3 * InflowWaveform.sample(np.random.default_rng(0), 0.3).harmonics)


class Grid:
    """Voxels around the origin. Fields on it are (x, y, z, 3) in RAS."""

    def __init__(self, shape, spacing_mm=(0.5, 0.5, 0.5), rotation=(0, 0, 0)):
        rotation_matrix = Rotation.from_rotvec(rotation).as_matrix()
        matrix = rotation_matrix * spacing_mm
        self.affine = affines.from_matvec(matrix, -matrix @ (np.array(shape) - 1) / 2)
        self.axes = rotation_matrix * np.sign(spacing_mm)
        self.points = affines.apply_affine(self.affine, np.moveaxis(np.indices(shape), 0, -1))
        self.radii = np.linalg.norm(self.points[..., :2], axis=-1)

    def create_tube(self, start, stop, radius_mm, flow_ml_s):
        """Return Poiseuille flow from `start` to `stop`, with rounded ends."""
        axis = np.subtract(stop, start)
        fractions = ((self.points - start) @ axis / (axis @ axis)).clip(0, 1)
        distances = np.linalg.norm(self.points - start - fractions[..., None] * axis, axis=-1)
        speeds = 2 * flow_ml_s / (np.pi * radius_mm**2) * (1 - (distances / radius_mm) ** 2).clip(0)
        return speeds[..., None] * axis / np.linalg.norm(axis)

    def measure(self, fields, timing=None, planes=(), labels=None, lumen=None):
        frames = [np.moveaxis(field @ self.axes, -1, 0).astype("f4", "C") for field in fields]
        peak = max(frames, key=lambda frame: np.abs(frame).sum())
        cycle = CardiacCycleBuffer(io.BytesIO(), peak.shape[1:])
        for frame in frames:
            cycle.add(frame, peak.any(0) if lumen is None else lumen)
        peak = MetaTensor(peak, affine=torch.from_numpy(self.affine))
        return HaemodynamicsAnalyser(VISCOSITY_PA_S, planes)(
            "a", cycle, peak, timing, labels=labels
        )


def join_tubes(tubes):
    """Return the fastest tube's velocity at each voxel."""
    fastest = np.linalg.norm(tubes, axis=-1).argmax(0)
    return np.take_along_axis(np.array(tubes), fastest[None, ..., None], 0)[0]


def create_bifurcation(grid, flows_ml_s=(5, 3, 2)):
    return [
        grid.create_tube((0, 0, -30), (0, 0, 0), 2.5, flows_ml_s[0]),
        grid.create_tube((0, 0, 0), (9, 0, 16), 2, flows_ml_s[1]),
        grid.create_tube((0, 0, 0), (-12, 0, 12), 1.5, flows_ml_s[2]),
    ]


def get_column(results, name):
    return [row[name] for row in results.vessel_metrics]


@pytest.fixture(scope="module")
def grid():
    return Grid((60, 22, 64), (-0.5, 0.45, 0.6), (0.05, 0.2, -0.1))


def test_bifurcation_is_numbered_downstream_and_conserves_flow(grid):
    results = grid.measure([join_tubes(create_bifurcation(grid))])
    assert get_column(results, "vessel") == ["Vessel 1", "Vessel 2", "Vessel 3"]
    assert get_column(results, "upstream") == ["", "Vessel 1", "Vessel 1"]
    assert get_column(results, "mean_flow_ml_s") == pytest.approx([5, 3, 2], rel=0.02)
    radii = np.array([2.5, 2, 1.5])
    assert get_column(results, "diameter_mm") == pytest.approx(2 * radii, rel=0.03)
    speeds = np.array([5, 3, 2]) / (np.pi * radii**2)
    assert get_column(results, "peak_velocity_m_s") == pytest.approx(2 * speeds, rel=0.02)
    shears = 4000 * VISCOSITY_PA_S * speeds / radii
    assert get_column(results, "mean_wall_shear_pa") == pytest.approx(shears, rel=0.15)
    assert [abs(row["imbalance"]) < 0.02 for row in results.junction_metrics] == [True]
    assert results.run_checks() == []


def test_junction_imbalance_needs_review(grid):
    results = grid.measure([join_tubes(create_bifurcation(grid, (5, 1, 2)))])
    assert results.junction_metrics[0]["imbalance"] == pytest.approx(0.4, abs=0.02)
    assert [warning.check for warning in results.run_checks()] == ["flow_not_conserved"]


def test_loop_has_a_bifurcation_and_a_confluence():
    grid = Grid((44, 12, 100))
    tubes = [grid.create_tube((0, 0, z), (0, 0, z + 20), 1.8, 3) for z in (-32, 12)]
    for x, flow in ((8, 2), (-8, 1)):
        tubes.append(grid.create_tube((0, 0, -12), (x, 0, 0), 1.4, flow))
        tubes.append(grid.create_tube((x, 0, 0), (0, 0, 12), 1.4, flow))
    results = grid.measure([join_tubes(tubes)])
    assert sorted(get_column(results, "mean_flow_ml_s")) == pytest.approx([1, 2, 3, 3], rel=0.05)
    degrees = [(len(item.inlets), len(item.outlets)) for item in results.network.junctions]
    assert sorted(degrees) == [(1, 2), (2, 1)]


def test_labels_name_and_divide_vessels(grid):
    tubes = create_bifurcation(grid)
    labels = np.array([4, 7, 7])[np.linalg.norm(tubes, axis=-1).argmax(0)]
    labels[grid.points[..., 2] < -11] = 2
    results = grid.measure([join_tubes(tubes)], labels=labels)
    assert get_column(results, "vessel") == ["Label 2", "Label 4", "Label 7.1", "Label 7.2"]
    binary = grid.measure([join_tubes(tubes)], labels=255 * (labels > 0))
    assert get_column(binary, "vessel") == ["Vessel 1", "Vessel 2", "Vessel 3"]


@pytest.mark.parametrize("neighbour_flow_ml_s", [-7, 7, -1])
def test_touching_vessels_are_measured_separately(neighbour_flow_ml_s):
    grid = Grid((40, 28, 40), rotation=(0.1, 0.1, 0.5))
    artery = grid.create_tube((-3, 0, -30), (-3, 0, 30), 2.5, 8)
    neighbour = grid.create_tube((3.2, 0, -30), (3.2, 0, 30), 4, neighbour_flow_ml_s)
    results = grid.measure([artery + neighbour], planes=[Plane("artery", (-3, 0, 0))])
    assert results.flows_ml_s[0, 0] == pytest.approx(8, rel=0.02)
    assert results.sections[0].area_mm2 == pytest.approx(np.pi * 2.5**2, rel=0.1)
    expected = [8, abs(neighbour_flow_ml_s)]
    assert get_column(results, "mean_flow_ml_s") == pytest.approx(expected, rel=0.05)


def test_vein_that_surrounds_an_artery_needs_review_or_labels():
    grid = Grid((28, 28, 24))
    artery = grid.create_tube((0, 0, -30), (0, 0, 30), 2.5, 8)
    is_vein = (grid.radii >= 2.5) & (grid.radii < 5)
    field = artery - 0.1 * is_vein[..., None] * Z_AXIS
    planes = [Plane("artery", (0, 0, 0), (0, 0, 1))]
    warnings = grid.measure([field], planes=planes).run_checks()
    assert [warning.check for warning in warnings] == ["flow_plane_bidirectional"]
    results = grid.measure([field], planes=planes, labels=1 + is_vein)
    assert results.flows_ml_s[0, 0] == pytest.approx(8, rel=0.02)
    assert results.run_checks() == []


def test_small_isolated_lumen_is_not_a_vessel():
    grid = Grid((16, 16, 24))
    assert grid.measure([grid.create_tube((0, 0, -3), (0, 0, 3), 0.6, 1)]).vessel_metrics == []


def test_recirculation_does_not_split_vessel():
    grid = Grid((24, 24, 32))
    tube = grid.create_tube((0, 0, -30), (0, 0, 30), 4, 5)
    results = grid.measure([tube * (1 + 0.7 * grid.points[..., :1])])
    assert get_column(results, "mean_flow_ml_s") == pytest.approx([5], rel=0.01)
    assert get_column(results, "diameter_mm") == pytest.approx([8], rel=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_flow_metrics_follow_their_definitions(sign):
    timing = FrameTiming.from_times([0, 0.1, 0.2, 0.5], 0.8)  # weights of 0.2, 0.1, 0.2, 0.3 s
    assert compute_flow_metrics(sign * np.array([1, 10, -1, 2.0]), timing) == pytest.approx(
        {
            "mean_flow_ml_s": sign * 2,
            "stroke_volume_ml": 1.8,
            "net_volume_ml": sign * 1.6,
            "regurgitant_fraction": 1 / 9,
            "pulsatility_index": 5.5,
            "resistive_index": 1.1,
        }
    )


def test_undefined_flow_metrics_are_omitted():
    one_frame = compute_flow_metrics(np.ones(1), FrameTiming.from_frame_duration(1, 0.05))
    assert list(one_frame) == ["mean_flow_ml_s"]
    zero_mean = compute_flow_metrics(np.array([1.0, -1]), FrameTiming.from_frame_duration(2))
    assert list(zero_mean) == ["mean_flow_ml_s", "regurgitant_fraction", "resistive_index"]


@pytest.fixture(scope="module")
def womersley_results():
    """Return the results for uneven frames of a 3 mm radius, and the exact gradient in Pa/m."""
    grid = Grid((26, 26, 36), (0.5, 0.4, 0.6), (0.1, -0.1, 0.3))
    phases = np.r_[np.arange(16) / 32, 0.5 + np.arange(8) / 16]
    alpha = 0.003 * np.sqrt(2 * np.pi * DENSITY_KG_M3 / VISCOSITY_PA_S)
    radii = np.linspace(0, 1, 200)
    fields = [
        np.interp(grid.radii / 3, radii, profile, right=0)[..., None] * Z_AXIS
        for profile in PULSE.compute_womersley_profile(phases, radii, alpha)
    ]
    acceleration = (PULSE(phases + 1e-5) - PULSE(phases - 1e-5)) / 2e-5
    friction = 2 * VISCOSITY_PA_S * PULSE.compute_wall_slope(phases, alpha) / 0.003**2
    results = grid.measure(fields, FrameTiming.from_times(phases, 1))
    return results, DENSITY_KG_M3 * acceleration + friction


def test_womersley_pressure_drop_is_exact_in_each_frame(womersley_results):
    results, gradients_pa_m = womersley_results
    (row,) = results.vessel_metrics
    expected = gradients_pa_m * row["length_mm"] / 1000 / PA_PER_MMHG
    actual = -results.curves[0].pressure.frames_mmhg[:, -1]
    np.testing.assert_allclose(actual, expected, atol=0.06 * expected.max())
    assert row["peak_pressure_drop_mmhg"] == pytest.approx(expected.max(), rel=0.06)
    expected_mean = results.timing.weights @ expected
    assert row["mean_pressure_drop_mmhg"] == pytest.approx(expected_mean, rel=0.08)
    assert row["stroke_volume_ml"] == pytest.approx(9 * np.pi * PULSE.harmonics[0].real, rel=0.02)


def test_pressure_in_a_nozzle_follows_bernoulli():
    """Stagnation flow solves the Navier-Stokes equations, and its stream tubes are nozzles."""
    grid = Grid((28, 28, 48), rotation=(0.1, 0, 0))
    x, y, z = np.moveaxis(grid.points, -1, 0)
    field = 0.04 * np.stack([-x / 2, -y / 2, z + 20], -1)
    lumen = grid.radii**2 * (z + 20) < 180
    (curves,) = grid.measure([field * lumen[..., None]], lumen=lumen).curves
    dynamic = DENSITY_KG_M3 / 2 * (0.04 * (curves.points_mm[:, 2] + 20)) ** 2 / PA_PER_MMHG
    expected = dynamic[0] - dynamic
    np.testing.assert_allclose(curves.pressure.mean_mmhg, expected, atol=0.06 * -expected[-1])


@pytest.mark.parametrize(
    ("speed_m_s", "frame_count", "is_timed", "reason"),
    [
        (5, 20, True, None),
        (50, 20, True, "frames 40 ms apart resolve no less than 13 ms"),
        (5, 6, True, "needs 10 frames"),
        (5, 20, False, "give frame_duration_s"),
    ],
)
def test_pulse_wave_velocity_or_the_reason_is_given(speed_m_s, frame_count, is_timed, reason):
    grid = Grid((8, 8, 90), (2, 2, 2))
    tube = grid.create_tube((0, 0, -200), (0, 0, 200), 6, 100)
    delays = grid.points[:1, :1, :, 2:] / 1000 / speed_m_s / 0.8
    fields = [tube * PULSE(frame / frame_count - delays) for frame in range(frame_count)]
    timing = FrameTiming.from_frame_duration(frame_count, 0.8 / frame_count if is_timed else None)
    (row,) = grid.measure(fields, timing).vessel_metrics
    if reason:
        assert "pulse_wave_velocity_m_s" not in row and reason in row["pulse_wave_note"]
    else:
        assert row["pulse_wave_velocity_m_s"] == pytest.approx(speed_m_s, rel=0.05)


def test_pulse_wave_is_fitted_across_junction():
    grid = Grid((30, 8, 70), (2, 2, 2))
    tubes = [
        grid.create_tube((0, 0, -200), (0, 0, 0), 6, 100),
        grid.create_tube((0, 0, 0), (0, 0, 200), 6, 80),
        grid.create_tube((0, 0, 0), (200, 0, 0), 3.5, 20),
    ]
    field = join_tubes(tubes)
    delays = grid.points[:1, :1, :, 2:] / 1000 / 4 / 0.8
    fields = [field * PULSE(frame / 20 - delays) for frame in range(20)]
    rows = grid.measure(fields, FrameTiming.from_frame_duration(20, 0.04)).vessel_metrics
    velocities = [row.get("pulse_wave_velocity_m_s") for row in rows]
    assert velocities == [pytest.approx(4, rel=0.08), pytest.approx(4, rel=0.08), None]


def test_frames_that_miss_much_of_the_cycle_need_review():
    grid = Grid((16, 16, 16))
    tube = grid.create_tube((0, 0, -30), (0, 0, 30), 2.5, 5)
    results = grid.measure([tube] * 3, FrameTiming.from_times([0, 0.2, 0.4], 1.0))
    assert [warning.check for warning in results.run_checks()] == ["flow_cycle_incomplete"]


def test_tables_and_paraview_file_contain_measurements(tmp_path, womersley_results, caplog):
    results = womersley_results[0]
    results.write(tmp_path / "a", with_paraview=True)
    (expected,) = json.loads(json.dumps(results.summarise(), allow_nan=False))["vessels"]
    with (tmp_path / "a_vessels.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["pulsatility_index"]) == pytest.approx(expected["pulsatility_index"], 1e-5)
    with (tmp_path / "a_vessel_curves.csv").open() as file:
        frame = list(csv.DictReader(file))[4]
    reader = vtkHDFReader()
    reader.SetFileName(str(tmp_path / "a_vessels.vtkhdf"))
    reader.UpdateTimeStep(float(frame["time_s"]))
    lines = reader.GetOutput()
    assert lines.GetNumberOfLines() == lines.GetNumberOfPoints() - 1
    for name, value in {
        "pressure_mmhg": -float(frame["pressure_drop_mmhg"]),
        "flow_ml_s": float(frame["flow_ml_s"]),
        "diameter_mm": expected["diameter_mm"],
        "vessel": 1,
    }.items():
        assert vtk_to_numpy(lines.GetPointData().GetArray(name))[-1] == pytest.approx(value, 1e-4)
    assert [plane.name for plane in read_planes(tmp_path / "a_planes.csv")] == ["Vessel 1"]
    assert "ignored" not in caplog.text


def test_density_in_grams_per_millilitre_is_rejected():
    with pytest.raises(RelumenError, match="density_kg_m3"):
        HaemodynamicsAnalyser(VISCOSITY_PA_S, density_kg_m3=1.06)
