"""Evaluation of a predictor on pairs, and on clean scans with simulated noise."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from relumen.evaluation.evaluator import Evaluator
from relumen.flair.data.discovery import ScanFiles, find_scans
from relumen.flair.data.scans import Scan, load_scan
from relumen.flair.evaluation.metrics import FlairScorer
from relumen.flair.inference.predictor import FlairPredictor
from relumen.flair.inference.report import render_flair_report
from relumen.networks.vgg import load_vgg16
from relumen.physics.noise import add_rician_noise
from relumen.tracking.mlflow_run import MlflowRun

logger = logging.getLogger(__name__)


class FlairEvaluator(Evaluator[ScanFiles, FlairPredictor]):
    """Writes `metrics.csv`, `summary.csv` and a report per case, and logs them to MLflow."""

    def __init__(
        self,
        predictor: FlairPredictor,
        dataset_dir: str | Path,
        output_dir: str | Path,
        bundle_root: str | Path,
        mlflow: MlflowRun,
        noise_levels: float | Sequence[float] = (0.07, 0.15),
        register: bool = True,
        vgg_weights: str | Path | None = None,
        vgg_slice_step: int = 1,
    ) -> None:
        cases = find_scans(Path(str(dataset_dir)))
        super().__init__(cases, predictor, output_dir, bundle_root, mlflow)
        self.noise_levels = np.atleast_1d(noise_levels).tolist()
        self.register = register
        self.vgg_slice_step = vgg_slice_step
        self.vgg = load_vgg16(Path(vgg_weights)).to(predictor.device) if vgg_weights else None
        if self.vgg is None:
            logger.warning(
                "The VGG distance is skipped: --vgg_weights needs a file from `relumen fetch-vgg`."
            )

    def evaluate_case(self, files: ScanFiles) -> None:
        scan = load_scan(files, self.register)
        scorer = FlairScorer(scan, self.vgg, self.vgg_slice_step)
        for noise, noisy in self._iterate_inputs(scan, files.name):
            volume = scan.to_meta_tensor(noisy)
            prediction = self.predictor.predict({"image": volume})
            denoised = prediction.volumes["denoised"]
            for image, voxels in (("input", noisy), ("denoised", denoised.as_tensor())):
                metrics = scorer(voxels)
                group = {"noise": noise, "image": image}
                self.scores.add({"case": files.name, **group}, metrics, [group])
                case_metrics = {
                    f"cases/{noise}/{image}/{name}": value for name, value in metrics.items()
                }
                self.mlflow.log_metrics(case_metrics, step=self.cases.index(files))
            report_html = render_flair_report(
                f"{files.name}, {noise}",
                volume,
                denoised,
                prediction.measurements,
                self.provenance,
                prediction.warnings,
                with_viewer=False,
            )
            self.write_report(files, noise, report_html)

    def _iterate_inputs(self, scan: Scan, name: str) -> Iterator[tuple[str, Tensor]]:
        if scan.fast is not None:
            yield "measured", scan.fast
            return
        for noise_level in self.noise_levels:
            yield f"simulated_{100 * noise_level:g}", add_seeded_noise(scan, name, noise_level)


def add_seeded_noise(scan: Scan, name: str, noise_level: float) -> Tensor:
    """Add white Rician noise to the reference, seeded by `name` and `noise_level`."""
    rng = np.random.default_rng(zlib.crc32(f"{name} {noise_level:g}".encode()))
    return add_rician_noise(scan.reference, noise_level, rng)
