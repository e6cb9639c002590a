"""Case status and warnings in the record, the log and the report of each bundle."""

import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from dicom_files import IDENTIFIERS, write_flair, write_pet

from relumen.cli import main
from relumen.data.quality import QualityWarning
from relumen.flair.inference.predictor import FlairPredictor
from relumen.io.flow.hdf5 import get_grid_datasets, open_flow_hdf5_writer, split_components
from relumen.io.raw.cfl import write_cfl
from relumen.mrpet.inference.predictor import MrPetPredictor

CLASSICAL = ("--method", "zero_filling")


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO, "relumen")


def write_image(path, *, nan_count=0, qform=None):
    voxels = (100 + np.arange(12**3) % 7).astype(np.float32)
    voxels[:nan_count] = np.nan
    image = nibabel.Nifti1Image(voxels.reshape(12, 12, 12), np.eye(4))
    if qform is not None:
        image.set_qform(qform, 1, update_affine=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def write_tube_flow(path, *, centre_x=10, nan_count=0, venc_m_s=2.0):
    """Write two frames of Poiseuille flow along z, with a peak of 1 m/s."""
    x, y, _ = np.indices((20, 20, 14))
    velocity = np.random.default_rng(0).normal(0, 0.01, (3, *x.shape)).astype(np.float32)
    velocity[2] += (1 - ((x - centre_x) ** 2 + (y - 10) ** 2) / 6**2).clip(0)
    velocity = (velocity + venc_m_s) % (2 * venc_m_s) - venc_m_s
    velocity[0, 0, 0, :nan_count] = np.nan
    with open_flow_hdf5_writer(path, 2, get_grid_datasets(np.eye(4), 1, None)) as write_frame:
        for frame in range(2):
            write_frame(frame, split_components(velocity))
    return path


def run_command(command, source, output_directory, *options):
    return main([command, str(source), "-o", str(output_directory), *map(str, options)])


def read_only_record(output_directory):
    (path,) = output_directory.glob("*/*.json")
    return json.loads(path.read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def assert_checks(tmp_path, caplog):
    """Run one case, and assert that its record, log and report have exactly `expected_checks`."""

    def run_and_assert(expected_checks, command, source, *options):
        assert run_command(command, source, tmp_path / "out", *options) == 0
        record = read_only_record(tmp_path / "out")
        assert [warning["check"] for warning in record["warnings"]] == expected_checks
        assert record["status"] == ("review" if expected_checks else "ok")
        (report_path,) = tmp_path.glob("out/*/*_report.html")
        report_header = report_path.read_text().split("<table>")[0]
        assert f"Status: {record['status']}" in report_header
        for warning in record["warnings"]:
            assert warning["check"] in report_header
            assert warning["message"] in caplog.text
        return record

    return run_and_assert


@pytest.mark.parametrize(
    ("command", "file_name"), [("flair", "a.nii"), ("mrpet", "mra.nii"), ("mrpet", "pet.nii.gz")]
)
@pytest.mark.parametrize(
    ("defect", "expected_checks"),
    [
        ({}, []),
        ({"nan_count": 3}, ["non_finite_voxels"]),
        ({"qform": np.diag([-1, 1, 1, 1])}, ["nifti_affines_disagree"]),
    ],
)
def test_image_checks(tmp_path, assert_checks, command, file_name, defect, expected_checks):
    source = write_image(tmp_path / "in" / file_name, **defect)
    assert_checks(expected_checks, command, source, *(CLASSICAL if command == "mrpet" else ()))


@pytest.mark.parametrize(
    ("defect", "options", "expected_checks"),
    [
        ({}, [], []),
        ({"nan_count": 2}, [], ["non_finite_voxels"]),
        ({"venc_m_s": 0.55}, ["--skip-checks", "aliasing"], ["flow_aliasing_skipped"]),
        ({}, ["--skip-checks", "directions"], ["flow_directions_skipped"]),
    ],
)
def test_flow_checks(tmp_path, assert_checks, defect, options, expected_checks):
    source = write_tube_flow(tmp_path / "a.h5", **defect)
    assert_checks(expected_checks, "flow", source, "--formats", "hdf5", *options)


def test_truncated_flow_plane_needs_review(tmp_path, assert_checks):
    source = write_tube_flow(tmp_path / "a.h5", centre_x=2)
    (tmp_path / "planes.csv").write_text("name,x_mm,y_mm,z_mm\nICA,2,10,7\n")
    assert_checks(["flow_plane_truncated"], "flow", source, "--planes", tmp_path / "planes.csv")


def test_geometry_warnings_remain_in_notes(tmp_path, assert_checks):
    write_image(tmp_path / "in/pet.nii")
    write_cfl(tmp_path / "in/kspace.cfl", np.ones((1, 8, 8, 8), np.complex64))
    expected_checks = ["mr_orientation_unknown", "mr_pet_not_aligned"]
    record = assert_checks(expected_checks, "mrpet", tmp_path / "in", *CLASSICAL)
    assert record["measurements"]["notes"] == [item["message"] for item in record["warnings"]]


@pytest.mark.parametrize(
    ("attributes", "expected_checks", "expected_corrections"),
    [
        (
            {"CorrectedImage": ["DECY", "RANSNG", "ATTN", "SCAT", "NORM"]},
            [],
            ["attenuation", "normalisation", "scatter", "randoms", "decay"],
        ),
        ({"CorrectedImage": "DECY"}, ["pet_corrections_absent"], ["decay"]),
        ({"CorrectedImage": None}, ["pet_corrections_absent"], []),
        ({"PatientWeight": None}, ["pet_suv_unavailable"], ["attenuation", "decay"]),
    ],
)
def test_pet_dicom_checks(
    tmp_path, assert_checks, attributes, expected_checks, expected_corrections
):
    write_pet(tmp_path / "in", frame_count=1, **attributes)
    record = assert_checks(expected_checks, "mrpet", tmp_path / "in", *CLASSICAL)
    assert record["measurements"]["pet_corrections"] == expected_corrections


def test_series_not_described_as_flair_needs_review(tmp_path, assert_checks):
    write_flair(tmp_path / "in", description="t1_mprage")
    write_flair(tmp_path / "in", 6, "phase", ImageType=["ORIGINAL", "PRIMARY", "P"])
    assert_checks(["flair_series_unidentified"], "flair", tmp_path / "in")


@pytest.mark.parametrize(
    ("predictor_class", "command", "options"),
    [(FlairPredictor, "flair", ()), (MrPetPredictor, "mrpet", CLASSICAL)],
)
def test_predictor_warning_is_reported_and_escaped(
    tmp_path, monkeypatch, assert_checks, predictor_class, command, options
):
    predict = predictor_class.predict
    warnings = [QualityWarning("markup", "<script> & text")]
    monkeypatch.setattr(
        predictor_class, "predict", lambda *args: replace(predict(*args), warnings=warnings)
    )
    assert_checks(["markup"], command, write_image(tmp_path / "in/pet.nii"), *options)
    report_html = next(tmp_path.glob("out/*/*.html")).read_text()
    assert "&lt;script&gt; &amp; text" in report_html and "<script>" not in report_html


def test_batch_log_has_warnings_and_counts_when_cases_are_skipped(tmp_path, caplog):
    write_image(tmp_path / "in/a.nii")
    write_image(tmp_path / "in/b.nii")
    write_image(tmp_path / "in/c.nii", nan_count=5)
    (tmp_path / "in/d.nii").write_bytes(b"truncated")
    for expected_skip_count in (0, 3):
        caplog.clear()
        assert run_command("flair", tmp_path / "in", tmp_path / "out") == 1
        assert caplog.text.count("is skipped") == expected_skip_count
        assert caplog.text.count("c needs review [non_finite_voxels]") == 1
        assert caplog.messages[-1] == "Cases: 2 ok, 1 review, 1 failed"


def test_failed_check_is_named_in_a_record_without_results(tmp_path):
    source = write_tube_flow(tmp_path / "a.h5", venc_m_s=0.55)
    assert run_command("flow", source, tmp_path / "out", "--no-unwrap") == 1
    assert [path.name for path in (tmp_path / "out/a").iterdir()] == ["a.json"]
    record = read_only_record(tmp_path / "out")
    assert (record["status"], record["files"]) == ("failed", {})
    (warning,) = record["warnings"]
    assert warning["check"] == "flow_aliasing"
    assert warning["message"].startswith("a.h5, frame 0: the velocity looks aliased")


def test_failure_record_does_not_block_another_input(tmp_path):
    (tmp_path / "a.nii").write_bytes(b"truncated")
    assert run_command("flair", tmp_path / "a.nii", tmp_path / "out") == 1
    assert read_only_record(tmp_path / "out")["status"] == "failed"
    assert run_command("flair", write_image(tmp_path / "new/a.nii"), tmp_path / "out") == 0
    assert read_only_record(tmp_path / "out")["status"] == "ok"


def test_failure_keeps_earlier_results(tmp_path, caplog):
    source = write_image(tmp_path / "a.nii")
    assert run_command("flair", source, tmp_path / "out") == 0
    earlier_files = read_files(tmp_path / "out/a")
    source.write_bytes(b"truncated")
    assert run_command("flair", source, tmp_path / "out") == 1
    assert read_files(tmp_path / "out/a") == earlier_files
    assert "a,failed" in (tmp_path / "out/cases.csv").read_text()
    assert "earlier run are kept" in caplog.text


@pytest.mark.parametrize("byte_count", [0, 400, -50])
def test_failure_record_has_no_dicom_paths(tmp_path, byte_count):
    directory = tmp_path / IDENTIFIERS[0]
    write_flair(directory)
    path = (directory / "S5I3").rename(directory / IDENTIFIERS[1])
    path.write_bytes(path.read_bytes()[:byte_count])
    assert run_command("flair", directory, tmp_path / "out") == 1
    record = read_only_record(tmp_path / "out")
    assert record["warnings"][0]["message"].startswith("DICOM ")
    assert not [identifier for identifier in IDENTIFIERS if identifier in json.dumps(record)]


def test_record_without_status_protects_its_results_and_is_upgraded(tmp_path, capsys):
    """Commit 4cdc05c wrote the fixture, for the input that `write_image` generates."""
    (tmp_path / "out/a").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("record_4cdc05c.json"), tmp_path / "out/a/a.json")
    released_record = read_only_record(tmp_path / "out")
    other_input = write_image(tmp_path / "other/a.nii", nan_count=1)
    assert run_command("flair", other_input, tmp_path / "out") == 1
    assert "results of another input" in capsys.readouterr().err
    assert read_only_record(tmp_path / "out") == released_record

    assert run_command("flair", write_image(tmp_path / "a.nii"), tmp_path / "out") == 0
    record = read_only_record(tmp_path / "out")
    assert record.keys() == released_record.keys() | {"status", "warnings", "files_sha256"}
    assert record["format_version"] == released_record["format_version"]
    added_measurements = {"intensity_offset", "ghost_amplitude", "air_ghost_ratio"}
    assert set(record["measurements"]) == {*released_record["measurements"], *added_measurements}


def test_results_of_another_bundle_are_not_stale(tmp_path):
    source = write_image(tmp_path / "mra/mra.nii")
    assert run_command("flair", source, tmp_path / "out") == 0
    assert run_command("mrpet", source, tmp_path / "out", *CLASSICAL) == 0
    assert {"mra_denoised.nii.gz", "mra_mra.nii.gz"} <= {
        path.name for path in tmp_path.glob("out/mra/*")
    }
