"""Conversion of a downloaded dataset to `<split>/<subject>/<scan>/` directories, resumably."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relumen.errors import RelumenError
from relumen.inference.batch import process_cases
from relumen.inference.provenance import read_record
from relumen.io.atomic import stage_files

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
RECORD_NAME = "source.json"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class DatasetCredit:
    """The origin of a dataset, which each case's record repeats."""

    name: str
    doi: str
    licence: str


@dataclass(frozen=True)
class DatasetCase:
    """One scan of a subject, and the downloaded files that it is prepared from."""

    split: str
    subject: str
    scan: str
    sources: tuple[Path, ...]

    @property
    def name(self) -> str:
        return f"{self.subject}_{self.scan}"

    def get_directory(self, output_dir: Path) -> Path:
        return output_dir / self.split / self.subject / self.scan


# Writes a case's images into a directory, and returns the measurements for its record.
type CaseWriter = Callable[[DatasetCase, Path], Mapping[str, Any]]


def assign_split(subject: str) -> str:
    """Return the split for the last digit of `subject`, so that it is equal in every download."""
    if subject.endswith(("0", "5")):
        return "test"
    return "validation" if subject.endswith("1") else "train"


def select_splits(
    cases: Sequence[DatasetCase], splits: Sequence[str], source: Path
) -> list[DatasetCase]:
    """Return the cases of `splits`, and raise if there are none."""
    if not (selected := [case for case in cases if case.split in splits]):
        raise RelumenError(f"{source}: has no subject in the split {' or '.join(splits)}")
    return selected


def prepare_cases(
    cases: Sequence[DatasetCase], write_case: CaseWriter, credit: DatasetCredit, output_dir: Path
) -> None:
    """Write each case that is not yet in `output_dir`, then raise one error for all failures."""
    _validate_output_directory(output_dir, credit)

    def prepare_case(case: DatasetCase) -> str:
        _prepare_case(case, write_case, credit, output_dir)
        return case.split

    outcome = process_cases(cases, prepare_case)
    case_counts = Counter(outcome.results)
    summary = ", ".join(f"{case_counts[split]} in {split}/" for split in SPLITS)
    logger.info(
        "Cases: %s. Credit %s, doi:%s (%s).", summary, credit.name, credit.doi, credit.licence
    )
    outcome.raise_failures()


def _validate_output_directory(output_dir: Path, credit: DatasetCredit) -> None:
    """Reject another dataset's directory, whose images a bundle would read as references."""
    for split in SPLITS:
        for path in (output_dir / split).glob(f"*/*/{RECORD_NAME}"):
            if (name := read_record(path).get("dataset", credit.name)) != credit.name:
                raise RelumenError(f"{output_dir}: holds {name}; choose another output directory")


def _prepare_case(
    case: DatasetCase, write_case: CaseWriter, credit: DatasetCredit, output_dir: Path
) -> None:
    for split in SPLITS:
        if split != case.split and (other := output_dir / split / case.subject).exists():
            raise RelumenError(
                f"{case.sources[0]}: belongs to {case.split}, but its subject is in {other}"
            )
    record = {
        "format_version": FORMAT_VERSION,
        "dataset": credit.name,
        "doi": credit.doi,
        "licence": credit.licence,
        "sources": [path.name for path in case.sources],
    }
    directory = case.get_directory(output_dir)
    if directory.exists() and any(directory.iterdir()):
        _validate_prepared_case(directory, record)
        return
    # A staged subdirectory appears in one rename, so a case is either absent or complete.
    with stage_files(directory.parent) as staging_directory:
        case_directory = staging_directory / directory.name
        case_directory.mkdir()
        measurements = write_case(case, case_directory)
        file_names = sorted(path.name for path in case_directory.iterdir())
        content = record | {"files": file_names, "measurements": measurements}
        (case_directory / RECORD_NAME).write_text(json.dumps(content, indent=2) + "\n")


def _validate_prepared_case(directory: Path, record: Mapping[str, Any]) -> None:
    previous = read_record(directory / RECORD_NAME)
    advice = "delete this directory, or choose another output directory"
    if any(previous.get(key) != record[key] for key in ("format_version", "sources")):
        sources = ", ".join(record["sources"])
        raise RelumenError(f"{directory}: was not prepared from {sources}; {advice}")
    for name in previous.get("files", []):
        if not (directory / name).is_file():
            raise RelumenError(f"{directory}: lacks {name}; {advice}")
