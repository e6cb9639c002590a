"""The arrangement of a run's files in its output directory: plain, or as BIDS derivatives."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from relumen.errors import RelumenError
from relumen.inference.bids_discovery import get_bids_root
from relumen.inference.cases import Case
from relumen.inference.provenance import read_record
from relumen.inference.summaries import get_case_paths
from relumen.io.atomic import write_bytes
from relumen.io.bids.derivatives import ResultFile, publish_derivatives, read_provenance
from relumen.io.bids.description import prepare_derivative_dataset
from relumen.io.json_file import encode_json_object, read_json_object
from relumen.reporting.batch_index import IndexColumn

_REPORTS_NAME = "reports"
_IGNORE_PATTERNS = (f"/{_REPORTS_NAME}", "/index.html", "/cases.csv", "/relumen_*")
_COLUMNS_SUFFIX = "_index.json"
_COLUMNS_FORMAT_VERSION = 1
_SIDECAR_RECORD_KEYS = (
    *("case", "bundle", "bundle_version", "weights_sha256", "input_sha256"),
    *("settings", "status", "warnings"),
)


class OutputLayout:
    """Keeps each case's files in `<output_directory>/<case>/`."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.cases_directory = output_directory

    def prepare_directory(self) -> None:
        """Validate the output directory, and write the files that belong to no case."""

    def validate_case(self, case: Case) -> None:
        """Raise if the results of `case` could not be published."""

    def publish_case(self, case: Case, protected_paths: Container[Path]) -> None:
        """Publish the complete results in the directory of `case`."""

    def merge_index_columns(
        self, bundle: str, columns: Sequence[IndexColumn]
    ) -> dict[str, Sequence[IndexColumn]]:
        """Return the columns of each bundle whose cases the index lists, given this run's."""
        return {bundle: columns}


class BidsLayout(OutputLayout):
    """Keeps the case directories in `reports/`, and copies their images into the BIDS tree."""

    def __init__(self, output_directory: Path, source_root: Path) -> None:
        super().__init__(output_directory)
        self.cases_directory = output_directory / _REPORTS_NAME
        self.source_root = source_root

    def prepare_directory(self) -> None:
        prepare_derivative_dataset(self.output_directory, self.source_root, _IGNORE_PATTERNS)

    def validate_case(self, case: Case) -> None:
        for image in case.bids_images:
            image.read_metadata()

    def publish_case(self, case: Case, protected_paths: Container[Path]) -> None:
        derivatives = case.bids.derivatives if case.bids else ()
        case_directory = self.cases_directory / case.name
        record = read_record(get_case_paths(case_directory).record)
        results = {}
        superseded_cases = set()
        for derivative in derivatives:
            name = f"{case.name}_{derivative.result_name}.nii.gz"
            if sha256 := record["files_sha256"].get(name):
                results[derivative.result_name] = ResultFile(case_directory / name, sha256)
            # An image that had its own case in an earlier run may now be paired with another.
            previous_case = read_provenance(derivative.get_path(self.output_directory)).get("case")
            if previous_case == derivative.source.stem != case.name:
                superseded_cases.add(derivative.source.stem)
        provenance = {key: record[key] for key in _SIDECAR_RECORD_KEYS}
        publish_derivatives(
            self.output_directory, derivatives, results, provenance, protected_paths
        )
        for name in superseded_cases:
            get_case_paths(self.cases_directory / name).record.unlink(missing_ok=True)

    def merge_index_columns(
        self, bundle: str, columns: Sequence[IndexColumn]
    ) -> dict[str, Sequence[IndexColumn]]:
        """Store this bundle's columns, so that another bundle's run can index its cases too."""
        content = {"format_version": _COLUMNS_FORMAT_VERSION, "columns": list(map(asdict, columns))}
        write_bytes(
            self.cases_directory / f"{bundle}{_COLUMNS_SUFFIX}", encode_json_object(content)
        )
        stored: dict[str, Sequence[IndexColumn]] = {}
        for path in sorted(self.cases_directory.glob(f"*{_COLUMNS_SUFFIX}")):
            with suppress(
                RelumenError, LookupError, TypeError
            ):  # its bundle's next run rewrites it
                stored[path.name.removesuffix(_COLUMNS_SUFFIX)] = [
                    IndexColumn(**column) for column in read_json_object(path)["columns"]
                ]
        return stored


def create_layout(output_directory: Path, cases: Sequence[Case]) -> OutputLayout:
    """Return the BIDS layout if `cases` come from a BIDS data set, and else the plain one."""
    root = get_bids_root(cases)
    return BidsLayout(output_directory, root) if root else OutputLayout(output_directory)
