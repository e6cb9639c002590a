import json
import re
import shutil
import socket

import h5py
import nibabel
import numpy as np
import pytest
from monai.data import MetaTensor

import relumen
from relumen.cli import main
from relumen.data.flow_series import LazyFrameSeries


@pytest.fixture
def scan_path(tmp_path, artery_pair):
    (tmp_path / "in").mkdir()
    return shutil.copy(artery_pair.scan_path, tmp_path / "in" / "é scan.v1.h5")


@pytest.fixture
def nifti_directory(tmp_path, scan_path, oblique_affine):
    """Write the same scan as oblique NIfTI files in cm/s, with frames 40 ms apart."""
    (tmp_path / "nifti").mkdir()
    affine = oblique_affine / [*np.linalg.norm(oblique_affine[:3, :3], axis=0), 1]
    with h5py.File(scan_path) as file:
        for key in ("u", "v", "w", "mag"):
            image = nibabel.Nifti1Image(np.moveaxis(100 * file[key][()], 0, -1), affine)
            image.header.set_xyzt_units("mm", "msec")
            image.header["pixdim"][4] = 40
            image.to_filename(tmp_path / "nifti" / f"case_{key}.nii.gz")
    return tmp_path / "nifti"


def read_velocity(path):
    with h5py.File(path) as file:
        return np.stack([file[key] for key in "uvw"], 1)


def test_bundle_cli_and_python_results_are_identical(
    tmp_path, scan_path, flow_bundle, run_bundle_process
):
    process = run_bundle_process(
        flow_bundle, scan_path.parent, tmp_path / "bundle", "--components=u,v,w"
    )
    assert process.returncode == 0, process.stderr
    assert main(["flow", str(scan_path), "-o", str(tmp_path / "cli")]) == 0
    with h5py.File(scan_path) as file:
        result = relumen.load("4dflow_wgan")(read_velocity(scan_path), file["mag"][()])
    assert result.abs().max() > 0.5
    for interface in ("bundle", "cli"):
        path = tmp_path / interface / "é scan.v1" / "é scan.v1_sr.h5"
        np.testing.assert_array_equal(read_velocity(path), result)
        with h5py.File(path) as file:
            assert file["dx"][()].tolist() == [[0.5] * 3] and file["mask"].shape == file["u"].shape


def test_case_writes_requested_formats_record_and_report(tmp_path, scan_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    scan_path = scan_path.rename(scan_path.with_name("<b>.h5"))
    assert main(["flow", str(scan_path), "-o", str(tmp_path), "--formats", "paraview"]) == 0
    names = {path.name for path in (tmp_path / "<b>").iterdir()}
    suffixes = ".json _report.html _sr.vtkhdf _wall.vtkhdf _planes.csv _flow.csv _wall_shear.csv"
    suffixes += " _thumbnail.png _vessels.csv _vessel_curves.csv _junctions.csv _vessels.vtkhdf"
    assert names == {f"<b>{suffix}" for suffix in suffixes.split()}
    record = json.loads((tmp_path / "<b>/<b>.json").read_text())
    systolic_peak, diastolic_peak = record["measurements"]["peak_speed_m_s"]
    assert diastolic_peak < systolic_peak == pytest.approx(1, abs=0.15)
    report_html = (tmp_path / "<b>/<b>_report.html").read_text()
    assert report_html.count('src="data:image/png') == report_html.count("src=") == 23
    assert "<b>" not in report_html


def test_mask_in_input_file_is_ignored(tmp_path, scan_path):
    with h5py.File(shutil.copy(scan_path, scan_path.with_name("masked.h5")), "a") as file:
        file["mask"] = np.zeros((2, 2))
    assert main(["flow", str(scan_path.parent), "-o", str(tmp_path), "--formats", "hdf5"]) == 0
    np.testing.assert_array_equal(*map(read_velocity, tmp_path.glob("*/*_sr.h5")))


def test_nifti_requires_unit_and_preserves_geometry(tmp_path, scan_path, nifti_directory, capsys):
    command = ["flow", str(nifti_directory / "case_v.nii.gz"), "-o", str(tmp_path / "out")]
    assert main(command) == 1 and "give velocity_unit" in capsys.readouterr().err
    assert main([*command, "--velocity_unit", "cm/s"]) == 0
    source, result = map(
        nibabel.load, [nifti_directory / "case_w.nii.gz", tmp_path / "out/case/case_sr_w.nii.gz"]
    )
    np.testing.assert_allclose(
        result.affine @ [2, 4, 6, 1], source.affine @ [1, 2, 3, 1], atol=1e-4
    )
    assert result.header["pixdim"][4] == pytest.approx(0.04)
    with h5py.File(scan_path) as file:
        expected = relumen.load("4dflow_wgan")(
            MetaTensor(read_velocity(scan_path)), file["mag"][()]
        )[:, 2]
    error = np.moveaxis(result.get_fdata(), -1, 0) - expected.numpy()
    assert np.linalg.norm(error) < 0.02 * expected.norm()


def test_invalid_cases_fail_without_results_and_valid_case_completes(
    tmp_path, scan_path, nifti_directory, capsys
):
    scan_path.with_name("cut.h5").write_bytes(scan_path.read_bytes()[:9000])
    with h5py.File(shutil.copy(scan_path, scan_path.with_name("short.h5")), "a") as file:
        file["v"] = file.pop("v")[:1]
    for name in ("case_u.nii.gz", "case_v.nii.gz"):
        shutil.copy(nifti_directory / name, scan_path.parent)
    assert main(["flow", str(scan_path.parent), "-o", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    for reason in (
        "cut.h5: truncated",
        "short.h5: `v`: has the shape",
        "the file of component _w is missing",
    ):
        assert message.count(reason) == 1
    other_files = set(tmp_path.glob("out/*/*")) - set(tmp_path.glob("out/é scan.v1/*"))
    assert {path.name for path in other_files} == {"case.json", "cut.json", "short.json"}
    assert (tmp_path / "out/é scan.v1/é scan.v1_report.html").is_file()


@pytest.mark.parametrize("shape", [(1, 300, 300, 300), (1, 9000, 9000, 9000), (10**5, 2, 2, 2)])
def test_oversized_input_is_rejected_before_reading(tmp_path, capsys, monkeypatch, shape):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file["dx"] = 1.0
        for key in "uvw":
            file.create_dataset(key, shape, "f4", chunks=True)[0, 0, 0, 0] = 1
    monkeypatch.setattr(LazyFrameSeries, "read_frame", lambda *_: pytest.fail("read a frame"))
    assert main(["flow", str(tmp_path / "huge.h5"), "-o", str(tmp_path)]) == 1
    assert re.search(r"huge\.h5: .* voxels", capsys.readouterr().err)
