import meshio
import numpy as np
import pytest
from scipy.spatial import Delaunay

from relumen.cli import main
from relumen.flow.data.discovery import find_pairs
from relumen.flow.evaluation.samples import iterate_evaluation_samples
from relumen.io.flow.hdf5 import open_flow_hdf5

CORNER_MM = np.array([30.0, -20, 5])
SIZE_MM = np.array([12.0, 8, 6])
STEPS = (1, 2, 10)
SHEAR = np.array([[0, 0.02, 0], [0, 0, -0.03], [0.01, 0, 0]])
UNIT_OPTIONS = ["--length-unit", "m", "--velocity-unit", "cm/s"]


def compute_velocity_m_s(points_mm, step):
    """Return a linear field, which mesh interpolation and voxel averaging preserve exactly."""
    return (points_mm - CORNER_MM) @ SHEAR.T + 0.02 * step


@pytest.fixture(scope="module")
def cfd_directory(tmp_path_factory):
    """A tetrahedral box mesh, in metres and cm/s, in each time series format."""
    directory = tmp_path_factory.mktemp("cfd")
    rng = np.random.default_rng(0)
    unit_points = np.vstack([np.indices((2, 2, 2)).reshape(3, -1).T, rng.random((60, 3))])
    points_mm = CORNER_MM + SIZE_MM * unit_points
    points = points_mm / 1000
    cells = [("tetra", Delaunay(points_mm).simplices)]
    fields = {
        step: {"Velocity": 100 * compute_velocity_m_s(points_mm, step), "force": points}
        for step in STEPS
    }
    for extension in ("vtu", "vtk"):
        (directory / extension).mkdir()
        for step in STEPS:
            meshio.Mesh(points, cells, fields[step]).write(
                directory / extension / f"flow_{step}.{extension}"
            )
    entries = "".join(
        f'<DataSet timestep="{step}" file="vtu/flow_{step}.vtu"/>' for step in STEPS[::-1]
    )
    (directory / "flow.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)  # meshio writes the HDF5 file to the working directory
        with meshio.xdmf.TimeSeriesWriter("flow.xdmf") as writer:
            writer.write_points_cells(points, cells)
            for step in STEPS:
                writer.write_data(step, point_data=fields[step])
    return directory


@pytest.mark.parametrize("source", ["vtu", "vtk", "flow.pvd", "flow.xdmf"])
def test_pairs_preserve_cfd_position_velocity_and_frame_order(cfd_directory, tmp_path, source):
    spacings = ["--spacing-mm", "0.5", "0.4x0.5x0.7"]
    assert (
        main(
            [
                "flow-pairs",
                str(cfd_directory / source),
                "-o",
                str(tmp_path),
                *spacings,
                *UNIT_OPTIONS,
            ]
        )
        == 0
    )
    pairs = find_pairs(tmp_path)
    assert len(pairs) == 2 and pairs[0].subject == pairs[1].subject
    for pair, spacing in zip(pairs, [(0.4, 0.5, 0.7), (0.5, 0.5, 0.5)], strict=True):
        with open_flow_hdf5(pair.reference_path, with_mask=True) as reference:
            assert reference.spacing_mm == pytest.approx(spacing)
            assert reference.mask[0].sum() * np.prod(spacing) == pytest.approx(
                SIZE_MM.prod(), rel=0.05
            )
            inside = reference.mask[0] == 1
            centres_mm = np.argwhere(inside) * spacing + reference.affine[:3, 3]
            for frame, step in enumerate(STEPS):
                actual = reference.read_velocity(frame)[:, inside].T
                np.testing.assert_allclose(
                    actual, compute_velocity_m_s(centres_mm, step), atol=1e-5
                )
        for sample in iterate_evaluation_samples(pair):
            error = sample.inputs["velocity"] - sample.reference[:, ::2, ::2, ::2]
            assert error[:, inside[::2, ::2, ::2]].abs().median() < 0.1 * sample.venc_m_s


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("vtu", ["--field", "speed"], "flow_1.vtu: give field, the name of the velocity vectors"),
        ("vtu", ["--length-unit", "mm"], "check length_unit"),
        ("vtu", ["--velocity-unit", "m/s"], "check their unit"),
        ("vtu", ["--spacing-mm", "0"], "spacing_mm must be one or three finite numbers"),
        ("missing.xdmf", [], "missing.xdmf: no such file"),
    ],
)
def test_invalid_setting_is_reported_and_writes_no_files(
    cfd_directory, tmp_path, capsys, source, options, message
):
    command = [
        "flow-pairs",
        str(cfd_directory / source),
        "-o",
        str(tmp_path),
        "--spacing-mm",
        "0.5",
    ]
    assert main([*command, *UNIT_OPTIONS, *options]) == 1
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["vtu/flow_1.vtu", "vtk/flow_1.vtk", "flow.xdmf", "flow.pvd"])
@pytest.mark.parametrize("retained_fraction", [0.3, 0.7])
def test_truncated_file_is_rejected(cfd_directory, tmp_path, capsys, name, retained_fraction):
    content = (cfd_directory / name).read_bytes()
    truncated_path = tmp_path / (cfd_directory / name).name
    truncated_path.write_bytes(content[: int(retained_fraction * len(content))])
    assert (
        main(
            [
                "flow-pairs",
                str(truncated_path),
                "-o",
                str(tmp_path),
                "--spacing-mm",
                "1",
                *UNIT_OPTIONS,
            ]
        )
        == 1
    )
    assert f"error: {truncated_path}: " in capsys.readouterr().err
