"""Recognition of the MR and PET files that have no reserved name."""

import json
import re
from contextlib import suppress
from pathlib import Path

from relumen.io.nifti import get_nifti_stem
from relumen.io.raw import is_raw_mr

PET_WORDS = {"pet", "suv"}
ANGIOGRAM_WORDS = {"angio", "tof"}


def get_case_name(path: Path) -> str:
    """Return the file name of `path` without its extension."""
    return get_nifti_stem(path) or path.stem


def is_scan_file(path: Path) -> bool:
    """Return whether a file that the user names is a case.

    An unknown `.dat` file counts too, so that it gets the error of the twix reader.
    """
    from pydicom.misc import is_dicom

    if get_nifti_stem(path) is not None or is_raw_mr(path):
        return True
    return path.suffix.lower() == ".dat" and not is_dicom(path)


def is_input_image(path: Path) -> bool:
    """Return whether `path` is a NIfTI file, other than an output of an earlier run."""
    case_name = path.parent.name
    is_result = (
        path.name.startswith(f"{case_name}_") and (path.parent / f"{case_name}.json").exists()
    )
    return get_nifti_stem(path) is not None and path.is_file() and not is_result


def is_pet_image(path: Path) -> bool:
    """Return whether a NIfTI file is PET, by its dcm2niix sidecar or else by its name."""
    if (stem := get_nifti_stem(path)) is None:
        return False
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return json.loads(path.with_name(f"{stem}.json").read_bytes())["Modality"] in ("PT", "PET")
    words = _split_words(stem)
    return bool(words & PET_WORDS) and not words & (ANGIOGRAM_WORDS | {"mra"})


def find_mr_files(paths: list[Path]) -> list[Path]:
    """Return the raw MR among `paths`, or else the NIfTI files that are named as angiograms."""
    return [path for path in paths if is_raw_mr(path)] or [
        path
        for path in paths
        if is_input_image(path)
        and _split_words(path.name) & ANGIOGRAM_WORDS
        and not is_pet_image(path)
    ]


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
