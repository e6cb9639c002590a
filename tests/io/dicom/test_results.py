"""From a study through the commands to derived series, as other tools read them."""

import logging

import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import (
    FLOW_AFFINE,
    IDENTIFIERS,
    PATIENT,
    SUV_PER_BQ_ML,
    read_derived,
    simulate_tube_flow,
    write_flair,
    write_pet,
    write_study,
)

from relumen import RelumenError
from relumen.cli import main
from relumen.deploy.study import process_study
from relumen.flow.inference.cases import find_flow_cases
from relumen.io.dicom.pet import PetSeries
from relumen.io.dicom.series import find_series

DERIVED_SERIES_NAMES = ["denoised", "mra", "pet", "sr_rl", "sr_ap", "sr_fh", "sr_mask"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study") / IDENTIFIERS[0])


@pytest.fixture(scope="module")
def results_directory(study, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("results")
    for command in (["flair"], ["flair"], ["flow"], ["mrpet", "--mra-upscale", "2"]):
        assert main([*command, str(study), "-o", str(output_directory)]) == 0
    return output_directory


def find_result(results_directory, name):
    (path,) = results_directory.glob(f"*/*_{name}")
    return path


@pytest.mark.parametrize("name", DERIVED_SERIES_NAMES)
def test_derived_series_is_valid_and_references_source_study(
    study, results_directory, dciodvfy, name
):
    source = pydicom.dcmread(study / "flair/S5I0")
    images = read_derived(find_result(results_directory, name))[1]
    assert dciodvfy(images[-1].filename) == []
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID", *PATIENT):
        assert images[0][keyword].value == source[keyword].value
    assert images[0].ImageType[0] == "DERIVED" and "research" in images[0].SeriesDescription
    assert len({image.SOPInstanceUID for image in images}) == len(images)
    assert {image.file_meta.MediaStorageSOPInstanceUID for image in images} == {
        image.SOPInstanceUID for image in images
    }
    (series_uid,) = {image.SeriesInstanceUID for image in images}
    assert series_uid not in {
        series.first.get_text("SeriesInstanceUID") for series in find_series(study)
    }


@pytest.mark.parametrize("name", ["denoised", "mra", "pet", "sr_mask"])
def test_dcm2niix_round_trip_preserves_values_and_affine(results_directory, dcm2niix, name):
    converted = dcm2niix(find_result(results_directory, name))
    expected = nibabel.as_closest_canonical(
        nibabel.load(find_result(results_directory, f"{name}.nii.gz"))
    )
    np.testing.assert_allclose(converted.affine, expected.affine, atol=1e-3)
    voxels = expected.get_fdata()
    np.testing.assert_allclose(converted.get_fdata(), voxels, atol=voxels.max() / 60_000)


def test_velocity_is_in_cm_s_along_patient_axes(results_directory):
    components = [
        read_derived(find_result(results_directory, f"sr_{name}"))[0] for name in ("rl", "ap", "fh")
    ]
    centre = np.array([component.reshape(2, 24, 36, 32)[0, 12, 18, 16] for component in components])
    expected = 100 * FLOW_AFFINE[:3, :3] / 1.5 @ simulate_tube_flow()[0, :, 8, 9, 6]
    np.testing.assert_allclose(centre, expected, atol=6)
    (case,) = find_flow_cases(find_result(results_directory, "sr_rl").parent, [1110, 1111, 1112])[
        -1:
    ]
    with case.open() as series:
        stored = nibabel.load(find_result(results_directory, "sr_v.nii.gz")).get_fdata()[..., 1]
        np.testing.assert_allclose(series.read_velocity(1)[1], stored, atol=5e-4)


def test_derived_pet_preserves_suv_factors(results_directory):
    pet, suv = (
        nibabel.load(find_result(results_directory, f"{n}.nii.gz")).get_fdata()
        for n in ("pet", "suv")
    )
    np.testing.assert_allclose(suv, SUV_PER_BQ_ML * pet, rtol=1e-5)
    derived = PetSeries.of(find_series(find_result(results_directory, "pet"))[0])
    np.testing.assert_allclose(derived.suv_factors(), SUV_PER_BQ_ML, rtol=1e-6)


def test_paths_records_and_reports_omit_identifiers(results_directory):
    for path in results_directory.rglob("*"):
        content = path.read_text() if path.suffix in (".json", ".html") else ""
        assert not [word for word in IDENTIFIERS if word in f"{path} {content}"]


@pytest.mark.filterwarnings("ignore:Invalid value", "ignore:The value length", "ignore:The PN")
def test_invalid_identifiers_are_not_logged(tmp_path, caplog, capfd, recwarn):
    invalid_attributes = {
        "PatientBirthDate": "19470316x",
        "PatientName": "Zyxwvu" * 20,
        "PatientSex": "Zyxwvu",
    }
    write_flair(tmp_path / "in", **invalid_attributes)
    write_pet(tmp_path / "in", frame_count=1, PatientWeight=None, **invalid_attributes)
    caplog.clear()
    recwarn.clear()
    with caplog.at_level(logging.DEBUG):
        assert main(["mrpet", str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 0
    output = f"{caplog.text} {capfd.readouterr()} {[str(w.message) for w in recwarn]}"
    assert "no SUV: it has no PatientWeight" in output
    assert not [word for word in IDENTIFIERS if word in output]


def test_deploy_rejects_study_without_matching_series(study, flair_bundle, tmp_path):
    with pytest.raises(RelumenError, match="no series meets the rules"):
        process_study(flair_bundle, study, tmp_path / "out", [{"SeriesDescription": "dwi"}], {})
    assert not (tmp_path / "out").exists()
