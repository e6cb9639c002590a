"""Evaluation of a predictor on simulated scans of references."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relumen.errors import prefix_errors
from relumen.evaluation.evaluator import Evaluator
from relumen.io.atomic import stage_files
from relumen.io.table_writer import Row, write_csv
from relumen.mrpet.data.labels import Findings
from relumen.mrpet.data.references import Reference, ReferenceFiles, find_references
from relumen.mrpet.evaluation.metrics import MraScorer, PetScorer, compute_task_intervals
from relumen.mrpet.inference.predictor import MrPetPrediction, MrPetPredictor
from relumen.mrpet.inference.report import render_mrpet_report
from relumen.mrpet.inference.runner import write_findings
from relumen.mrpet.settings import NETWORK
from relumen.mrpet.simulation.protocol import Protocol, get_scan_matrix_reference
from relumen.runtime import distributed
from relumen.tracking.mlflow_run import MlflowRun


class MrPetEvaluator(Evaluator[ReferenceFiles, MrPetPredictor]):
    """Writes `metrics.csv`, `summary.csv`, `tasks.csv`, and each case's report and findings.

    The PET, the report and the findings come from the scan at the last of the `accelerations`.
    """

    def __init__(
        self,
        predictor: MrPetPredictor,
        dataset_dir: str | Path,
        output_dir: str | Path,
        bundle_root: str | Path,
        mlflow: MlflowRun,
        protocol: Protocol,
        accelerations: float | Sequence[float],
        vascular: bool,
    ) -> None:
        has_findings = predictor.options.method == NETWORK
        predictor.options = predictor.options.model_copy(update={"findings": has_findings})
        super().__init__(find_references(dataset_dir), predictor, output_dir, bundle_root, mlflow)
        self.protocols = [
            replace(protocol, acceleration=acceleration)
            for acceleration in np.atleast_1d(accelerations).tolist()
        ]
        self.vascular = vascular
        self.task_results: dict[str, tuple[dict[str, Any], Findings]] = {}

    def write_tables(self) -> dict[str, float]:
        return {**super().write_tables(), **self._write_task_metrics()}

    def evaluate_case(self, files: ReferenceFiles) -> None:
        reference = files.read()
        mra_scorer = None
        if reference.mra is not None:
            mra_scorer = MraScorer(get_scan_matrix_reference(reference))
        for protocol in self.protocols if mra_scorer else self.protocols[-1:]:
            scans: dict[str, Any] = {}
            with prefix_errors(files.directory):
                if mra_scorer:
                    scans["mr"] = protocol.simulate_mr(mra_scorer.reference_volume, files.name)
                if reference.pet is not None and protocol is self.protocols[-1]:
                    scans["pet"] = protocol.simulate_pet(reference, files.name)
                prediction = self.predictor.predict(scans)
            if mra_scorer:
                metrics = self._compute_mra_metrics(mra_scorer, prediction, reference)
                self._add_scores(files, f"R{protocol.acceleration:g}", metrics)
        if "pet" in scans:
            metrics = PetScorer(reference).compute_metrics(prediction.volumes["pet"].as_tensor())
            self._add_scores(files, "pet", metrics)
        if reference.labels.findings:
            self.task_results[files.name] = prediction.findings, reference.labels.findings
        self._write_case_files(files.name, prediction, scans)

    def _compute_mra_metrics(
        self, scorer: MraScorer, prediction: MrPetPrediction, reference: Reference
    ) -> dict[str, float]:
        image = prediction.volumes["mra"].as_tensor()
        metrics = scorer.compute_fidelity_metrics(image) | scorer.compute_hallucination_metrics(
            image, reference.labels
        )
        if self.vascular and min(image.shape) > 1:
            metrics |= scorer.compute_vessel_metrics(image)
        return metrics

    def _add_scores(self, files: ReferenceFiles, scan: str, metrics: dict[str, float]) -> None:
        self.scores.add({"case": files.name, "scan": scan}, metrics, [{"scan": scan}])

    def _write_case_files(
        self, name: str, prediction: MrPetPrediction, scans: dict[str, Any]
    ) -> None:
        pet_unit = "that of the reference" if "pet" in prediction.volumes else ""
        notes = ["The scan is simulated."]
        with stage_files(self.output_dir / name) as staging_directory:
            report_html = render_mrpet_report(
                name,
                prediction,
                pet_unit,
                notes,
                self.provenance,
                prediction.warnings,
                scans=scans,
                with_viewer=False,
            )
            (staging_directory / f"{name}_report.html").write_text(report_html, encoding="utf-8")
            write_findings(name, prediction, staging_directory)

    def _write_task_metrics(self) -> dict[str, float]:
        results_by_name = {}
        for rank_results in distributed.all_gather(self.task_results):
            results_by_name.update(rank_results)
        results = [results_by_name[name] for name in sorted(results_by_name)]
        if not (results and distributed.is_main_process()):
            return {}
        intervals = compute_task_intervals(results)
        # The column `figure` holds the metric's name.
        rows: list[Row] = [
            {"figure": name, "cases": len(results), "value": value, "lower": lower, "upper": upper}
            for name, (value, lower, upper) in intervals.items()
        ]
        metrics = {f"tasks/{name}": values[0] for name, values in intervals.items()}
        if rows:
            write_csv(self.output_dir / "tasks.csv", rows)
            self.mlflow.log_file(self.output_dir / "tasks.csv")
            self.mlflow.log_metrics(metrics)
        return metrics
