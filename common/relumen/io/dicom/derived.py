"""The writer of a derived series, with one file per slice."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import affines
from numpy.typing import NDArray

from relumen.data.volume import LPS_TO_RAS
from relumen.io.dicom.files import read_decoded_header
from relumen.io.dicom.images import DicomImage, suppress_dicom_warnings
from relumen.io.dicom.patient_study import copy_patient_and_study
from relumen.io.dicom.series import MANUFACTURER

_SOP_CLASSES = {"MR": "1.2.840.10008.5.1.4.1.1.4", "PT": "1.2.840.10008.5.1.4.1.1.128"}
_NOTICE = "For research only; not for diagnosis."
_SERIES_NUMBER_OFFSET = 1000
Attributes = Mapping[str, Any]


class DerivedSeries:
    """A series with the patient, study and frame of reference of `source`, and new UIDs.

    Args:
        directory: The output directory, which must not exist.
        source: An image of the input series.
        content: What the images show, for the series description.
        provenance: The provenance of the case's record.
        attributes: The attributes that the modality requires.
        series_index: Added to the series number, to distinguish several series of one source.
    """

    def __init__(
        self,
        directory: Path,
        source: DicomImage,
        content: str,
        provenance: Mapping[str, Any],
        attributes: Attributes,
        series_index: int = 0,
    ) -> None:
        from pydicom import Dataset, FileMetaDataset
        from pydicom.uid import ExplicitVRLittleEndian, generate_uid

        self.directory = directory
        self.instance_count = 0
        modality = source.get_text("Modality")
        directory.mkdir()
        with suppress_dicom_warnings():
            # Decoded, or names in nested items would keep the source's encoding.
            header = read_decoded_header(source.path)
            # Seeded, so that the derived series of one source share a study.
            substitute_uid = generate_uid(
                entropy_srcs=[source.get_text("SOPInstanceUID"), str(source.path)]
            )
            header.StudyInstanceUID = header.get("StudyInstanceUID") or substitute_uid
            image: Any = Dataset()
            image.file_meta = FileMetaDataset()
            image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            copy_patient_and_study(header, image)
            related = Dataset()
            related.StudyInstanceUID = image.StudyInstanceUID
            related.SeriesInstanceUID = header.get("SeriesInstanceUID")
            related.PurposeOfReferenceCodeSequence = []
            weights_sha256 = provenance["weights_sha256"] or "none"
            derivation = f"{content}; weights' SHA-256: {weights_sha256}. {_NOTICE}"
            now = datetime.now()
            series_number = _SERIES_NUMBER_OFFSET + 10 * source.series_number + series_index
            image.update(
                {
                    "SpecificCharacterSet": "ISO_IR 192",
                    "SOPClassUID": _SOP_CLASSES[modality],
                    "InstanceCreationDate": f"{now:%Y%m%d}",
                    "InstanceCreationTime": f"{now:%H%M%S.%f}",
                    "Modality": modality,
                    "Manufacturer": MANUFACTURER,
                    "ManufacturerModelName": provenance["bundle"],
                    "SoftwareVersions": provenance["bundle_version"],
                    "ContentQualification": "RESEARCH",
                    "SeriesInstanceUID": generate_uid(None),
                    "SeriesNumber": series_number,
                    "SeriesDescription": f"{MANUFACTURER} {content} (research)",
                    "FrameOfReferenceUID": header.get("FrameOfReferenceUID") or generate_uid(None),
                    "PositionReferenceIndicator": header.get("PositionReferenceIndicator"),
                    "RelatedSeriesSequence": [related] if related.SeriesInstanceUID else [],
                    "SeriesDate": f"{now:%Y%m%d}",
                    "SeriesTime": f"{now:%H%M%S}",
                    "ContentDate": f"{now:%Y%m%d}",
                    "ContentTime": f"{now:%H%M%S}",
                    "BodyPartExamined": header.get("BodyPartExamined"),
                    "ImageComments": _NOTICE,
                    "DerivationDescription": derivation,
                    "SamplesPerPixel": 1,
                    "PhotometricInterpretation": "MONOCHROME2",
                    "BitsAllocated": 16,
                    "BitsStored": 16,
                    "HighBit": 15,
                    **attributes,
                }
            )
            image.remove_private_tags()  # in copied sequences; anonymisers often miss them
            if not image.BodyPartExamined:
                image.Laterality = None
        self.image = image

    def append_volume(
        self,
        voxels: NDArray[Any],
        affine: NDArray[np.float64],
        is_signed: bool,
        slice_attributes: Sequence[Attributes] = (),
        slope: float | None = None,
    ) -> None:
        """Write a file for each slice of a volume.

        Args:
            voxels: (x, y, z) real values.
            affine: From voxel indices to RAS millimetres.
            is_signed: Whether to store signed integers.
            slice_attributes: Additional attributes of each slice.
            slope: The rescale slope. By default the values span the 16-bit range.
        """
        from pydicom.uid import generate_uid

        image = self.image
        lps_affine = LPS_TO_RAS @ affine
        spacing_mm = affines.voxel_sizes(affine)
        limits = np.iinfo(np.int16 if is_signed else np.uint16)
        slope = round_decimal_string(slope or float(np.abs(voxels).max() or 1) / limits.max)
        stored = (voxels.T / np.float32(slope)).round().clip(limits.min, limits.max)
        with suppress_dicom_warnings():
            image.Columns, image.Rows = voxels.shape[:2]
            image.PixelRepresentation = int(is_signed)
            image.RescaleSlope = slope
            image.RescaleIntercept = 0
            image.PixelSpacing = round_decimal_strings(spacing_mm[1::-1])
            image.SliceThickness = round_decimal_string(spacing_mm[2])
            image.ImageOrientationPatient = round_decimal_strings(
                (lps_affine[:3, :2] / spacing_mm[:2]).T.ravel()
            )
            for index, pixels in enumerate(stored.astype(limits.dtype)):
                self.instance_count += 1
                image.update(dict(slice_attributes[index]) if slice_attributes else {})
                image.InstanceNumber = self.instance_count
                image.SOPInstanceUID = generate_uid(None)
                image.ImagePositionPatient = round_decimal_strings(
                    lps_affine[:3, 3] + index * lps_affine[:3, 2]
                )
                image.add_new("PixelData", "OW", pixels.tobytes())
                image.save_as(
                    self.directory / f"{self.instance_count:05d}.dcm", enforce_file_format=True
                )


def compute_display_window(voxels: NDArray[Any]) -> dict[str, float]:
    """Compute the window attributes that span 0 to the 99.9th percentile."""
    upper_limit = float(np.percentile(voxels[..., ::2, ::2, ::2], 99.9))
    centre, width = round_decimal_strings([upper_limit / 2, max(upper_limit, 1)])
    return {"WindowCenter": centre, "WindowWidth": width}


def round_decimal_string(value: float) -> float:
    """Round `value` to fit the 16 characters of a DICOM decimal string."""
    return float(f"{value:.9g}")


def round_decimal_strings(values: Iterable[float]) -> list[float]:
    """Apply `round_decimal_string` to each value."""
    return [round_decimal_string(value) for value in values]
