"""The base class of the studies: the test split, resumable scoring, MLflow runs and the report."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from filelock import FileLock, Timeout

from relumen.bundle.overrides import create_unknown_key_error
from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import write_bytes
from relumen.io.discovery import walk_directory
from relumen.io.weights import read_tensors, write_tensors
from relumen.reporting.case_report import Panel, render_report
from relumen.studies.migration import VARIANT_KEY_PREFIX, migrate_study_record
from relumen.studies.tables import METRICS_KEY, SIGNIFICANCE_LEVEL, MethodResult, Results
from relumen.studies.variants import Options, Variants, logger
from relumen.tracking.mlflow_run import MlflowRun
from relumen.training.split import is_split, split_by_subject

FORMAT_VERSION = 2
TEST_FRACTION = 0.2
_CACHE_DIRECTORY_NAME = "kept"  # part of the stored format
_MAX_DATA_DEPTH = 5
_NO_TIMEOUT = -1
_MIGRATED_KEY = "migrated_from"  # in `study.json`: the format in which the study was started
_MIGRATION_WARNING = (
    "This study was started by an earlier release. Methods that were finished then keep their "
    "scores. The others use this release's simulators, networks and weights, which can bias "
    "comparisons between the two groups."
)

ReportSections = dict[str, Sequence[Panel]]


class Method(NamedTuple):
    """A method to compare: its title in the report, and the function that scores it."""

    title: str
    compute_result: Callable[[], MethodResult]


class Study(ABC):
    """Scores a paper's methods on the test subjects, and writes `study.html` and CSV tables.

    Each result is cached in the output directory, so a study resumes, and concurrent processes
    divide the methods among themselves.
    """

    bundle: ClassVar[str]
    note: ClassVar[str]

    def __init__(self, options: Options, find_cases: Callable[[Path], Sequence[Any]]) -> None:
        self.options = options
        self.output_directory = options.output.resolve()
        self.cache_directory = self.output_directory / _CACHE_DIRECTORY_NAME
        test_subjects = []
        if (options.data / "test").is_dir() or is_split(options.data):
            if options.test:
                raise RelumenError(f"test: {options.data} is already split by directory")
            self.cases = find_cases(options.data / "test")
        else:
            test_split = options.test or TEST_FRACTION
            self.cases = split_by_subject(find_cases(options.data), test_split, 0, options.data)[1]
            test_subjects = sorted({case.subject for case in self.cases})
        if self.output_directory.is_relative_to(options.data.resolve()):
            raise RelumenError(
                f"{options.output}: is inside the data directory; choose another output directory"
            )
        self.variants = Variants(self.bundle, options, test_subjects)
        self.settings = self.variants.settings

    @abstractmethod
    def create_methods(self) -> dict[str, Method]:
        """Create all methods, by the names that `--only` and `scores.csv` use."""

    @abstractmethod
    def create_sections(self, results: Results) -> ReportSections:
        """Create the report's panels, by heading. Empty sections are omitted."""

    def run(self) -> None:
        methods = self.create_methods()
        if unknown := set(self.options.only) - set(methods):
            raise create_unknown_key_error(min(unknown), methods, "no such method")
        methods = {name: methods[name] for name in self.options.only or methods}
        is_migrated = _MIGRATED_KEY in self._update_record()
        if is_migrated:
            logger.warning(_MIGRATION_WARNING)
        parent_run = self._create_mlflow_run("study")
        with parent_run.activate(""):
            self.variants.parent_id = parent_run.run_id
            # The first pass skips methods that another process has locked; the second waits.
            for name, method in methods.items():
                with suppress(Timeout):
                    self._load_or_score(name, method, timeout_s=0)
            by_method = {name: self._load_or_score(name, m) for name, m in methods.items()}
            results = Results(by_method, {name: method.title for name, method in methods.items()})
            report_path = self.output_directory / "study.html"
            write_bytes(report_path, self._render_report(results, is_migrated).encode())
            for path in (report_path, *results.write_tables(self.output_directory)):
                parent_run.log_file(path)
        logger.info("Wrote the report to %s", report_path)

    def load_or_compute(
        self, name: str, compute: Callable[[], dict[str, Any]], timeout_s: float = _NO_TIMEOUT
    ) -> dict[str, Any]:
        """Return the cached result of `compute`, calling it under a file lock on a cache miss."""
        path = self.cache_directory / f"{name}.pt"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout_s):
            if not path.exists():
                write_tensors(compute(), path)
        cached: dict[str, Any] = read_tensors(path)
        return cached

    def create_variant_methods(
        self, score_variant: Callable[[str], MethodResult]
    ) -> dict[str, Method]:
        """Create a method for each variant in the plan."""
        return {
            name: Method(self.variants.get_title(name), partial(score_variant, name))
            for name in self.variants.overlays
        }

    def _load_or_score(
        self, name: str, method: Method, timeout_s: float = _NO_TIMEOUT
    ) -> MethodResult:
        score = partial(self._score_and_log, name, method)
        return self.load_or_compute(f"scores/{name}", score, timeout_s)

    def _score_and_log(self, name: str, method: Method) -> MethodResult:
        logger.info("Scoring %s", method.title)
        result = method.compute_result()
        values_by_key = defaultdict(list)
        for row in result["rows"]:
            for metric, value in row[METRICS_KEY].items():
                values_by_key["/".join(["test", *row["labels"].values(), metric])].append(value)
        run = self._create_mlflow_run(name)
        with run.activate(""):
            run.log_metrics({key: fmean(values) for key, values in values_by_key.items()})
        return result

    def _create_mlflow_run(self, name: str) -> MlflowRun:
        uri = self.options.tracking_uri
        return MlflowRun(self.bundle, self.output_directory, uri, name, self.variants.parent_id)

    def _update_record(self) -> dict[str, Any]:
        """Add the settings to `study.json`, and return its content.

        Raises:
            RelumenError: If a stored setting differs, since a table would then mix two studies.
        """
        data_directory = self.options.data
        file_sizes = [
            (str(path.relative_to(data_directory)), path.stat().st_size)
            for path in walk_directory(data_directory, Path.is_file, _MAX_DATA_DEPTH)
        ]
        overlays = self.variants.overlays
        current: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "paper": self.options.paper,
            "data": hashlib.sha256(json.dumps(file_sizes).encode()).hexdigest(),
            "test": [case.name for case in self.cases],
            "steps": self.variants.steps,
            "vgg_weights": bool(self.options.vgg_weights),
            "settings": self.variants.settings,
            **{VARIANT_KEY_PREFIX + name: overlay for name, overlay in overlays.items()},
        }
        path = self.output_directory / "study.json"
        stored = _read_record(path) if path.exists() else {}
        changed_keys = [key for key, value in current.items() if stored.get(key, value) != value]
        if changed_keys:
            raise RelumenError(
                f"{path}: the study was started with a different value of {changed_keys[0]}; "
                "choose another output directory"
            )
        record = stored | current
        write_bytes(path, json.dumps(record, indent=1).encode())
        return record

    def _render_report(self, results: Results, is_migrated: bool) -> str:
        summary_fields = {
            "Scored on": ", ".join(case.name for case in self.cases),
            "Steps of each stage": f"{self.variants.steps}, with one seed",
            "Size": "full" if self.options.full else "small",
            "Tables": "Means and standard deviations over subjects. * marks a paired t-test with "
            f"p < {SIGNIFICANCE_LEVEL}, after Benjamini-Hochberg correction within that table.",
        }
        sections = {
            heading: panels for heading, panels in self.create_sections(results).items() if panels
        }
        note = f"{self.note} {_MIGRATION_WARNING}" if is_migrated else self.note
        return render_report(f"{self.bundle}: study", note, sections, summary_fields)


def _read_record(path: Path) -> dict[str, Any]:
    """Read a `study.json` of any released format, and return it in the current one."""
    with wrap_errors(f"{path}: is not a valid study record"):
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["format_version"]
        if version == 1:
            versions = {"format_version": FORMAT_VERSION, _MIGRATED_KEY: version}
            return migrate_study_record(record) | versions
    if version != FORMAT_VERSION:
        raise RelumenError(
            f"{path}: has format_version {version}, expected at most {FORMAT_VERSION}; "
            "upgrade Relumen"
        )
    return record
