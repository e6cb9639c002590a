"""The summaries of the cases in an output directory, read from their records."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from relumen.data.quality import CaseStatus, get_status
from relumen.inference.provenance import get_warnings, is_failure, read_record
from relumen.reporting.batch_index import CaseSummary


class CasePaths(NamedTuple):
    """The files that the cases of all bundles have."""

    record: Path
    report: Path
    thumbnail: Path


def get_case_paths(case_directory: Path) -> CasePaths:
    """Return the paths of the shared files in `case_directory`, which is named after its case."""
    suffixes = (".json", "_report.html", "_thumbnail.png")
    return CasePaths(*(case_directory / f"{case_directory.name}{suffix}" for suffix in suffixes))


def read_case_summaries(directory: Path, bundle: str) -> Iterator[CaseSummary]:
    """Yield a summary of each case of `bundle` in `directory`, earlier runs' included."""
    for case_directory in directory.glob("*/"):
        paths = get_case_paths(case_directory)
        record = read_record(paths.record)
        if record.get("bundle") != bundle:
            continue
        warnings = get_warnings(record)
        yield CaseSummary(
            case_directory.name,
            CaseStatus.FAILED if is_failure(record) else get_status(warnings),
            warnings,
            record.get("measurements", {}),
            paths.report if paths.report.is_file() else None,
            paths.thumbnail if paths.thumbnail.is_file() else None,
        )
