import shutil
import tarfile

import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import (
    LPS_TO_RAS,
    SUV_PER_BQ_ML,
    TRACER,
    create_dataset,
    create_lps_affine,
    create_noisy_sphere,
    write_classic,
    write_enhanced,
    write_flair,
    write_pet,
    write_study,
)
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from relumen import RelumenError
from relumen.data.volume import reorient_like, reorient_to_ras
from relumen.flair.inference.cases import find_flair_cases
from relumen.io.dicom.pet import PetSeries
from relumen.io.dicom.series import find_series
from relumen.io.dicom.stack import ImageStack
from relumen.io.nifti import read_nifti
from relumen.mrpet.inference.cases import find_mrpet_cases


def read_volume(directory):
    (series,) = find_series(directory)
    return ImageStack.from_series(series).read_volume()


def extract_archive(archive, directory):
    with tarfile.open(archive) as files:
        files.extractall(directory, filter="data")
    return directory


@pytest.mark.parametrize("name", ["classic_T1w", "enhanced_T1w"])
def test_real_series_match_dcm2niix(public_data, tmp_path, dcm2niix, name):
    directory = extract_archive(public_data / f"dicom/siemens_xa30/{name}.tar.gz", tmp_path)
    actual = reorient_to_ras(read_volume(directory))
    expected = dcm2niix(directory)
    # dcm2niix derives its step from two slices, so rounding errors accumulate to 0.01 mm.
    np.testing.assert_allclose(actual.affine, expected.affine, atol=0.02)
    np.testing.assert_array_equal(actual.numpy(), expected.get_fdata())


def test_suv_matches_digital_reference_objects(public_data, tmp_path):
    extract_archive(public_data / "dicom/suv_reference_objects/dro.tar.gz", tmp_path)
    suv_percentiles = {}
    for directory in tmp_path.glob("DRO/DRO_*/"):
        (series,) = find_series(directory)
        pet = PetSeries.of(series)
        frames = pet.frames()
        mask = reorient_like(read_nifti(directory / "mask/DRO_mask.nii.gz"), frames[0]).numpy() > 0
        suv = (frames.numpy() * pet.suv_factors())[0][mask]
        suv_percentiles[directory.name] = np.percentile(suv, [0, 50, 100]).round(2).tolist()
    assert len(suv_percentiles) == 17
    # DRO_2_3 stores 5, 26 and 105, which no factor maps exactly. Its quantisation step is 0.038.
    np.testing.assert_allclose(suv_percentiles.pop("DRO_2_3"), [0.2, 1, 4], atol=0.038)
    assert list(suv_percentiles.values()) == [[0.2, 1, 4]] * 16


@pytest.mark.parametrize("write", [write_classic, write_enhanced])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
    ],
)
def test_transfer_syntax_preserves_voxels_and_affine(tmp_path, write, syntax):
    voxels = create_noisy_sphere((9, 12, 5)).astype(np.uint16)
    write(tmp_path, 3, voxels[None], create_lps_affine(), syntax)
    volume = read_volume(tmp_path)
    np.testing.assert_array_equal(volume.numpy(), voxels)
    np.testing.assert_allclose(volume.affine, LPS_TO_RAS @ create_lps_affine(), atol=1e-5)


@pytest.mark.parametrize("name", ["MR_small_jp2klossless.dcm", "MR_small_bigendian.dcm"])
def test_pydicom_samples_decode_to_equal_pixels(tmp_path, name):
    samples = pydicom.data.data_manager.DATA_ROOT + "/test_files/"
    shutil.copy(samples + name, tmp_path)
    expected = pydicom.dcmread(samples + "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(read_volume(tmp_path).numpy()[..., 0].T, expected)


@given(st.tuples(*[st.integers(-180, 180)] * 3), st.sampled_from([-1.3, 2]))
def test_world_coordinates_are_preserved_in_any_orientation(tmp_path_factory, degrees, step):
    directory = tmp_path_factory.mktemp("orientation")
    voxels = np.arange(24, dtype=np.uint16).reshape(2, 3, 4)
    affine = create_lps_affine((0.7, 1.2, step), degrees)
    write_enhanced(directory, 1, voxels[None], affine)
    volume = read_volume(directory)
    expected = nibabel.affines.apply_affine(LPS_TO_RAS @ affine, np.argwhere(voxels == 7)[0])
    actual_index = np.argwhere(volume.numpy() == 7)[0]
    actual = nibabel.affines.apply_affine(volume.affine.numpy(), actual_index)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_dynamic_pet_has_a_slope_for_each_slice(tmp_path):
    activity = write_pet(tmp_path)
    pet = PetSeries.of(find_series(tmp_path)[0])
    np.testing.assert_allclose(pet.frames().numpy(), activity, rtol=1e-5)
    np.testing.assert_allclose(pet.suv_factors(), SUV_PER_BQ_ML, rtol=1e-6)
    assert pet.durations_s.tolist() == [60] * 3


def test_enhanced_pet_gives_suv(tmp_path):
    mapping = {
        "RealWorldValueSlope": 2.5,
        "RealWorldValueIntercept": 0,
        "MeasurementUnitsCodeSequence": [create_dataset(CodeValue="Bq/ml")],
    }
    write_enhanced(
        *(tmp_path, 1, np.full((1, 4, 4, 4), 500, np.uint16), create_lps_affine()),
        get_image_attributes=lambda frame, index: {"RealWorldValueMappingSequence": mapping},
        Modality="PT",
        PatientWeight=80,
        DecayCorrected="YES",
        DecayCorrectionDateTime="20260102100000+0100",
        RadiopharmaceuticalInformationSequence=[
            create_dataset(**TRACER | {"RadionuclideTotalDose": 200})
        ],
    )
    pet = PetSeries.of(find_series(tmp_path)[0])
    np.testing.assert_allclose(pet.frames().numpy() * pet.suv_factors(), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"PatientWeight": None}, "no PatientWeight"),
        ({"Units": "PROPCNTS"}, "Units"),
        ({"SeriesDate": "20250102"}, "are inconsistent"),
    ],
)
def test_suv_is_rejected_for_invalid_attributes(tmp_path, attributes, reason):
    write_pet(tmp_path, frame_count=1, **attributes)
    with pytest.raises(RelumenError, match=reason):
        PetSeries.of(find_series(tmp_path)[0]).suv_factors()


def test_duplicate_file_is_deduplicated(tmp_path):
    voxels = write_flair(tmp_path)
    shutil.copy(tmp_path / "S5I3", tmp_path / "copy.dcm")
    np.testing.assert_array_equal(read_volume(tmp_path).numpy(), voxels)


@pytest.mark.parametrize(
    ("byte_count", "reason"), [(0, "unevenly spaced"), (400, "damaged"), (-50, "truncated")]
)
def test_missing_or_damaged_slice_is_reported(tmp_path, byte_count, reason):
    write_flair(tmp_path)
    middle_path = ImageStack.from_series(find_series(tmp_path)[0]).frames[0][5].path
    middle_path.write_bytes(middle_path.read_bytes()[:byte_count])
    with pytest.raises(RelumenError, match=reason) as error:
        read_volume(tmp_path)
    assert str(error.value).startswith(f"{tmp_path}, series 5")
    assert not byte_count or f"file {middle_path.name}" in str(error.value)


def test_series_are_selected_by_default_or_by_rule(tmp_path):
    def list_series_numbers(cases):
        return [[series.number for series in case.series] for case in cases]

    write_study(tmp_path)
    assert list_series_numbers(find_flair_cases(tmp_path)) == [[5]]
    assert list_series_numbers(find_flair_cases(tmp_path, "4, 7")) == [[4], [7]]
    assert list_series_numbers(find_flair_cases(tmp_path, {"SeriesDescription": "^T1"})) == [[4]]
    assert list_series_numbers(find_flair_cases(tmp_path / "t1" / "S4I0")) == [[4]]
    assert list_series_numbers(find_mrpet_cases(tmp_path)) == [[7, 9]]
    with pytest.raises(RelumenError, match="has no 99; it has series 1"):
        find_flair_cases(tmp_path, 99)
    with pytest.raises(RelumenError, match="not a DICOM keyword"):
        find_flair_cases(tmp_path, {"SeriesDescriptoin": "x"})
    write_flair(tmp_path / "again", 8, "tof_3d")
    with pytest.raises(RelumenError, match="setting `series`"):
        find_mrpet_cases(tmp_path)[0].read()
