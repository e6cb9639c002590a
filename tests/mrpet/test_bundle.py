import json

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import relumen
from relumen.bundle.loader import find_bundle_root
from relumen.cli import main
from relumen.io.raw.cfl import read_cfl, write_cfl


@pytest.fixture
def case_directory(tmp_path, simulate_mr_phantom, ball, write_sinogram):
    directory = tmp_path / "in" / "é <b>"
    write_cfl(directory / "kspace.cfl", simulate_mr_phantom((9, 24, 21))[1].numpy())
    write_sinogram(directory / "sinogram.hs", [ball.chords])
    (directory / "case.json").write_text('{"Spacing_mm": [0.5, 0.6, 0.7]}', encoding="utf-8-sig")
    return directory


def test_bundle_cli_and_python_api_give_identical_voxels(
    tmp_path, case_directory, run_bundle_process
):
    options = ["--mra_upscale", "2"]
    process = run_bundle_process(
        find_bundle_root("mrpet_vascular"), case_directory.parent, tmp_path / "bundle", *options
    )
    assert process.returncode == 0
    assert "share no known coordinates" in process.stdout + process.stderr
    assert main(["mrpet", str(case_directory), "-o", str(tmp_path / "cli"), *options]) == 0
    expected = relumen.load("mrpet_vascular", mra_upscale=2)(
        read_cfl(case_directory / "kspace.cfl")
    )
    for interface in ("bundle", "cli"):
        mra, _ = map(
            nibabel.load, sorted((tmp_path / interface / case_directory.name).glob("*.nii.gz"))
        )
        np.testing.assert_array_equal(mra.get_fdata(), expected)
        assert mra.shape == (18, 48, 42)
        assert mra.header.get_zooms() == pytest.approx([0.25, 0.3, 0.35])
    report_html = (
        tmp_path / "cli" / case_directory.name / f"{case_directory.name}_report.html"
    ).read_text()
    assert report_html.count('src="data:image/png') == 6
    assert "<b>" not in report_html


def test_case_json_affines_are_written_to_both_outputs(tmp_path, case_directory, oblique_affine):
    affines = {"mr_affine": oblique_affine.tolist(), "pet_affine": np.diag([3, 3, 4, 1]).tolist()}
    (case_directory / "case.json").write_text(json.dumps(affines))
    assert main(["mrpet", str(case_directory), "-o", str(tmp_path)]) == 0
    for path, affine in zip(sorted(tmp_path.glob("*/*.nii.gz")), affines.values(), strict=True):
        np.testing.assert_allclose(nibabel.load(path).affine, affine, atol=1e-5)
    assert json.loads(next(tmp_path.glob("*/*.json")).read_text())["measurements"]["notes"] == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("case.json", '{"spacing_mm": [1, 1]}', "case.json: `spacing_mm` must be"),
        ("case.json", '{"frame_durations_s": [10, 20]}', "has 2 values for 1 frames"),
        ("case.json", '{"pet_calibration": 3}', "needs frame_durations_s"),
        ("case.json", '{"pet_calibration": -3}', "`pet_calibration` must be > 0, got -3"),
        ("case.json", "[1,", "case.json: is not a JSON object"),
        ("kspace.hdr", "", "kspace.hdr: has no line of integers"),
        ("kspace.h5", "", "holds both kspace.h5 and kspace.cfl"),
        ("sinogram.s", "", "sinogram.hs: declares"),
    ],
)
def test_invalid_input_is_reported_and_writes_only_a_record(
    tmp_path, case_directory, capsys, name, content, message
):
    (case_directory / name).write_text(content)
    assert main(["mrpet", str(case_directory), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    (record_path,) = tmp_path.glob("out/*/*")
    assert json.loads(record_path.read_text())["status"] == "failed"


def test_motion_correction_aligns_frames_to_mr_and_preserves_units(tmp_path, flair_phantom):
    anatomy = flair_phantom.reference.numpy()
    affine = np.diag([3.0, 3, 3, 1])
    uptake = ndimage.gaussian_filter(flair_phantom.brain.numpy() * (2 - anatomy).clip(0), 0.7)
    rng = np.random.default_rng(0)
    frames = []
    for gain, degrees, shift_voxels in ((100, 3, (1, -2, 0.5)), (300, -2, (-1, 1, 1))):
        displaced = ndimage.shift(ndimage.rotate(uptake, degrees, reshape=False), shift_voxels)
        frames.append(rng.poisson(gain * displaced.clip(0)).astype("f4"))
    nibabel.Nifti1Image(anatomy, affine).to_filename(tmp_path / "mra.nii")
    nibabel.Nifti1Image(np.stack(frames, -1), affine).to_filename(tmp_path / "PET.nii.gz")

    def compute_frame_errors(*options):
        command = [
            "mrpet",
            str(tmp_path),
            "-o",
            str(tmp_path / "out"),
            "--pet-filter-mm=0",
            "--method=sense",
        ]
        assert main([*command, *options]) == 0
        mra, pet = (
            nibabel.load(path).get_fdata() for path in sorted(tmp_path.glob("out/*/*.nii.gz"))
        )
        np.testing.assert_array_equal(mra, anatomy)
        return np.sqrt(
            ((pet / [100, 300] - uptake[..., None]) ** 2).sum((0, 1, 2)) / (uptake**2).sum()
        )

    assert compute_frame_errors().min() > 0.25
    assert compute_frame_errors("--motion-correction").max() < 0.1
