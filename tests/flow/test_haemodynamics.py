"""Flow rates and wall shear against Poiseuille's and Womersley's solutions."""

import csv
import io

import h5py
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from nibabel import affines
from scipy.spatial.transform import Rotation
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOHDF import vtkHDFReader

from relumen import RelumenError
from relumen.cli import main
from relumen.data.frame_timing import FrameTiming
from relumen.flow.haemodynamics.analyser import HaemodynamicsAnalyser
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.plots import trace_streamlines
from relumen.flow.simulation import PaperAcquisitionSimulator
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.flow.simulation.womersley_tube import WomersleyTube
from relumen.io.flow.planes import Plane, read_planes

VISCOSITY_PA_S = 0.004
RADIUS_MM = 4.0
AXIS = np.array([2, 1, 2]) / 3
SHEAR_PER_SPEED = 4000 * VISCOSITY_PA_S / RADIUS_MM


def create_affine(spacing, rotation=(0, 0, 0)):
    matrix = Rotation.from_rotvec(rotation).as_matrix() * spacing
    return affines.from_matvec(matrix, -matrix @ np.full(3, 23.5))


def measure_poiseuille_flow(affine, speeds, centres=((0, 0, 0),), **options):
    """Measure tubes along `AXIS`, with one frame for each of the mean `speeds`."""
    points = affines.apply_affine(affine, np.moveaxis(np.indices((48,) * 3), 0, -1))
    radii = np.min([np.linalg.norm(np.cross(points - c, AXIS), axis=-1) for c in centres], 0)
    along_array = AXIS @ affine[:3, :3] / affines.voxel_sizes(affine)
    field = np.float32(np.multiply.outer(along_array, 2 * (1 - (radii / RADIUS_MM) ** 2).clip(0)))
    cycle = CardiacCycleBuffer(io.BytesIO(), radii.shape)
    for speed in speeds:
        cycle.add(np.float32(speed) * field, radii < RADIUS_MM)
    analyser = HaemodynamicsAnalyser(VISCOSITY_PA_S, options.pop("planes", ()))
    return analyser("a", cycle, MetaTensor(field, affine=torch.from_numpy(affine)), **options)


@pytest.mark.parametrize(
    "affine",
    [
        create_affine([0.5] * 3),
        create_affine([0.4, 0.5, 0.7]),
        create_affine([-0.5, 0.6, 0.4], (0.3, -0.9, 0.4)),
    ],
    ids=["isotropic", "anisotropic", "mirrored and oblique"],
)
def test_poiseuille_flow_rate_and_shear_match_on_any_grid(affine):
    planes = [
        Plane("square", (0, 0, 0)),
        Plane("slanted", (1, 0, 0), (0, 0, 5)),
        Plane("against", (0, 0, 0), tuple(-AXIS)),
        Plane("elsewhere", (99, 0, 0), case="b"),
    ]
    results = measure_poiseuille_flow(affine, [0.3], planes=planes)
    flow = 0.3 * np.pi * RADIUS_MM**2
    np.testing.assert_allclose(results.flows_ml_s[0], [flow, flow, -flow], rtol=0.01)
    np.testing.assert_allclose(results.peaks_m_s[0], [0.6, 0.6 * AXIS[2], -0.6], rtol=0.01)
    assert results.sections[0].area_mm2 == pytest.approx(np.pi * RADIUS_MM**2, rel=0.03)
    is_central = np.abs(results.wall.points_mm @ AXIS) < 4
    assert np.abs(results.mean_shear_pa[is_central] / (0.3 * SHEAR_PER_SPEED) - 1).mean() < 0.1
    assert results.summarise()["mean_wall_shear_pa"] == pytest.approx(
        0.3 * SHEAR_PER_SPEED, rel=0.1
    )
    outward = results.wall.points_mm - np.outer(results.wall.points_mm @ AXIS, AXIS)
    assert ((results.wall.normals * outward).sum(1)[is_central] < -0.9 * RADIUS_MM).all()


def test_plane_measures_only_nearest_vessel_and_requires_one():
    neighbour_centre = 9.5 * np.array([1, 0, -1]) / 2**0.5
    results = measure_poiseuille_flow(
        create_affine([0.7] * 3), [1], [(0, 0, 0), neighbour_centre], planes=[Plane("a", (0, 0, 0))]
    )
    assert results.flows_ml_s[0, 0] == pytest.approx(np.pi * RADIUS_MM**2, rel=0.01)
    with pytest.raises(RelumenError, match="far: no lumen"):
        measure_poiseuille_flow(create_affine([0.5] * 3), [1], planes=[Plane("far", (11, 0, -11))])


@pytest.mark.parametrize(("speeds", "osi"), [([1, 0.2], 0), ([3, -1], 0.25), ([1, -1], 0.5)])
def test_oscillatory_index_matches_definition(speeds, osi):
    results = measure_poiseuille_flow(create_affine([0.5] * 3), speeds)
    assert results.summarise()["mean_osi"] == pytest.approx(osi, abs=1e-4)


def test_vtk_reads_the_wall_with_its_shear_along_the_flow(tmp_path):
    path = tmp_path / "a.vtkhdf"
    affine = create_affine([-0.5, 0.5, 0.5], (1, 0, 0))
    results = measure_poiseuille_flow(
        affine, [0.1, -0.4], timing=FrameTiming.from_frame_duration(2, 0.05), surface_file=path
    )
    reader = vtkHDFReader()
    reader.SetFileName(str(path))
    reader.UpdateTimeStep(0.05)
    wall = reader.GetOutput()
    shear, osi = (vtk_to_numpy(wall.GetPointData().GetArray(n)) for n in ("wall_shear_pa", "osi"))
    np.testing.assert_allclose(np.median(shear, 0), -0.4 * SHEAR_PER_SPEED * AXIS, rtol=0.1)
    np.testing.assert_allclose(osi, 0.2, atol=1e-4)
    corners = vtk_to_numpy(wall.GetPolys().GetConnectivityArray()).reshape(-1, 3).T
    a, b, c = vtk_to_numpy(wall.GetPoints().GetData())[corners]
    assert len(a) == len(results.wall.faces)
    assert ((np.cross(b - a, c - a) * (a - np.outer(a @ AXIS, AXIS))).sum(1) > 0).mean() > 0.99


def test_streamlines_of_a_rotation_are_circles():
    x, y, _ = np.indices((41, 21, 3)) * np.reshape([1, 2, 1], (3, 1, 1, 1)) - 20.0
    spacing = np.array([1.0, 2, 1])
    seeds = np.array([[30.0, 10, 1]])
    positions, speeds = trace_streamlines(np.stack([-y, x, 0 * x]), seeds, spacing)
    complex_positions = (positions[:, 0] * spacing - 20)[:, :2] @ [1, 1j]
    np.testing.assert_allclose([np.abs(complex_positions), speeds[:, 0]], 10, rtol=0.01)
    np.testing.assert_allclose(np.diff(np.unwrap(np.angle(complex_positions))), 0.1, rtol=0.02)


def test_noisy_womersley_scan_recovers_flow_curve(tmp_path):
    rng = np.random.default_rng(5)
    phases = np.array([0.16, 0.3, 0.7])
    tube = WomersleyTube(48, np.full(3, 24.0), AXIS, 8)
    pulse = InflowWaveform(0.45 * InflowWaveform.sample(rng, 0.4).harmonics)
    scans = [
        PaperAcquisitionSimulator(((10, 12),))(*tube.compute_flow(pulse, phase, 5.8), rng).velocity
        for phase in phases
    ]
    with h5py.File(tmp_path / "tube.h5", "w") as file:
        file.update(zip("uvw", np.stack(scans, 1), strict=True), dx=1.0, dt=0.2)
    planes = tmp_path / "planes.csv"
    planes.write_text("plane,x_mm,y_mm,z_mm\n=ICA <b>,12,12,12\n")
    assert main(["flow", str(tmp_path), "-o", str(tmp_path / "out"), "--planes", str(planes)]) == 0
    with (tmp_path / "out/tube/tube_flow.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(r["plane"], r["time_s"]) for r in rows] == [
        ("'=ICA <b>", t) for t in ("0", "0.2", "0.4")
    ]
    flows = [float(row["flow_ml_s"]) for row in rows]
    np.testing.assert_allclose(flows, 16 * np.pi * pulse(phases), rtol=0.04)
    assert "=ICA &lt;b&gt;" in (tmp_path / "out/tube/tube_report.html").read_text()
    assert read_planes(tmp_path / "out/tube/tube_planes.csv")[0].normal == pytest.approx(
        AXIS, abs=0.03
    )


def test_scan_without_flow_has_empty_measurements(tmp_path):
    with h5py.File(tmp_path / "still.h5", "w") as file:
        file.update(dict.fromkeys("uvw", np.zeros((2, 8, 8, 8))), dx=1.0)
    assert main(["flow", str(tmp_path), "-o", str(tmp_path / "out")]) == 0
    assert not (tmp_path / "out/still/still_flow.csv").read_text().strip()


def test_planes_are_read_from_spreadsheet_csv_dialect(tmp_path):
    text = "\ufeffPlane;X mm;Y mm;Z mm;Case\r\n\r\nICA;1,5;\u22122;3;a\r\n"
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_planes(tmp_path / "a.csv") == [Plane("ICA", (1.5, -2, 3), None, "a")]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("a,1,2,x", "z_mm is 'x'"),
        ("a,1,2,3,0,0,0", "normal is zero"),
        ("a,1,2,3,1", "normal_y"),
        ("a,1,2,3\na,4,5,6", "another plane"),
    ],
)
def test_invalid_plane_error_names_plane(tmp_path, rows, reason):
    (tmp_path / "a.csv").write_text(f"plane,x_mm,y_mm,z_mm,normal_x,normal_y,normal_z\n{rows}")
    with pytest.raises(RelumenError, match=f"a.csv, a: .*{reason}"):
        read_planes(tmp_path / "a.csv")


def test_viscosity_in_centipoise_is_rejected():
    with pytest.raises(RelumenError, match="viscosity_pa_s"):
        HaemodynamicsAnalyser(3.5)
