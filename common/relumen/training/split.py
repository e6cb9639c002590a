"""Splitting of subjects into training and validation sets."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from relumen.errors import RelumenError


class SubjectItem(Protocol):
    """An item that belongs to one subject."""

    @property
    def subject(self) -> str: ...


def split_directory[ScanT: SubjectItem](
    find_scans: Callable[[Path], Sequence[ScanT]],
    directory: Path,
    validation: float | str | Sequence[str],
    seed: int,
    test: str | Sequence[str] = (),
) -> tuple[Sequence[ScanT], Sequence[ScanT]]:
    """Return the training and validation scans that `find_scans` finds in `directory`.

    Subdirectories named `train` and `validation` define the split if both exist. The subject named
    `test`, and the subjects listed in the argument `test`, are excluded.
    """
    if is_split(directory):
        if test:
            raise RelumenError(
                f"test cannot be set, since {directory} has train and validation subdirectories; "
                f"move {test} to a subdirectory named test"
            )
        return find_scans(directory / "train"), find_scans(directory / "validation")
    scans = find_scans(directory)
    excluded_subjects = {
        "test",
        *_validate_subject_names(test, {scan.subject for scan in scans}, "test"),
    }
    included_scans = [scan for scan in scans if scan.subject not in excluded_subjects]
    return split_by_subject(included_scans, validation, seed, directory)


def is_split(directory: Path) -> bool:
    """Return whether `directory` has the subdirectories `train` and `validation`."""
    return (directory / "train").is_dir() and (directory / "validation").is_dir()


def split_by_subject[ScanT: SubjectItem](
    scans: Sequence[ScanT], validation: float | str | Sequence[str], seed: int, directory: Path
) -> tuple[list[ScanT], list[ScanT]]:
    """Return training and validation scans; `validation` is a fraction of subjects, or names."""
    subjects = sorted({scan.subject for scan in scans})
    if isinstance(validation, float):
        validation_subjects = set(
            random.Random(seed).sample(subjects, math.ceil(validation * len(subjects)))
        )
    else:
        validation_subjects = _validate_subject_names(validation, set(subjects), "validation")
    if not 0 < len(validation_subjects) < len(subjects):
        raise RelumenError(
            f"{directory}: training and validation need at least one subject each, "
            f"got {', '.join(subjects)}; use one directory per subject"
        )
    return (
        [scan for scan in scans if scan.subject not in validation_subjects],
        [scan for scan in scans if scan.subject in validation_subjects],
    )


def _validate_subject_names(
    value: str | Sequence[str], subjects: set[str], setting: str
) -> set[str]:
    names = {str(name) for name in (value if isinstance(value, list | tuple) else [value])}
    if unknown := names - subjects:
        available = ", ".join(sorted(subjects))
        raise RelumenError(f"{setting}: no subject {min(unknown)}; found {available}")
    return names
