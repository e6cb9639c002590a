"""The order of CFD time steps, and the layouts in which solvers write them."""

import json
from pathlib import Path

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relumen import RelumenError
from relumen.io.cfd import open_cfd
from relumen.io.cfd.step_order import sort_step_files

CUBE = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))], float)
DIRECTION = np.array([1.0, -2, 3])


def assert_sorted(stems):
    paths = [Path(f"{stem}.vtu") for stem in stems]
    assert sort_step_files(sorted(paths)) == paths
    assert sort_step_files(paths[::-1]) == paths


@pytest.mark.parametrize(
    "stems",
    [
        "run1.1 run1.2 run1.10",
        "t_0_9 t_0_95 t_1 t_1_05 t_1_1",
        "t0p05 t0p1 t0p15",
        "t_0.1 t_0.15 t_0.4",
        "t_5e-05 t_0.0001 t_0.00015",
        "t_9.5e-01 t_1.0e+00",
        "cycle1_step9 cycle1_step10 cycle2_step1",
        "result_100_0 result_200_0 result_1000_0",
        "all_results.vtu_00900 all_results.vtu_01000",
    ],
)
def test_step_names_are_sorted_by_time(stems):
    assert_sorted(stems.split())


@given(
    template=st.sampled_from(["f_{}", "f_{:05d}", "run2.{}", "case_3_{}", "v1.5_step{}"]),
    start=st.integers(0, 120),
    increment=st.sampled_from([1, 2, 5, 25, 100]),
    count=st.integers(3, 30),
)
def test_step_counters_are_sorted(template, start, increment, count):
    assert_sorted([template.format(start + increment * index) for index in range(count)])


@given(
    number_format=st.sampled_from(["g", ".4f", ".4e"]),
    separator=st.sampled_from("._p"),
    start=st.integers(0, 120),
    increment=st.sampled_from([0.001, 0.025, 0.05, 0.1, 0.25]),
    count=st.integers(4, 30),
)
def test_decimal_times_are_sorted(number_format, separator, start, increment, count):
    times = increment * np.arange(start, start + count)
    assert_sorted([f"t_{time:{number_format}}".replace(".", separator) for time in times])


@pytest.mark.parametrize("stems", ["a_1_5 a_1_25", "systole diastole", "a_1 a_2 b_1 b_2", "a1 a01"])
def test_ambiguous_order_is_rejected(stems):
    with pytest.raises(RelumenError, match=r"order of the time steps .* is ambiguous"):
        sort_step_files([Path(f"{stem}.vtu") for stem in stems.split()])


def test_unnumbered_mesh_file_is_skipped():
    paths = [Path("result_1.vtu"), Path("result_2.vtu")]
    assert sort_step_files([Path("average_result.vtu"), *paths]) == paths


def write_cube(path, arrays, x_offset=0):
    """Write a unit cube with constant point arrays."""
    path.parent.mkdir(exist_ok=True)
    point_data = {name: np.array([value] * 8) for name, value in arrays.items()}
    points = np.add(CUBE, [x_offset, 0, 0])
    meshio.Mesh(points, [("hexahedron", [range(8)])], point_data).write(path)


def assert_speeds(source, speeds, field=None, cube_count=1):
    with open_cfd(source, field) as steps:
        means = [
            read().compute_voxel_means(np.full(3, 0.5), np.ones(3), (cube_count, 1, 1))
            for read in steps
        ]
    expected = [[[*speed * DIRECTION, 1]] * cube_count for speed in speeds]
    np.testing.assert_allclose([mean[..., 0, 0].T for mean in means], expected, rtol=1e-5)


def test_numbered_arrays_are_time_steps(tmp_path):
    arrays = {f"velocity_{step:05d}": step * DIRECTION for step in (100000, 200, 100)}
    write_cube(tmp_path / "all_results.vtu", arrays | {"vWSS_00100": DIRECTION})
    assert_speeds(tmp_path, [100, 200, 100000])
    assert_speeds(tmp_path / "all_results.vtu", [200], "velocity_00200")
    assert_speeds(tmp_path / "all_results.vtu", [100, 200, 100000], "velocity")


@pytest.mark.parametrize(
    ("names", "field"),
    [
        ("x-velocity,y-velocity,z-velocity", None),
        ("Velocity_0,Velocity_1,Velocity_2", None),
        ("Ux,Uy,Uz", None),
        ("u,v,w", None),
        ("flow:0,flow:1,flow:2", "flow"),
        ("c,a,b", "c,a,b"),
    ],
)
def test_scalar_components_are_combined(tmp_path, names, field):
    arrays = dict(zip(names.split(","), DIRECTION, strict=True))
    write_cube(tmp_path / "result.vtu", dict(reversed(arrays.items())) | {"pressure": 7.0})
    assert_speeds(tmp_path, [1], field)


def test_blocks_are_merged_and_a_missing_one_is_rejected(tmp_path):
    collection = ""
    for step in (2, 10):
        blocks = f'<Block name="boundary"><DataSet file="case_{step}/wall.vtp"/></Block>'
        for block_index in range(2):
            name = f"case_{step}/region{block_index}.vtu"
            write_cube(tmp_path / name, {"U": step * DIRECTION}, block_index)
            blocks += f'<DataSet file="{name}"/>'
            collection += f'<DataSet timestep="{step}" part="{block_index}" file="{name}"/>'
        (tmp_path / f"case_{step}.vtm").write_text(
            f"<VTKFile><vtkMultiBlockDataSet>{blocks}</vtkMultiBlockDataSet></VTKFile>"
        )
    (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{collection}</Collection></VTKFile>")
    files = [{"name": f"case_{step}.vtm", "time": step / 10} for step in (10, 2)]
    (tmp_path / "a.vtm.series").write_text(json.dumps({"files": files}))
    for source in (tmp_path, tmp_path / "a.pvd", tmp_path / "a.vtm.series"):
        assert_speeds(source, [2, 10], cube_count=2)
    (tmp_path / "case_10/region1.vtu").unlink()
    with pytest.raises(RelumenError, match=r"region1\.vtu: no such file"):
        assert_speeds(tmp_path, [2, 10], cube_count=2)


def test_xdmf_steps_are_sorted_by_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # meshio writes the HDF5 file into the working directory
    with meshio.xdmf.TimeSeriesWriter("a.xdmf") as writer:
        writer.write_points_cells(CUBE, [("hexahedron", np.arange(8)[None])])
        for time in (2, 1):
            writer.write_data(time, point_data={"U": np.tile(time * DIRECTION, (8, 1))})
    assert_speeds(tmp_path / "a.xdmf", [1, 2])
