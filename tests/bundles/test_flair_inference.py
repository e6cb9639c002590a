import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from monai.transforms import LoadImage

import relumen
from relumen.cli import main


@pytest.fixture
def scan_path(tmp_path, noisy_flair_phantom, oblique_affine):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / "é scan.v1.nii.gz"
    nibabel.Nifti1Image(
        (400 * noisy_flair_phantom.numpy()).astype(np.int16), oblique_affine
    ).to_filename(path)
    return path


def test_bundle_run_cli_and_python_give_identical_voxels_and_affine(
    tmp_path, scan_path, flair_bundle, run_bundle_process
):
    process = run_bundle_process(flair_bundle, scan_path.parent, tmp_path / "bundle")
    assert process.returncode == 0, process.stderr
    subprocess.run(
        [Path(sys.executable).with_name("relumen"), "flair", scan_path, "-o", tmp_path / "cli"],
        check=True,
    )
    result = relumen.load("hdngan_flair")(LoadImage(ensure_channel_first=True)(scan_path))

    source = nibabel.load(scan_path)
    assert np.abs(result.numpy()[0] - source.get_fdata()).mean() > 10
    np.testing.assert_allclose(result.affine, source.affine, atol=1e-5)
    for interface in ("bundle", "cli"):
        written = nibabel.load(tmp_path / interface / "é scan.v1" / "é scan.v1_denoised.nii.gz")
        assert written.get_data_dtype() == np.float32
        np.testing.assert_array_equal(written.get_fdata(), result.numpy()[0])
        np.testing.assert_array_equal(written.affine, source.affine)


def test_record_and_report_are_written_offline(tmp_path, scan_path, flair_bundle, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    scan_path = scan_path.rename(scan_path.with_name("<b>&.nii.gz"))
    assert main(["flair", str(scan_path), "-o", str(tmp_path), "--weights", "smooth"]) == 0
    record = json.loads((tmp_path / "<b>&" / "<b>&.json").read_text())
    assert (
        record["weights_sha256"]
        == hashlib.sha256((flair_bundle / "models/smooth.pt").read_bytes()).hexdigest()
    )
    assert record["settings"]["weights"] == "smooth" and record["bundle_version"]
    assert record["measurements"]["noise_sigma"] == pytest.approx(40, rel=0.08)
    report_html = (tmp_path / "<b>&" / "<b>&_report.html").read_text()
    assert report_html.count('src="data:image/png') == report_html.count("src=") == 9
    assert "<b>" not in report_html and "&lt;b&gt;&amp;" in report_html


def test_invalid_cases_fail_the_run_while_valid_cases_complete(tmp_path, scan_path, capsys):
    (scan_path.parent / "a_cut.nii.gz").write_bytes(scan_path.read_bytes()[:5000])
    nibabel.Nifti1Image(np.ones((4, 4, 4, 2)), np.eye(4)).to_filename(
        scan_path.parent / "b_series.nii"
    )
    assert main(["flair", str(scan_path.parent), "-o", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    assert (
        message.count("a_cut.nii.gz: truncated")
        == message.count("b_series.nii: holds 2 volumes")
        == 1
    )
    other_files = set(tmp_path.glob("out/*/*")) - set(tmp_path.glob("out/é scan.v1/*"))
    assert {path.name for path in other_files} == {"a_cut.json", "b_series.json"}
    assert (tmp_path / "out/é scan.v1/é scan.v1_report.html").is_file()


def test_files_with_duplicate_stems_get_separate_results(tmp_path, scan_path):
    nibabel.load(scan_path).to_filename(scan_path.with_suffix(""))
    assert main(["flair", str(scan_path.parent), "-o", str(tmp_path / "out")]) == 0
    assert len(list((tmp_path / "out").glob("*/*_denoised.nii.gz"))) == 2


@pytest.mark.parametrize(("name", "message"), [("gone.nii", "no such file"), ("$1", "no .nii")])
def test_missing_file_or_empty_directory_prints_one_error_line(
    tmp_path, monkeypatch, capsys, name, message
):
    monkeypatch.chdir(tmp_path)
    Path("$1").mkdir()
    assert main(["flair", name, "-o", "out"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {name}: {message}")


def test_bundle_run_prints_error_without_traceback(tmp_path, flair_bundle, run_bundle_process):
    process = run_bundle_process(flair_bundle, tmp_path, tmp_path / "out")
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert (
        process.stderr.splitlines()[-1]
        == f"error: {tmp_path}: no .nii, .nii.gz or 3D DICOM MR file in this directory"
    )


def test_misspelled_setting_is_rejected_in_python():
    with pytest.raises(relumen.RelumenError, match="the nearest is weights"):
        relumen.load("hdngan_flair", weight="smooth")
