"""The base of each bundle's evaluator."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from relumen.evaluation.score_table import ScoreTable
from relumen.inference.batch import NamedCase, run_cases
from relumen.inference.predictor import Predictor
from relumen.inference.provenance import describe_run
from relumen.io.atomic import write_bytes
from relumen.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)


class Evaluator[CaseT: NamedCase, PredictorT: Predictor](ABC):
    """Scores a predictor on cases, and writes `metrics.csv`, `summary.csv` and an MLflow run."""

    count_column = "cases"  # the column of `summary.csv` that has each group's size

    def __init__(
        self,
        cases: Sequence[CaseT],
        predictor: PredictorT,
        output_dir: str | Path,
        bundle_root: str | Path,
        mlflow: MlflowRun,
    ) -> None:
        self.cases = cases
        self.predictor = predictor
        self.output_dir = Path(str(output_dir))
        self.mlflow = mlflow
        self.provenance = describe_run(predictor, bundle_root)
        self.scores = ScoreTable()

    @abstractmethod
    def evaluate_case(self, files: CaseT) -> None:
        """Add the metrics of one case to `scores`, and write its report."""

    def run(self) -> None:
        """Evaluate all cases. The tables are written even if some fail."""
        with self.mlflow.activate("evaluate"):
            try:
                run_cases(self.cases, self.evaluate_case)
            finally:
                for name, value in self.write_tables().items():
                    logger.info("%s: %.4g", name, value)

    def write_tables(self) -> Mapping[str, float]:
        """Write the tables, and return the metrics to log."""
        return self.scores.write(self.output_dir, self.mlflow, self.count_column)

    def write_report(self, case: CaseT, label: str, report_html: str) -> None:
        """Write `<case>/<case>_<label>_report.html`, and log it to MLflow."""
        path = self.output_dir / case.name / f"{case.name}_{label}_report.html"
        write_bytes(path, report_html.encode())
        self.mlflow.log_file(path, "reports")
