"""Running a bundle from its cases on disk to their results on disk."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from relumen.data.quality import CaseStatus, QualityWarning, get_status, log_warnings
from relumen.errors import RelumenError, is_interrupt
from relumen.inference.batch import process_cases
from relumen.inference.cases import Case, InvalidCase
from relumen.inference.failures import describe_failure, redact_dicom_paths
from relumen.inference.input_checks import check_nifti_affines
from relumen.inference.layouts import OutputLayout, create_layout
from relumen.inference.predictor import Predictor
from relumen.inference.provenance import (
    Record,
    create_record,
    describe_run,
    get_warnings,
    is_done,
    is_failure,
    is_unmodified_result,
    read_record,
    write_record,
)
from relumen.inference.summaries import get_case_paths, read_case_summaries
from relumen.io.atomic import collect_ancestor_paths, remove_stale_staging, stage_files
from relumen.reporting.batch_index import CaseSummary, IndexColumn, write_batch_index
from relumen.runtime import distributed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseResult:
    """A bundle's contribution to a case's record, log and report.

    Args:
        measurements: The record's `measurements`.
        warnings: The warnings of the bundle's quality checks.
        render_report: Returns the report's HTML, given these warnings and the shared checks'.
        thumbnail: A PNG of the result, for the batch index.
    """

    measurements: Mapping[str, Any]
    warnings: Sequence[QualityWarning]
    render_report: Callable[[Sequence[QualityWarning]], str]
    thumbnail: bytes | None = None


class InferenceRunner[CaseT: Case](ABC):
    """Reads, predicts and writes each case to its case directory, with a record of how."""

    index_columns: Sequence[IndexColumn] = ()

    def __init__(
        self,
        cases: Sequence[CaseT | InvalidCase],
        predictor: Predictor,
        output_dir: str | Path,
        bundle_root: str | Path,
    ) -> None:
        self.cases = cases
        self.predictor = predictor
        self.output_dir = Path(str(output_dir))
        self.provenance = describe_run(predictor, bundle_root)
        self.setting_files: list[Path] = []  # named by settings, and protected like the inputs

    @abstractmethod
    def process(self, case: CaseT, directory: Path) -> CaseResult:
        """Write the case's results, except its report and its record, into `directory`."""

    def run(self) -> None:
        """Process all cases and write the batch index, then raise if any case failed."""
        inputs = [path for case in self.cases for path in case.inputs]
        protected_paths = collect_ancestor_paths([*inputs, *self.setting_files])
        layout = create_layout(self.output_dir, self.cases)
        layout.prepare_directory()
        for case_directory in layout.cases_directory.glob("*/"):
            remove_stale_staging(case_directory)
        failures: list[CaseSummary] = []
        run_case = partial(
            self._run_case, layout=layout, protected_paths=protected_paths, failures=failures
        )
        outcome = process_cases(self.cases, run_case)
        failures = [case for shard in distributed.all_gather(failures) for case in shard]
        try:
            if distributed.is_main_process():
                self._write_index(layout, failures, protected_paths)
        finally:  # a case's failure is more informative than that of the index
            outcome.raise_failures()

    def _run_case(
        self,
        case: CaseT | InvalidCase,
        layout: OutputLayout,
        protected_paths: set[Path],
        failures: list[CaseSummary],
    ) -> None:
        try:
            if isinstance(case, InvalidCase):
                raise case.error
            self._update_results(case, layout, protected_paths)
            layout.publish_case(case, protected_paths)
        except Exception as error:
            warnings = [describe_failure(case, error)]
            failures.append(CaseSummary(case.name, CaseStatus.FAILED, warnings))
            message = redact_dicom_paths(str(error), case)
            if isinstance(error, RelumenError | OSError) and message != str(error):
                raise RelumenError(message) from None
            raise

    def _write_index(
        self, layout: OutputLayout, failures: list[CaseSummary], protected_paths: set[Path]
    ) -> None:
        """Index this run's failures, and all recorded cases of the layout's bundles."""
        bundle_columns = layout.merge_index_columns(self.provenance["bundle"], self.index_columns)
        summaries = {
            case.name: case
            for bundle in bundle_columns
            for case in read_case_summaries(layout.cases_directory, bundle)
        }
        summaries |= {case.name: case for case in failures}
        title = ", ".join(bundle_columns)
        columns = list(dict.fromkeys(chain.from_iterable(bundle_columns.values())))
        rows = write_batch_index(
            self.output_dir, title, list(summaries.values()), columns, protected_paths
        )
        names = {case.name for case in self.cases}
        counts = Counter(row.status for row in rows if row.name in names)
        logger.info("Cases: %s", ", ".join(f"{counts[status]} {status}" for status in CaseStatus))

    def _update_results(
        self, case: CaseT, layout: OutputLayout, protected_paths: set[Path]
    ) -> None:
        record = create_record(case, self.provenance)
        record_path = get_case_paths(layout.cases_directory / case.name).record
        if is_done(record, record_path):
            logger.info("%s is skipped: its input and settings are unchanged", case.name)
            warnings = get_warnings(read_record(record_path))
        else:
            try:
                layout.validate_case(case)
                warnings = self._write_results(case, record, record_path, protected_paths)
            except Exception as error:
                if not is_interrupt(error):
                    _record_failure(case, error, record, record_path, protected_paths)
                raise
        log_warnings(case.name, warnings)

    def _write_results(
        self, case: CaseT, record: Record, record_path: Path, protected_paths: set[Path]
    ) -> list[QualityWarning]:
        obsolete: list[Path] = []
        with stage_files(
            record_path.parent, protected_paths, record_path.name, obsolete
        ) as directory:
            result = self.process(case, directory)
            warnings = [*case.warnings, *check_nifti_affines(case.inputs), *result.warnings]
            paths = get_case_paths(record_path.parent)
            report_path = directory / paths.report.name
            if result.thumbnail:
                (directory / paths.thumbnail.name).write_bytes(result.thumbnail)
            new_names = {path.name for path in (*directory.iterdir(), report_path)}
            unmodified, modified = _find_stale_results(
                record_path, record["bundle"], new_names, protected_paths
            )
            obsolete += unmodified
            warnings += map(_describe_modified_result, modified)
            report_html = result.render_report(warnings)
            report_path.write_text(report_html, encoding="utf-8")
            status = get_status(warnings)
            measurements = {**result.measurements, **case.read_input_measurements()}
            write_record(directory / record_path.name, record, status, warnings, measurements)
        return warnings


def _find_stale_results(
    record_path: Path, bundle: str, new_names: set[str], protected_paths: set[Path]
) -> tuple[list[Path], list[Path]]:
    """Return the earlier results of `bundle` outside `new_names`: unmodified, and modified."""
    record = read_record(record_path)
    if record.get("bundle") != bundle:
        return [], []
    stale_names = set(record.get("files", ())) - new_names
    paths = [
        path
        for path in sorted(record_path.parent.iterdir())
        if path.name in stale_names and path.resolve() not in protected_paths
    ]
    unmodified = [path for path in paths if is_unmodified_result(path, record)]
    return unmodified, [path for path in paths if path not in unmodified]


def _describe_modified_result(path: Path) -> QualityWarning:
    return QualityWarning(
        "stale_result_kept",
        f"{path.name} is the result of an earlier run. It was kept because it has been modified.",
    )


def _record_failure(
    case: Case, error: Exception, record: Record, record_path: Path, protected_paths: set[Path]
) -> None:
    """Write a record with the status `failed`, unless it would replace that of earlier results."""
    # An unwritable output directory must not mask `error`.
    with suppress(RelumenError, OSError):
        if record_path.exists() and not is_failure(read_record(record_path)):
            logger.warning("%s: the results and record of an earlier run are kept", case.name)
            return
        with stage_files(record_path.parent, protected_paths) as directory:
            warnings = [describe_failure(case, error)]
            write_record(directory / record_path.name, record, CaseStatus.FAILED, warnings, {})
