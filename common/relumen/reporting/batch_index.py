"""A batch's `index.html` and `cases.csv`: one row per case, with those to review first."""

import base64
import logging
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from relumen.data.quality import CaseStatus, QualityWarning
from relumen.io.atomic import write_bytes
from relumen.io.table_writer import Row, write_csv
from relumen.reporting.rendering import render_template

logger = logging.getLogger(__name__)

_STATUS_ORDER = (CaseStatus.FAILED, CaseStatus.REVIEW, CaseStatus.OK)
# How each file starts. A file of that name with other content is the user's.
_SIGNATURES = {
    "index.html": b'<!doctype html><html lang="en" data-generator="relumen">',
    "cases.csv": b"case,status,checks,warnings,report",
}
_MIN_OUTLIER_CASE_COUNT = 5
_MIN_OUTLIER_Z_SCORE = 3.5
_MIN_OUTLIER_RATIO = 1.5  # in a very uniform batch, a large z-score can be a trivial difference
_MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class CaseSummary:
    """One row of the index. `report` and `thumbnail` are None for a case without results."""

    name: str
    status: CaseStatus
    warnings: Sequence[QualityWarning]
    measurements: Mapping[str, Any] = field(default_factory=dict)
    report: Path | None = None
    thumbnail: Path | None = None


@dataclass(frozen=True)
class IndexColumn:
    """A measurement that the index shows. `cases.csv` has all scalar measurements.

    Args:
        key: Its name in the record. The keys of a nested mapping are joined by dots.
        label: The column's heading.
        flags_outliers: Mark a case for review if its value is far from the batch's median.
    """

    key: str
    label: str
    flags_outliers: bool = False


def write_batch_index(
    output_directory: Path,
    title: str,
    summaries: Sequence[CaseSummary],
    columns: Sequence[IndexColumn],
    protected_paths: Container[Path],
) -> list[CaseSummary]:
    """Write `index.html` and `cases.csv`, and return the summaries with their outlier warnings."""
    rows = [replace(case, measurements=_flatten_scalars(case.measurements)) for case in summaries]
    for column in columns:
        if column.flags_outliers:
            rows = _flag_outliers(rows, column)
    rows.sort(key=lambda case: (_STATUS_ORDER.index(case.status), case.name))
    links = {
        case.name: case.report.relative_to(output_directory).as_posix()
        for case in rows
        if case.report
    }
    table_path = _choose_path(output_directory, "cases.csv", protected_paths)
    write_csv(table_path, [_create_csv_row(case, links.get(case.name, "")) for case in rows])
    index_html = render_template(
        "batch_index.html",
        title=title,
        cases=rows,
        columns=[c for c in columns if any(c.key in case.measurements for case in rows)],
        counts={status: sum(case.status == status for case in rows) for status in _STATUS_ORDER},
        links={name: quote(link, errors="surrogateescape") for name, link in links.items()},
        thumbnails={case.name: _encode_file(case.thumbnail) for case in rows if case.thumbnail},
        table_name=table_path.name,
    )
    index_path = _choose_path(output_directory, "index.html", protected_paths)
    write_bytes(index_path, index_html.encode(errors="replace"))
    logger.info("Index: %s", index_path)
    return rows


def _flatten_scalars(measurements: Mapping[str, Any], prefix: str = "") -> dict[str, str | float]:
    scalars: dict[str, str | float] = {}
    for key, value in measurements.items():
        if isinstance(value, Mapping):
            scalars |= _flatten_scalars(value, f"{prefix}{key}.")
        elif isinstance(value, str | int | float):
            scalars[f"{prefix}{key}"] = value
    return scalars


def _flag_outliers(cases: list[CaseSummary], column: IndexColumn) -> list[CaseSummary]:
    """Warn of each positive value whose logarithm has a large robust z-score in the batch."""
    values = {
        case.name: value for case in cases if (value := case.measurements.get(column.key, 0)) > 0
    }
    if len(values) < _MIN_OUTLIER_CASE_COUNT:
        return cases
    median = float(np.median(list(values.values())))
    distances = {name: abs(np.log(value / median)) for name, value in values.items()}
    std = _MAD_TO_STD * np.median(list(distances.values()))
    threshold = max(_MIN_OUTLIER_Z_SCORE * std, np.log(_MIN_OUTLIER_RATIO))

    def flag_case(case: CaseSummary) -> CaseSummary:
        if distances.get(case.name, 0) <= threshold:
            return case
        message = f"{column.label} is {values[case.name]:.3g}; the batch's median is {median:.3g}."
        warnings = [*case.warnings, QualityWarning("batch_outlier", message)]
        return replace(case, status=CaseStatus.REVIEW, warnings=warnings)

    return [flag_case(case) for case in cases]


def _create_csv_row(case: CaseSummary, report_link: str) -> Row:
    row = {
        "case": case.name,
        "status": str(case.status),
        "checks": " ".join(warning.check for warning in case.warnings),
        "warnings": " ".join(warning.message for warning in case.warnings),
        "report": report_link,
    }
    return {**row, **{key: value for key, value in case.measurements.items() if key not in row}}


def _choose_path(directory: Path, name: str, protected_paths: Container[Path]) -> Path:
    """Return `directory / name`, with a prefix if that would replace a file of the user's."""
    path = directory / name
    while path.exists() and (
        path.resolve() in protected_paths
        or path.is_dir()
        or not path.read_bytes().startswith(_SIGNATURES[name])
    ):
        path = path.with_name(f"relumen_{path.name}")
    return path


def _encode_file(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()
