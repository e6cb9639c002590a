"""One image of a DICOM file, with the same interface for classic and enhanced files."""

import itertools
import logging
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from relumen.errors import RelumenError
from relumen.io.dicom.files import read_pixels
from relumen.io.dicom.labels import describe_file

if TYPE_CHECKING:
    from pydicom import Dataset

SIEMENS_FLOW_TAGS = (0x00511014, 0x00211129, 0x00211029)
DECAY_TIME_TAGS = (0x0009100D, 0x00711022)  # GE's and Siemens's
PHILIPS_SUV = 0x70531000
PHILIPS_ACTIVITY = 0x70531009
PHILIPS_PC_VELOCITY = 0x2001101A
PHILIPS_SCANNING_SEQUENCE = 0x2005106E
GE_COLLAPSE_FLAG = 0x00431030
GE_VENC = 0x001910CC
_PHILIPS_FRAME_SEQUENCE = 0x2005140F
_PRIVATE_TAGS = (
    *SIEMENS_FLOW_TAGS,
    *DECAY_TIME_TAGS,
    PHILIPS_SUV,
    PHILIPS_ACTIVITY,
    PHILIPS_PC_VELOCITY,
    PHILIPS_SCANNING_SEQUENCE,
    GE_COLLAPSE_FLAG,
    GE_VENC,
)
# A directory may hold thousands of files, so only these attributes are retained.
_KEYWORDS = """
    SOPInstanceUID SeriesInstanceUID StudyInstanceUID FrameOfReferenceUID SeriesNumber Modality
    Manufacturer SeriesDescription ProtocolName SequenceName ImageType FrameType InstanceNumber
    ComplexImageComponent Rows Columns PixelSpacing SliceThickness ImagePositionPatient
    ImageOrientationPatient RescaleSlope RescaleIntercept RescaleType RealWorldValueSlope
    RealWorldValueIntercept TriggerTime NominalCardiacTriggerDelayTime TemporalPositionIndex
    TemporalPositionIdentifier FrameReferenceTime VelocityEncodingDirection AngioFlag
    VelocityEncodingMaximumValue RepetitionTime EchoTime EffectiveEchoTime Units SUVType
    DecayCorrection DecayCorrected DecayCorrectionDateTime DecayFactor CorrectedImage SeriesDate
    SeriesTime AcquisitionDate AcquisitionTime FrameAcquisitionDateTime ActualFrameDuration
    FrameAcquisitionDuration RadionuclideTotalDose RadionuclideHalfLife PatientWeight PatientSize
    RadiopharmaceuticalStartTime RadiopharmaceuticalStartDateTime PatientSex StudyDate
    Radiopharmaceutical SeriesType ImageIndex NumberOfTimeSlots FrameTime LowRRValue HighRRValue
    BeatRejectionFlag TriggerSourceOrType CardiacFramingType PVCRejection SkipBeats HeartRate
    IntervalsAcquired IntervalsRejected NominalInterval RRIntervalTimeNominal
    NominalPercentageOfCardiacPhase NominalPercentageOfRespiratoryPhase RespiratoryIntervalTime
    NominalRespiratoryTriggerDelayTime AttenuationCorrected DetectorNormalizationCorrection
    ScatterCorrected RandomsCorrected DeadTimeCorrected GantryMotionCorrected
    PatientMotionCorrected CountLossNormalizationCorrected NonUniformRadialSamplingCorrected
    SensitivityCalibrated SpacingBetweenSlices
""".split()  # noqa: SIM905
_SEQUENCES = (
    "RadiopharmaceuticalInformationSequence",
    "RealWorldValueMappingSequence",
    "MRVelocityEncodingSequence",
)
_MAPPED_UNITS = ("cm/s", "mm/s", "m/s", "Bq/ml", "g/ml{SUVbw}")
_MALFORMED = "malformed"
Values = Mapping[str | int, Any]


@dataclass(frozen=True, eq=False)
class DicomImage:
    """One image of a file.

    Args:
        path: The file. It may name the patient, so messages use `label`.
        index: The frame's index in the file.
        values: Attributes by keyword, or by tag if private. Empty attributes are left out.
        source: The input that the file was found in, with the patient's identifiers redacted.
        identifiers: The identifiers that are redacted.
        tile: The row and column of a slice within a mosaic.
    """

    path: Path = field(repr=False)
    index: int
    values: Values = field(repr=False)
    source: Path = Path()
    identifiers: frozenset[str] = field(default=frozenset(), repr=False)
    tile: tuple[int, int] | None = None

    @property
    def series_number(self) -> int:
        with suppress(ValueError):
            return int(self._parse_numbers("SeriesNumber", 1)[0])
        return 0

    @property
    def label(self) -> str:
        instance_number = self.get_text("InstanceNumber")
        instance = f", instance {instance_number}" if instance_number.isdigit() else ""
        file = describe_file(self.path, self.identifiers)
        return f"{self.source}, series {self.series_number}{instance}, {file}"

    def get_text(self, *keys: str | int) -> str:
        """Return the values of those `keys` that are present, joined by backslashes."""
        present_values = (self.values[key] for key in keys if key in self.values)
        return "\\".join(map(to_text, present_values))

    def get_number(self, *keys: str | int) -> float | None:
        """Return the value of the first of `keys` that is present, or else None."""
        key = next((key for key in keys if key in self.values), None)
        return None if key is None else float(self.get_numbers(key, 1)[0])

    def require_positive(self, keyword: str) -> float:
        """Return a numeric attribute, and raise if it is missing or not positive."""
        if (value := self.get_number(keyword) or 0) <= 0:
            raise RelumenError(f"it has no {keyword}")
        return value

    def get_numbers(self, key: str | int, count: int) -> NDArray[np.float64]:
        """Return the `count` finite values of `key`, and raise if they are missing or malformed."""
        try:
            return self._parse_numbers(key, count)
        except ValueError:
            name = key if isinstance(key, str) else f"private attribute {key:08X}"
            raise RelumenError(f"{self.label}: its {name} is missing or malformed") from None

    def _parse_numbers(self, key: str | int, count: int) -> NDArray[np.float64]:
        return np.asarray_chkfinite(np.array(self.get_text(key).split("\\"), float).reshape(count))

    @property
    def image_types(self) -> set[str]:
        """The values of FrameType, or else ImageType, and of ComplexImageComponent."""
        key = "FrameType" if "FrameType" in self.values else "ImageType"
        return set(self.get_text(key, "ComplexImageComponent").upper().split("\\"))

    @property
    def is_magnitude(self) -> bool:
        return not self.image_types & {
            "P",
            "PHASE",
            "VELOCITY",
            "VELOCITY MAP",
            "REAL",
            "IMAGINARY",
        }

    @property
    def mapped_unit(self) -> str | None:
        """The unit of the real world value mapping, which then overrides the rescale attributes."""
        unit = self.get_text("unit")
        return unit if unit in _MAPPED_UNITS and "RealWorldValueSlope" in self.values else None

    @property
    def slope_and_intercept(self) -> tuple[float, float]:
        prefix = "RealWorldValue" if self.mapped_unit else "Rescale"
        return self.get_number(f"{prefix}Slope") or 1.0, self.get_number(
            f"{prefix}Intercept"
        ) or 0.0


def to_text(value: Any) -> str:
    """Format an attribute's value, with backslashes between multiple values."""
    if isinstance(value, bytes):  # a private attribute whose type the file does not give
        return value.decode("latin-1").strip("\0 ")
    is_multi_valued = hasattr(value, "append") or isinstance(value, tuple)
    return "\\".join(map(str, value)) if is_multi_valued else str(value)


def read_images(path: Path, header: "Dataset") -> list[DicomImage]:
    """Create an image for each frame of the file at `path`, whose attributes are `header`."""
    shared_values = _extract_attributes(header) | _read_philips_frame_sequence(header)
    for keyword in _SEQUENCES:
        if items := header.get(keyword):
            shared_values |= _extract_attributes(items[0])
    for groups in header.get("SharedFunctionalGroupsSequence") or []:
        shared_values |= _extract_functional_groups(groups)
    frames = header.get("PerFrameFunctionalGroupsSequence")
    values = (
        [ChainMap(_extract_functional_groups(groups), shared_values) for groups in frames]
        if frames
        else [shared_values]
    )
    return [DicomImage(path, index, frame_values) for index, frame_values in enumerate(values)]


def read_image_pixels(images: Sequence[DicomImage]) -> list[NDArray[Any]]:
    """Return the stored values of each image, shaped (rows, columns)."""
    arrays = []
    for path, group in itertools.groupby(images, lambda image: image.path):
        file_images = list(group)
        indices = sorted({image.index for image in file_images})
        try:
            with suppress_dicom_warnings():
                frames = dict(zip(indices, read_pixels(path, indices), strict=True))
        except Exception as error:  # each decoder has its own error types
            raise RelumenError(f"{file_images[0].label}: {_describe_pixel_error(error)}") from None
        arrays += [_crop_tile(frames[image.index], image) for image in file_images]
    return arrays


def _describe_pixel_error(error: Exception) -> str:
    if isinstance(error, RelumenError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    return f"its pixels are truncated or cannot be decoded ({' '.join(str(error).split())})"


def _crop_tile(frame: NDArray[Any], image: DicomImage) -> NDArray[Any]:
    if frame.ndim != 2:
        raise RelumenError(f"{image.label}: is a colour image")
    if image.tile is None:
        return frame
    row_count = image.values["Rows"]
    column_count = image.values["Columns"]
    first_row, first_column = np.multiply(image.tile, (row_count, column_count))
    return frame[first_row : first_row + row_count, first_column : first_column + column_count]


@contextmanager
def suppress_dicom_warnings() -> Iterator[None]:
    """Silence pydicom, whose warnings quote values such as patient names."""
    from pydicom.config import disable_value_validation

    logger = logging.getLogger("pydicom")
    level = logger.level
    try:
        logger.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings(action="ignore"), disable_value_validation():
            yield
    finally:
        logger.setLevel(level)


def _extract_functional_groups(groups: "Dataset") -> dict[str | int, Any]:
    values = _read_philips_frame_sequence(groups)
    for tag in sorted(groups.keys()):
        try:
            group = groups[tag]
        except Exception:  # as in `_extract_attributes`
            continue
        if group.VR == "SQ" and group.value:
            # Philips repeats standard attributes in a private group, with other meanings.
            values |= _extract_attributes(group.value[0], only_private=group.is_private)
    return values


def _read_philips_frame_sequence(dataset: "Dataset") -> dict[str | int, Any]:
    """Return the flow attributes in Philips's (2005,140F), as `Philips<keyword>`."""
    from pydicom import Dataset
    from pydicom.values import convert_SQ

    if _PHILIPS_FRAME_SEQUENCE not in dataset:
        return {}
    items = dataset[_PHILIPS_FRAME_SEQUENCE].value
    if isinstance(items, bytes):  # an unknown VR is encoded as implicit little endian
        try:
            items = convert_SQ(items, is_implicit_VR=True, is_little_endian=True)
        except (OSError, EOFError, ValueError):
            return {}
    if not items or not isinstance(items[0], Dataset):
        return {}
    keywords = ("VelocityEncodingDirection", "ImageType")
    return {f"Philips{key}": value for key in keywords if (value := items[0].get(key))}


@cache
def _get_keys_by_tag(only_private: bool) -> dict[Any, Any]:
    from pydicom.datadict import tag_for_keyword

    standard = {} if only_private else {tag_for_keyword(name): name for name in _KEYWORDS}
    return {**standard, **{tag: tag for tag in _PRIVATE_TAGS}}


def _extract_attributes(item: "Dataset", only_private: bool = False) -> dict[str | int, Any]:
    keys_by_tag = _get_keys_by_tag(only_private)
    values: dict[str | int, Any] = {}
    for tag in keys_by_tag.keys() & map(int, item.keys()):
        try:
            if not (element := item[tag]).is_empty:
                values[keys_by_tag[tag]] = element.value
        except Exception:  # a malformed value is an error only where it is used
            values[keys_by_tag[tag]] = _MALFORMED
    if codes := item.get("MeasurementUnitsCodeSequence"):
        values["unit"] = codes[0].get("CodeValue")
    if codes := item.get("RadiopharmaceuticalCodeSequence"):
        values["tracer_code"] = codes[0].get("CodeMeaning") or codes[0].get("CodeValue") or ""
    return values
