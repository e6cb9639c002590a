import nibabel
import numpy as np
import pytest
import SimpleITK

from relumen import RelumenError
from relumen.io.nifti import read_nifti, write_nifti

VOXELS = np.random.default_rng(0).uniform(0, 100, (12, 10, 8)).astype(np.float32)


def save_nifti(path, voxels=VOXELS, affine=None):
    nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine).to_filename(path)
    return path


def test_slope_and_byte_order_are_applied(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    nibabel.Nifti1Image(VOXELS, np.eye(4), header).to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_nifti(tmp_path / "a.nii"), VOXELS, atol=0.01)


def test_round_trip_preserves_geometry_in_itk(tmp_path, oblique_affine):
    volume = read_nifti(save_nifti(tmp_path / "in.nii.gz", affine=oblique_affine))
    write_nifti(tmp_path / "out.nii.gz", volume, like=volume)
    before, after = (SimpleITK.ReadImage(tmp_path / f"{name}.nii.gz") for name in ("in", "out"))
    for corner in [(0, 0, 0), (11, 0, 3), (2, 9, 7)]:
        assert after.TransformIndexToPhysicalPoint(corner) == before.TransformIndexToPhysicalPoint(
            corner
        )
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(after).T, VOXELS)


def test_write_preserves_forms_and_shape_and_drops_free_text(tmp_path, oblique_affine):
    image = nibabel.Nifti1Image(VOXELS[..., None], None)
    image.set_qform(np.diag([2, 2, 2, 1]), "scanner")
    image.set_sform(oblique_affine, "mni")
    image.header["descrip"] = "a patient's name"
    image.to_filename(tmp_path / "in.nii")
    volume = read_nifti(tmp_path / "in.nii")
    write_nifti(tmp_path / "out.nii.gz", volume, like=volume)
    written = nibabel.load(tmp_path / "out.nii.gz")
    assert volume.shape == VOXELS.shape and written.shape == image.shape
    np.testing.assert_equal(written.get_qform(coded=True), image.get_qform(coded=True))
    np.testing.assert_equal(written.get_sform(coded=True), image.get_sform(coded=True))
    assert written.header["descrip"] == b""


def test_metres_are_converted_to_millimetres(tmp_path):
    image = nibabel.Nifti1Image(VOXELS, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(read_nifti(tmp_path / "a.nii").affine, np.diag([1, 2, 3, 1]), 1e-6)


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz"])
@pytest.mark.parametrize("retained_fraction", [0, 0.02, 0.6])
def test_truncated_file_error_names_path(tmp_path, name, retained_fraction):
    content = save_nifti(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(retained_fraction * len(content))])
    with pytest.raises(RelumenError, match=f"{name}: truncated"):
        read_nifti(tmp_path / name)


@pytest.mark.parametrize(
    ("voxels", "reason"),
    [
        (np.stack([VOXELS] * 3, -1), "holds 3 volumes"),
        (VOXELS.astype(np.complex64), "holds complex"),
    ],
)
def test_multi_volume_or_complex_file_is_rejected(tmp_path, voxels, reason):
    with pytest.raises(RelumenError, match=f"a.nii: {reason}"):
        read_nifti(save_nifti(tmp_path / "a.nii", voxels))


def test_oversized_shape_is_rejected_before_reading(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(RelumenError, match=r"huge\.nii: its shape"):
        read_nifti(tmp_path / "huge.nii")
