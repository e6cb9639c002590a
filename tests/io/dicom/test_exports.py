"""Series as archives, anonymisers and scanners export them."""

import logging
import shutil
import struct

import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import (
    LPS_TO_RAS,
    create_lps_affine,
    create_noisy_sphere,
    write_classic,
    write_flair,
    write_flow,
    write_pet,
)
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag

from relumen import RelumenError
from relumen.cli import main
from relumen.data.volume import reorient_to_ras
from relumen.flair.inference.cases import find_flair_cases
from relumen.flair.inference.runner import FlairInferenceRunner
from relumen.io.dicom.pet import PetSeries
from relumen.io.dicom.results import write_mr
from relumen.io.dicom.series import find_series
from relumen.io.dicom.stack import ImageStack

VOXELS = create_noisy_sphere((6, 8, 5)).astype(np.uint16)
PROVENANCE = {"bundle": "test", "bundle_version": "1", "weights_sha256": None}
PATIENT_DIRECTORY = "ZYXWVU_QUENTIN_ID7734901"


def read_stack(directory):
    (series,) = find_series(directory)
    return ImageStack.from_series(series)


def rewrite_files(directory, modify):
    for path in directory.iterdir():
        dataset = pydicom.dcmread(path)
        modify(dataset)
        dataset.save_as(path)


def remove_meta_group(dataset):
    dataset.preamble = None
    dataset.file_meta = FileMetaDataset()


def remove_sop_class(dataset):
    remove_meta_group(dataset)
    del dataset.SOPClassUID


def remove_uids(dataset):
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        delattr(dataset, keyword)


def add_malformed_values(dataset):
    elements = [
        ("PatientWeight", "DS", b"70,5"),
        ("EchoTime", "DS", b"n/a "),
        (0x180013, "US", b"1"),
    ]
    for keyword, vr, value in elements:
        tag = Tag(keyword)
        dataset[tag] = RawDataElement(tag, vr, len(value), value, 0, False, True)


MODIFICATIONS = {
    "no_preamble": lambda dataset: setattr(dataset, "preamble", None),
    "no_meta_group": remove_meta_group,
    "no_media_class": lambda dataset: delattr(dataset.file_meta, "MediaStorageSOPClassUID"),
    "no_transfer_syntax": lambda dataset: delattr(dataset.file_meta, "TransferSyntaxUID"),
    "no_sop_class": remove_sop_class,
    "no_uids": remove_uids,
    "one_instance_uid": lambda dataset: setattr(dataset, "SOPInstanceUID", "1.2.3"),
    "malformed_values": add_malformed_values,
}


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("name", MODIFICATIONS)
def test_intact_nonconformant_series_is_read_and_derived(tmp_path, name, syntax):
    write_classic(tmp_path / "in", 5, VOXELS[None], create_lps_affine(), syntax)
    rewrite_files(tmp_path / "in", MODIFICATIONS[name])
    stack = read_stack(tmp_path / "in")
    np.testing.assert_array_equal(stack.read_volume().numpy(), VOXELS)
    np.testing.assert_allclose(stack.affine, LPS_TO_RAS @ create_lps_affine(), atol=1e-5)
    write_mr(tmp_path / "out", stack.read_volume(), stack.first, "copy", PROVENANCE)
    np.testing.assert_allclose(read_stack(tmp_path / "out").read_values(0), VOXELS, atol=0.02)


@pytest.mark.parametrize("values", [[2, 1, 0, 0], [8, 0, 4, 0]])
def test_raw_counts_are_not_detected_as_dicom(tmp_path, values):
    np.array(values * 100, "<u2").tofile(tmp_path / "sinogram.s")
    assert find_series(tmp_path) == []


@pytest.mark.parametrize("name", ["no_meta_group_length", "rtstruct", "ExplVR_BigEndNoMeta"])
def test_intact_file_without_an_image_is_skipped(tmp_path, name):
    shutil.copy(f"{pydicom.data.data_manager.DATA_ROOT}/test_files/{name}.dcm", tmp_path)
    assert find_series(tmp_path) == []


def test_compressed_file_reports_missing_transfer_syntax(tmp_path):
    write_classic(tmp_path, 5, VOXELS[None], create_lps_affine(), uid.RLELossless)
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        (group_length,) = struct.unpack_from("<I", content, 140)
        path.write_bytes(content[144 + group_length :])
    with pytest.raises(RelumenError, match="no TransferSyntaxUID"):
        read_stack(tmp_path).read_volume()


@pytest.mark.parametrize("has_meta_group", [True, False])
def test_truncated_end_slice_is_never_skipped(tmp_path, has_meta_group):
    write_classic(tmp_path, 5, VOXELS[None, ..., :2], create_lps_affine())
    if not has_meta_group:
        rewrite_files(tmp_path, remove_meta_group)
    path = (tmp_path / "S5I0").rename(tmp_path / "0.dcm")
    content = path.read_bytes()
    for byte_count in range(0, len(content), 13):
        path.write_bytes(content[:byte_count])
        with pytest.raises(RelumenError, match=r"truncated|damaged"):
            read_stack(tmp_path).read_volume()


@pytest.mark.parametrize("image_type", [["DERIVED", "SECONDARY", "LOCALIZER"], ["ORIGINAL"]])
@pytest.mark.parametrize("shape", [(6, 8), (10, 10)])
def test_localiser_in_series_is_skipped(tmp_path, image_type, shape):
    write_classic(tmp_path / "b", 5, VOXELS[None], create_lps_affine())
    localiser = np.ones((1, *shape, 1), np.uint16)
    write_classic(
        tmp_path / "a", 5, localiser, create_lps_affine(degrees=(90, 0, 0)), ImageType=image_type
    )
    np.testing.assert_array_equal(read_stack(tmp_path).read_volume().numpy(), VOXELS)


def test_second_stack_in_series_is_rejected(tmp_path):
    write_classic(tmp_path / "a", 5, VOXELS[None], create_lps_affine())
    write_classic(tmp_path / "b", 5, VOXELS[None], create_lps_affine(degrees=(90, 0, 0)))
    with pytest.raises(RelumenError, match="differ in size, spacing or orientation"):
        read_stack(tmp_path)


def write_copy(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update({"SOPInstanceUID": uid.generate_uid(), "InstanceNumber": 99, **attributes})
    dataset.save_as(path.with_name(f"{path.name}_copy"))


@pytest.mark.parametrize(
    ("pattern", "attributes"), [("S5I2", {}), ("S5I2", {"AcquisitionTime": "1200"}), ("*", {})]
)
def test_repeated_slice_is_deduplicated(tmp_path, pattern, attributes):
    write_classic(tmp_path, 5, VOXELS[None], create_lps_affine())
    for path in list(tmp_path.glob(pattern)):
        write_copy(path, **attributes)
    np.testing.assert_array_equal(read_stack(tmp_path).read_volume().numpy(), VOXELS)


def test_repeated_slice_with_other_pixels_is_rejected(tmp_path):
    write_classic(tmp_path, 5, VOXELS[None], create_lps_affine())
    write_copy(tmp_path / "S5I2", PixelData=bytes(2 * 6 * 8))
    with pytest.raises(RelumenError, match="other pixels"):
        read_stack(tmp_path)


def test_dynamic_pet_keeps_equal_frames_and_drops_a_repeated_slice(tmp_path):
    frames = np.stack([VOXELS] * 3)
    write_classic(
        *(tmp_path, 9, frames, create_lps_affine()),
        get_image_attributes=lambda frame, _: {"AcquisitionTime": f"100{frame}00"},
        Modality="PT",
    )
    write_copy(tmp_path / "S9I4")
    np.testing.assert_array_equal(PetSeries.of(find_series(tmp_path)[0]).frames().numpy(), frames)


def encode_csa_header(elements):
    """Encode lists of numbers by name in Siemens's SV10 format."""
    content = b"SV10\4\3\2\1" + struct.pack("<II", len(elements), 77)
    for name, (vr, values) in elements.items():
        content += struct.pack("<64si4siii", name.encode(), len(values), vr, 0, len(values), 77)
        for value in values:
            text = f"{value:<15.8g}\0".encode()
            content += struct.pack("<4i", len(text), len(text), 77, len(text)) + text
    return content


def write_mosaic(directory, affine, has_csa_header=True):
    """Write the five slices of `VOXELS` in a grid of 3 x 3."""
    column_count, row_count, slice_count = VOXELS.shape
    tiles = np.pad(VOXELS, ((0, 0), (0, 0), (0, 9 - slice_count)))
    mosaic = np.block([[tiles[..., 3 * row + i].T for i in range(3)] for row in range(3)]).T
    mosaic_affine = affine.copy()
    mosaic_affine[:, 3] = affine @ [-column_count, -row_count, 0, 1]
    spacing_mm = np.linalg.norm(affine[:3, 2])
    csa_header = encode_csa_header(
        {
            "NumberOfImagesInMosaic": (b"US", [slice_count]),
            "SliceNormalVector": (b"FD", affine[:3, 2] / spacing_mm),
        }
    )
    private = {0x00290010: ("LO", "SIEMENS CSA HEADER"), 0x00291010: ("OB", csa_header)}
    write_classic(
        *(directory, 5, mosaic[None, ..., None], mosaic_affine),
        get_image_attributes=lambda *_: {
            "SliceThickness": 2,
            "SpacingBetweenSlices": round(spacing_mm, 6),
        },
        Manufacturer="SIEMENS",
        ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
        private=private if has_csa_header else {},
    )


@pytest.mark.parametrize(("step_mm", "degrees"), [(3, (12, -7, 20)), (-3, (85, 4, 95))])
def test_mosaic_is_unpacked_as_by_dcm2niix(tmp_path, dcm2niix, step_mm, degrees):
    affine = create_lps_affine((0.9, 1.1, step_mm), degrees)
    write_mosaic(tmp_path, affine)
    volume = reorient_to_ras(read_stack(tmp_path).read_volume())
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(VOXELS, LPS_TO_RAS @ affine))
    np.testing.assert_array_equal(volume.numpy(), expected.get_fdata())
    np.testing.assert_allclose(volume.affine, expected.affine, atol=1e-4)
    converted = dcm2niix(tmp_path)
    np.testing.assert_array_equal(volume.numpy(), converted.get_fdata())
    np.testing.assert_allclose(volume.affine, converted.affine, atol=1e-3)


def test_mosaic_without_csa_header_is_rejected(tmp_path):
    write_mosaic(tmp_path, create_lps_affine(), has_csa_header=False)
    with pytest.raises(RelumenError, match=r"series 5 .*mosaic"):
        read_stack(tmp_path)


def write_named_export(directory, write_series):
    """Return the files of a series that is named after its patient, as is its directory."""
    write_series(directory / PATIENT_DIRECTORY)
    paths = sorted((directory / PATIENT_DIRECTORY).iterdir())
    return [path.rename(path.with_name(f"Zyxwvu.MR.{path.name}.IMA")) for path in paths]


def assert_anonymous(text):
    assert not [word for word in ("zyxwvu", "quentin", "7734901") if word in text.lower()]


@pytest.mark.parametrize(
    ("command", "write_series", "byte_count", "ancestor_index"),
    [
        ("flair", write_flair, -50, 2),
        ("flair", write_flair, 400, 1),
        ("flair", write_flair, 400, 0),
        ("mrpet", lambda directory: write_pet(directory, frame_count=1), -50, 1),
        ("flow", lambda directory: write_flow(directory, "siemens"), -50, 2),
    ],
)
def test_errors_logs_and_records_omit_patient_identifiers(
    tmp_path, capsys, caplog, command, write_series, byte_count, ancestor_index
):
    path = write_named_export(tmp_path / "export", write_series)[-1]
    path.write_bytes(path.read_bytes()[:byte_count])
    source = [path, *path.parents][ancestor_index]
    with caplog.at_level(logging.INFO):
        assert main([command, str(source), "-o", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    assert str(tmp_path / "export") in message
    assert f"{path.stat().st_size} bytes" in message
    records = [f"{file}{file.read_text()}" for file in tmp_path.glob("out/*/*.json")]
    assert_anonymous("".join([message, caplog.text, *records]))


def test_deleted_file_error_omits_patient_identifiers(tmp_path, smooth_predictor, flair_bundle):
    path = write_named_export(tmp_path / "export", write_flair)[0]
    cases = find_flair_cases(tmp_path / "export")
    path.unlink()
    with pytest.raises(RelumenError, match="cannot be read") as error:
        FlairInferenceRunner(cases, smooth_predictor, tmp_path / "out", flair_bundle).run()
    assert_anonymous(str(error.value))


def test_series_listed_twice_has_distinct_anonymous_case_names(tmp_path):
    write_named_export(tmp_path / "a", write_flair)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "list.txt").write_text(f"a/{PATIENT_DIRECTORY}\nb/{PATIENT_DIRECTORY}")
    names = {case.name for case in find_flair_cases(tmp_path / "list.txt")}
    assert len(names) == 2
    assert_anonymous(" ".join(names))
