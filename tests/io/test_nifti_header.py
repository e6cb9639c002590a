"""NIfTI files that other readers accept, and those without an orientation."""

import gzip
import json

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from relumen import RelumenError
from relumen.cli import main
from relumen.io.flow.nifti import open_nifti_stack
from relumen.io.nifti import read_nifti, write_nifti

VOXELS = np.random.default_rng(0).uniform(1, 100, (6, 5, 4)).astype(np.float32)
AFFINE = np.diag([-2.0, 3, 4, 1])


def write_with_fields(path, **fields):
    """Write `VOXELS` with both forms, and overwrite header fields without validation."""
    image = nibabel.Nifti1Image(VOXELS, AFFINE)
    image.set_qform(AFFINE, 1)
    content = image.to_bytes()
    header = nibabel.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def write_unoriented(path, voxels, spacing_mm):
    image = nibabel.Nifti1Image(voxels.astype(np.float32), None)
    image.header["pixdim"][1:4] = spacing_mm
    image.to_filename(path)


def assert_unoriented(path, spacing_mm):
    header = nibabel.load(path).header
    assert (header["qform_code"], header["sform_code"]) == (0, 0)
    assert header.get_zooms()[:3] == pytest.approx(spacing_mm)


def read_checks(path):
    return {warning["check"] for warning in json.loads(path.read_text())["warnings"]}


@given(
    axis=st.tuples(*[st.integers(-9, 9)] * 3).filter(any),
    excess=st.sampled_from([4e-7, 1e-5, 1e-3]),
)
def test_rounded_180_degree_quaternion_is_normalised(tmp_path_factory, axis, excess):
    axis = np.divide(axis, np.linalg.norm(axis))
    names = ("quatern_b", "quatern_c", "quatern_d")
    fields = dict(zip(names, axis * (1 + excess), strict=True))
    directory = tmp_path_factory.mktemp("quaternion")
    volume = read_nifti(write_with_fields(directory / "a.nii", sform_code=0, **fields))
    expected = Rotation.from_rotvec(np.pi * axis).as_matrix() * [2, 3, -4]
    np.testing.assert_allclose(volume.affine[:3, :3], expected, atol=1e-3)
    write_nifti(directory / "b.nii.gz", volume, like=volume)
    np.testing.assert_allclose(
        nibabel.load(directory / "b.nii.gz").affine, volume.affine, atol=1e-3
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"quatern_c": 1.0000004},
        {"quatern_b": 7},
        {"quatern_d": np.nan},
        {"srow_y": 0},
        {"xyzt_units": 255},
        {"vox_offset": 0},
        {"scl_slope": 1, "scl_inter": np.nan},
    ],
    ids=str,
)
def test_invalid_field_with_a_fallback_is_tolerated(tmp_path, fields):
    path = write_with_fields(tmp_path / "a.nii", **fields)
    volume = read_nifti(path)
    np.testing.assert_array_equal(volume.numpy(), VOXELS)
    np.testing.assert_allclose(volume.affine, AFFINE)
    np.testing.assert_array_equal(open_nifti_stack(path)[0][0], VOXELS)


def test_invalid_qform_without_sform_is_rejected(tmp_path):
    with pytest.raises(RelumenError, match=r"a\.nii: .*qform is invalid"):
        read_nifti(write_with_fields(tmp_path / "a.nii", quatern_b=7, sform_code=0))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("name", "encode"), [("a.nii", gzip.compress), ("a.nii.gz", bytes)])
def test_compression_is_detected_by_content(tmp_path, image_class, name, encode):
    (tmp_path / name).write_bytes(encode(image_class(VOXELS, AFFINE).to_bytes()))
    np.testing.assert_array_equal(read_nifti(tmp_path / name).numpy(), VOXELS)
    np.testing.assert_array_equal(open_nifti_stack(tmp_path / name)[0][0], VOXELS)


def test_flair_result_stays_unoriented(tmp_path):
    write_unoriented(tmp_path / "a.nii", VOXELS, (1, 2, 3))
    assert main(["flair", str(tmp_path / "a.nii"), "-o", str(tmp_path)]) == 0
    assert_unoriented(tmp_path / "a/a_denoised.nii.gz", (1, 2, 3))
    assert read_checks(tmp_path / "a/a.json") == {"nifti_orientation_unknown"}


def test_mrpet_results_stay_unoriented_and_have_no_lateralised_findings(
    tmp_path, noisy_flair_phantom
):
    (source := tmp_path / "a").mkdir()
    voxels = noisy_flair_phantom[12:28, 20:36, 20:32].numpy()
    write_unoriented(source / "mra.nii", voxels, (2, 2, 3))
    write_unoriented(source / "pet.nii", np.stack([voxels] * 3, -1), (4, 4, 4))
    (source / "case.json").write_text('{"tracer": "15O-water"}')
    assert main(["mrpet", str(source), "-o", str(tmp_path / "out"), "--findings"]) == 0
    directory = tmp_path / "out/a"
    assert_unoriented(directory / "a_mra.nii.gz", (2, 2, 3))
    assert_unoriented(directory / "a_pet.nii.gz", (4, 4, 4))
    assert read_checks(directory / "a.json") >= {"nifti_orientation_unknown", "mr_pet_not_aligned"}
    assert not list(directory.glob("*hypoperfusion*"))
    assert not any('"stenosis"' in path.read_text() for path in directory.glob("*.json"))


def test_flow_results_stay_unoriented(tmp_path, capsys):
    offsets = np.indices((12, 12, 8))[:2] - 5.5
    speed = 0.5 * (1 - (offsets**2).sum(0) / 16).clip(0)
    for name, component in zip("uvw", (0 * speed, 0 * speed, speed), strict=True):
        write_unoriented(tmp_path / f"a_{name}.nii", component, (2, 2, 2))
    command = ["flow", str(tmp_path / "a_u.nii"), "-o", str(tmp_path), "--velocity-unit", "m/s"]
    assert main([*command, "--vector-frame", "RAS"]) == 1
    assert "neither a qform nor an sform" in capsys.readouterr().err
    assert main([*command, "--no-haemodynamics"]) == 0
    assert_unoriented(tmp_path / "a/a_sr_w.nii.gz", (1, 1, 1))
    assert "nifti_orientation_unknown" in read_checks(tmp_path / "a/a.json")
    with h5py.File(tmp_path / "a/a_sr.h5") as file:
        assert "affine" not in file
