"""Evaluation of a predictor and of aligned trilinear interpolation against reference flows."""

from pathlib import Path

from relumen.evaluation.evaluator import Evaluator
from relumen.flow.data.discovery import PairFiles, find_pairs
from relumen.flow.evaluation.metrics import Metrics, compute_dice, score_frame
from relumen.flow.evaluation.samples import TSNR_RANGES, EvaluationSample, predict_samples
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.inference.report import render_flow_report
from relumen.inference.predictor import Prediction
from relumen.tracking.mlflow_run import MlflowRun
from relumen.transforms.upsampling import upsample_linear


class FlowEvaluator(Evaluator[PairFiles, FlowPredictor]):
    """Writes `metrics.csv`, `summary.csv` and a report per case, and logs them to MLflow."""

    count_column = "frames"

    def __init__(
        self,
        predictor: FlowPredictor,
        dataset_dir: str | Path,
        output_dir: str | Path,
        bundle_root: str | Path,
        mlflow: MlflowRun,
    ) -> None:
        cases = find_pairs(Path(str(dataset_dir)))
        super().__init__(cases, predictor, output_dir, bundle_root, mlflow)

    def write_tables(self) -> dict[str, float]:
        means = super().write_tables()
        return {name: mean for name, mean in means.items() if name.endswith("vnrmse")}

    def evaluate_case(self, files: PairFiles) -> None:
        frame_scores = []
        for sample, prediction in predict_samples(files, self.predictor):
            result, mask, scan = (
                prediction.volumes[key].as_tensor() for key in ("velocity", "mask", "input")
            )
            result_metrics = score_frame(result, sample.reference, sample.lumen_mask)
            result_metrics["lumen"] = {"dice": compute_dice(mask, sample.lumen_mask)}
            baseline_metrics = score_frame(
                upsample_linear(scan), sample.reference, sample.lumen_mask
            )
            frame_scores.append(
                (_get_labels(sample), {"result": result_metrics, "trilinear": baseline_metrics})
            )
            if sample.is_peak_systole:
                self._report_sample(files, sample, prediction)
        # Added last, so that a case that fails midway does not affect the means.
        for labels, methods in frame_scores:
            self._add_scores({"case": files.name, **labels}, methods)

    def _report_sample(
        self, files: PairFiles, sample: EvaluationSample, prediction: Prediction
    ) -> None:
        title = f"{files.name}, {sample.snr} SNR" if sample.snr in TSNR_RANGES else files.name
        report_html = render_flow_report(
            title, prediction, sample.frame, self.provenance, warnings=prediction.warnings
        )
        self.write_report(files, sample.snr, report_html)

    def _add_scores(self, labels: dict[str, str], methods: dict[str, dict[str, Metrics]]) -> None:
        for method, regions in methods.items():
            for region, metrics in regions.items():
                row_labels = {"method": method, "region": region}
                groups = [
                    {"snr": snr, "period": period, **row_labels}
                    for snr in ("all", *{labels["snr"]}.intersection(TSNR_RANGES))
                    for period in dict.fromkeys(["cycle", labels["period"]])
                ]
                self.scores.add(labels | row_labels, metrics, groups)


def _get_labels(sample: EvaluationSample) -> dict[str, str]:
    period = "peak_systole" if sample.is_peak_systole else "cycle"
    return {"frame": str(sample.frame), "snr": sample.snr, "period": period}
