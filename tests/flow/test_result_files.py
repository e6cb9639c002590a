"""Frame times in each result, and the files that a second run keeps or deletes."""

import csv
import json

import h5py
import nibabel
import numpy as np
import pytest

from relumen import RelumenError
from relumen.bundle.loader import build_component
from relumen.flow.inference import runner
from relumen.io.flow.hdf5 import open_flow_hdf5
from relumen.io.flow.nifti import open_flow_nifti, open_flow_nifti_writer


@pytest.fixture
def run_case(tmp_path, monkeypatch):
    """Return a function that runs `tmp_path/in` without a report, and returns the record."""
    monkeypatch.setattr(runner, "render_flow_report", lambda *_: "")

    def run(**settings):
        paths = {"dataset_dir": tmp_path / "in", "output_dir": tmp_path}
        build_component("4dflow_wgan", "evaluator", **paths, **settings).run()
        return json.loads((tmp_path / "a/a.json").read_text())

    (tmp_path / "in").mkdir()
    return run


def create_tube(peaks_m_s):
    """Return Poiseuille flow along z with a radius of 4 mm, as (3, frames, x, y, z)."""
    x, y, _ = np.indices((14, 14, 10))
    velocity = np.random.default_rng(0).normal(0, 0.01, (3, len(peaks_m_s), *x.shape))
    velocity[2] += np.multiply.outer(peaks_m_s, (1 - ((x - 7) ** 2 + (y - 7) ** 2) / 16).clip(0))
    return velocity.astype(np.float32)


def write_tube(path, peaks_m_s=(1.0,), **datasets):
    with h5py.File(path, "w") as file:
        file.update(zip("uvw", create_tube(peaks_m_s), strict=True), dx=1.0, **datasets)
    return path


def write_nifti_tube(prefix, frame_count, frame_duration_s):
    with open_flow_nifti_writer(prefix, frame_count, np.eye(4), frame_duration_s) as write_frame:
        for frame in range(frame_count):
            write_frame(frame, dict(zip("uvw", create_tube([1.0])[:, 0], strict=True)))
    return [prefix.with_name(f"{prefix.name}_{name}.nii.gz") for name in "uvw"]


def read_column(path, column):
    with path.open() as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def test_uneven_frame_times_propagate_to_results_and_means(tmp_path, run_case):
    write_tube(tmp_path / "in/a.h5", [0.4, 1.0, 0.4], dt=[0.1, 0.2, 0.5])
    measurements = run_case()["measurements"]
    times_s = pytest.approx([0, 0.1, 0.3])
    weights = [0.375, 0.1875, 0.4375]
    assert measurements["frame_times_s"] == times_s
    assert read_column(tmp_path / "a/a_flow.csv", "time_s") == times_s
    for name in ("a_sr.vtkhdf", "a_wall.vtkhdf"):
        with h5py.File(tmp_path / "a" / name) as file:
            assert file["VTKHDF/Steps/Values"][()] == times_s
    with open_flow_hdf5(tmp_path / "a/a_sr.h5") as series:
        assert series.timing.weights == pytest.approx(weights)
    assert nibabel.load(tmp_path / "a/a_sr_w.nii.gz").header.get_xyzt_units()[1] == "unknown"
    mean_flow = read_column(tmp_path / "a/a_planes.csv", "mean_flow_ml_s")
    assert mean_flow == pytest.approx([8 * np.pi * 0.5125], rel=0.05)
    shear = read_column(tmp_path / "a/a_wall_shear.csv", "mean_pa")
    assert measurements["mean_wall_shear_pa"] == pytest.approx(np.dot(weights, shear), rel=1e-3)


@pytest.mark.parametrize("datasets", [{"dt": [0.1, -0.1]}, {"time_s": [0.2, 0.1]}, {"time_s": 1}])
def test_invalid_frame_times_are_rejected(tmp_path, datasets):
    path = write_tube(tmp_path / "a.h5", [1, 1], **datasets)
    with pytest.raises(RelumenError, match=f"a.h5: `{min(datasets)}`"), open_flow_hdf5(path):
        pass


@pytest.mark.parametrize(
    ("frame_count", "pixdim_s", "expected_s"),
    [(25, 0.0045, None), (2, 1, None), (5, 0.045, 0.045), (50, 0.015, 0.015)],
)
def test_nifti_frame_duration_must_be_plausible(tmp_path, frame_count, pixdim_s, expected_s):
    series = open_flow_nifti(write_nifti_tube(tmp_path / "a", frame_count, pixdim_s), None)
    assert series.timing.frame_duration_s == expected_s
    assert bool(series.timing_error) == (expected_s is None)


def test_implausible_frame_duration_needs_review_until_overridden(tmp_path, run_case):
    write_nifti_tube(tmp_path / "in/a", 2, 1.0)
    record = run_case(velocity_unit="m/s")
    assert [item["check"] for item in record["warnings"]] == ["flow_frame_duration_implausible"]
    assert "time_s" not in (tmp_path / "a/a_flow.csv").read_text()
    record = run_case(velocity_unit="m/s", frame_duration_s=0.4)
    assert (record["status"], record["measurements"]["frame_times_s"]) == ("ok", [0, 0.4])


def test_single_frame_has_no_oscillatory_index(tmp_path, run_case):
    write_tube(tmp_path / "in/a.h5")
    measurements = run_case()["measurements"]
    assert "mean_wall_shear_pa" in measurements and "mean_osi" not in measurements
    with h5py.File(tmp_path / "a/a_wall.vtkhdf") as file:
        assert "osi" not in file["VTKHDF/PointData"]


def test_edited_planes_table_is_preserved(tmp_path, run_case):
    write_tube(tmp_path / "in/a.h5")
    run_case()
    table = tmp_path / "a/a_planes.csv"
    edited = "plane,x_mm,y_mm,z_mm,case,note\nICA,7,7,5,a,checked\nB,1,1,1,other,\n"
    table.write_text(edited)
    run_case(planes=table)
    assert table.read_text() == edited
    assert "ICA" in (tmp_path / "a/a_planes_measured.csv").read_text()
    run_case()
    assert (tmp_path / "a/a_planes_backup1.csv").read_text() == edited != table.read_text()


def test_stale_results_are_deleted_unless_modified(tmp_path, run_case):
    write_tube(tmp_path / "in/a.h5")
    run_case()
    (tmp_path / "a/a_notes.txt").write_text("not a result")
    table = tmp_path / "a/a_flow.csv"
    table.write_bytes(table.read_bytes().upper())
    record = run_case(formats="hdf5", haemodynamics=False)
    expected = {
        "a.json",
        "a_report.html",
        "a_thumbnail.png",
        "a_sr.h5",
        "a_notes.txt",
        "a_flow.csv",
    }
    assert {path.name for path in (tmp_path / "a").iterdir()} == expected
    assert [item["check"] for item in record["warnings"]] == ["stale_result_kept"]
