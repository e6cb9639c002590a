"""The MR and PET series in a directory."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from relumen.errors import RelumenError
from relumen.io.dicom.extra_images import remove_localisers, remove_repeated_slices
from relumen.io.dicom.files import (
    has_dicom_signature,
    has_pixel_data,
    is_dicom_candidate,
    read_header,
)
from relumen.io.dicom.images import DicomImage, read_images, suppress_dicom_warnings
from relumen.io.dicom.labels import describe_file, read_identifiers, redact_path
from relumen.io.dicom.mosaic import unpack_mosaic
from relumen.io.discovery import walk_directory

if TYPE_CHECKING:
    from pydicom import FileDataset

logger = logging.getLogger(__name__)
MANUFACTURER = "Relumen"  # the Manufacturer of derived series
_MAX_SEARCH_DEPTH = 6
_MODALITIES_BY_CLASS = {
    f"1.2.840.10008.5.1.4.1.1.{suffix}": modality
    for modality, suffixes in {"MR": ("4", "4.1", "4.4"), "PT": ("128", "128.1", "130")}.items()
    for suffix in suffixes
}
_SERIES_KEYS = ("StudyInstanceUID", "SeriesNumber", "SeriesDescription", "Modality")
_SOP_CLASS_TAG = 0x00080016
_MODALITY_TAG = 0x00080060
_NOT_DICOM = "is damaged, or is not DICOM despite its extension"
_DAMAGED = "is a truncated or damaged DICOM file"


@dataclass(frozen=True)
class UnreadableFile:
    """`description` names the file and the reason, without the patient's identifiers."""

    path: Path = field(repr=False)
    description: str

    def create_error(self, context: object) -> RelumenError:
        return RelumenError(f"{context}: {self.description}; replace or move it")


@dataclass(frozen=True, eq=False)
class Series:
    """The images of a series, and the unreadable files in its directories that may belong to it."""

    images: Sequence[DicomImage]
    unreadable_files: Sequence[UnreadableFile] = ()
    key: str = field(default="", repr=False)  # its UID, or a substitute

    @property
    def first(self) -> DicomImage:
        return self.images[0]

    @property
    def name(self) -> str:
        """An anonymous identifier that is the same in every run."""
        return hashlib.sha256(self.key.encode(errors="replace")).hexdigest()[:16]

    @property
    def number(self) -> int:
        return self.first.series_number

    @property
    def modality(self) -> str:
        return self.first.get_text("Modality")

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(image.path for image in self.images))

    @property
    def label(self) -> str:
        return f"{self.first.source}, {self}"

    def __str__(self) -> str:
        return f"series {self.number} ({self.name})"


@dataclass(frozen=True)
class DicomContents:
    """The series in an input.

    Args:
        source: The input's path for messages, with the patient's identifiers redacted.
        unreadable_files: The files that have no series in their directory.
    """

    source: Path
    series: list[Series]
    unreadable_files: list[UnreadableFile]


def find_series(source: Path) -> list[Series]:
    """Return the series of `read_dicom_contents`, and raise if it has `unreadable_files`."""
    contents = read_dicom_contents(source)
    if contents.unreadable_files:
        raise contents.unreadable_files[0].create_error(contents.source)
    return contents.series


def read_dicom_contents(source: Path) -> DicomContents:
    """Read the headers in a directory and those below it. A single file selects its series."""
    if source.is_dir():
        paths = walk_directory(source, is_dicom_candidate, _MAX_SEARCH_DEPTH)
    elif source.is_file() and is_dicom_candidate(source):
        paths = walk_directory(source.parent, is_dicom_candidate, 0)
    else:
        return DicomContents(source, [], [])
    images, reasons, identifiers = _read_files(paths)
    label = redact_path(source, identifiers)
    unreadable_files = [
        UnreadableFile(path, f"{describe_file(path, identifiers)} {reason}")
        for path, reason in reasons.items()
    ]
    groups: dict[str, list[DicomImage]] = defaultdict(list)
    for image in images:
        groups[_get_series_key(image)].append(replace(image, source=label, identifiers=identifiers))
    if source.is_file():
        groups = {
            key: group for key, group in groups.items() if source in (image.path for image in group)
        }
        if not groups and source not in reasons:
            raise RelumenError(f"{label}: is DICOM, but not an MR or PET image")
    series = [_create_series(key, group, unreadable_files) for key, group in groups.items()]
    assigned = {file for entry in series for file in entry.unreadable_files}
    unassigned = [
        file
        for file in unreadable_files
        if file not in assigned and (source.is_dir() or file.path == source)
    ]
    return DicomContents(label, sorted(series, key=lambda s: (s.number, s.name)), unassigned)


def _read_files(paths: Sequence[Path]) -> tuple[list[DicomImage], dict[Path, str], frozenset[str]]:
    """Return the MR and PET images, the reason for each unreadable file, and all identifiers."""
    images: list[DicomImage] = []
    reasons = {}
    identifiers: set[str] = set()
    for path in paths:
        try:
            with suppress_dicom_warnings():
                header = read_header(path)
                identifiers |= read_identifiers(header)
                images += _read_mr_or_pet_images(path, header)
        except RelumenError as error:
            reasons[path] = str(error)
        except Exception as error:  # a damaged file can raise any exception type
            if isinstance(error, OSError) and error.strerror:
                reasons[path] = f"cannot be read ({error.strerror})"
            elif has_dicom_signature(path):
                reasons[path] = _DAMAGED
            else:
                reasons[path] = _NOT_DICOM
    return images, reasons, frozenset(identifiers)


def _read_mr_or_pet_images(path: Path, header: "FileDataset") -> list[DicomImage]:
    """Return the images of an MR or PET file, and none for a file of another SOP class."""
    uids = [header.file_meta.get("MediaStorageSOPClassUID"), header.get("SOPClassUID")]
    sop_classes = [str(uid) for uid in uids if uid]
    modalities = map(_MODALITIES_BY_CLASS.get, sop_classes)
    modality = next(filter(None, modalities), None) if sop_classes else header.get("Modality")
    if modality not in _MODALITIES_BY_CLASS.values():
        if not sop_classes and not has_dicom_signature(path):
            raise RelumenError(_NOT_DICOM)
        if _ends_before_image_class(header, sop_classes):
            raise RelumenError("ends before it states an MR or PET SOP class, and may be truncated")
        return []
    if not (header.get("Rows") and header.get("Columns")):
        raise RelumenError("has no Rows or Columns" if has_pixel_data(path) else _DAMAGED)
    header.Modality = header.get("Modality") or modality
    return [tile for image in read_images(path, header) for tile in unpack_mosaic(image, header)]


def _ends_before_image_class(header: "FileDataset", sop_classes: Sequence[str]) -> bool:
    """Return whether the file may be an MR or PET image that is truncated before it says so."""
    last_tag = max(header.keys(), default=0)
    if not sop_classes:
        return last_tag <= _MODALITY_TAG
    is_prefix = any(uid.startswith(sop_classes[0]) for uid in _MODALITIES_BY_CLASS)
    return is_prefix and last_tag <= _SOP_CLASS_TAG


def _get_series_key(image: DicomImage) -> str:
    """Return the series' UID, or a substitute if an anonymiser has removed it."""
    return image.get_text("SeriesInstanceUID") or (
        f"{image.path.parent.resolve()}\\{image.get_text(*_SERIES_KEYS)}"
    )


def _create_series(
    key: str, images: Sequence[DicomImage], unreadable_files: Sequence[UnreadableFile]
) -> Series:
    directories = {image.path.parent for image in images}
    damaged = [file for file in unreadable_files if file.path.parent in directories]
    slices = remove_localisers(_remove_repeated_instances(images))
    series = Series(remove_repeated_slices(slices), damaged, key)
    if skipped_count := len(images) - len(series.images):
        logger.info("%s: skipped %d localiser or repeated images", series, skipped_count)
    return series


def _remove_repeated_instances(images: Sequence[DicomImage]) -> list[DicomImage]:
    """Keep one copy of each instance. Anonymisers may give different instances one UID."""
    unique_images: dict[object, DicomImage] = {}
    for image in images:
        instance = image.get_text("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")
        key = (instance, image.index) if "SOPInstanceUID" in image.values else image
        unique_images.setdefault(key, image)
    return list(unique_images.values())
