"""Names of DICOM files and directories for messages. Exports name both after the patient."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

REDACTED = "<patient>"
_IDENTIFYING_KEYWORDS = ("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
_MIN_NAME_LENGTH = 2
_MIN_ID_LENGTH = 3
_MIN_SUBSTRING_LENGTH = 5  # a shorter identifier matches only as a whole word or number
_SERIAL_FILE_NAME = re.compile(r"(?:i|im|img|image|mr|pt|s\d{1,3}i)?[_-]?\d{1,5}(?:\.dcm|\.ima)?")


def read_identifiers(header: "Dataset") -> set[str]:
    """Return the components of the patient's name, and the patient's IDs, in normalised form."""
    identifiers = set()
    with suppress(Exception):  # the header may be damaged
        name_components = re.findall(
            r"[^\W_]+", _normalise_text(str(header.get("PatientName") or ""))
        )
        identifiers |= {
            component for component in name_components if len(component) >= _MIN_NAME_LENGTH
        }
        identifiers |= {"".join(name_components), "".join(name_components[::-1])} - {
            "",
            *name_components,
        }
        values = (_normalise_text(str(header.get(key) or "")) for key in _IDENTIFYING_KEYWORDS)
        identifiers |= {value for value in values if len(value) >= _MIN_ID_LENGTH}
    return identifiers


def redact_path(path: Path, identifiers: Collection[str]) -> Path:
    """Replace each component of `path` that contains one of `identifiers`."""
    return Path(
        *(
            REDACTED if _is_identifying(component, identifiers) else component
            for component in path.parts
        )
    )


def describe_file(path: Path, identifiers: Collection[str]) -> str:
    """Describe a file by its name if that is a serial number, and otherwise by its size."""
    is_serial = _SERIAL_FILE_NAME.fullmatch(path.name.lower())
    if is_serial and not _is_identifying(path.name, identifiers):
        return f"file {path.name}"
    try:
        return f"a file of {path.stat().st_size} bytes"
    except OSError:
        return "a file"


def _is_identifying(component: str, identifiers: Collection[str]) -> bool:
    text = _normalise_text(component)
    words = {*re.findall(r"[^\W\d_]+|\d+", text), *re.findall(r"[^\W_]+", text), text}
    return any(
        identifier in words or (len(identifier) >= _MIN_SUBSTRING_LENGTH and identifier in text)
        for identifier in identifiers
    )


def _normalise_text(text: str) -> str:
    """Remove letter case and accents, as exporters do."""
    characters = unicodedata.normalize("NFKD", text.strip().casefold())
    return "".join(character for character in characters if not unicodedata.combining(character))
