"""What a training run records in MLflow."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from ignite.engine import Events

from relumen.data.types import Tensors
from relumen.runtime import distributed
from relumen.tracking.mlflow_run import MlflowRun
from relumen.training.trainer import StagedTrainer, TrainerEvents

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TrackingHandler:
    """Logs each loss as its mean over `every_steps`, and each validation with a sample image."""

    def __init__(
        self,
        run: MlflowRun,
        plot_samples: Callable[[Tensors, Tensors], "Figure"],
        every_steps: int = 25,
    ) -> None:
        self.run = run
        self.plot_samples = plot_samples
        self.every_steps = every_steps
        self.losses: dict[str, list[float]] = defaultdict(list)

    def attach(self, trainer: StagedTrainer) -> None:
        if not distributed.is_main_process():
            return
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._on_iteration_completed, trainer)
        trainer.add_event_handler(TrainerEvents.VALIDATED, self._on_validated, trainer)

    def _on_iteration_completed(self, trainer: StagedTrainer) -> None:
        for name, value in trainer.state.output.items():
            self.losses[f"train/{name}"].append(value)
        step = trainer.state.iteration
        if (
            step % self.every_steps == 0
            or step % trainer.state.epoch_length == 0
            or trainer.should_terminate
        ):
            self.run.log_metrics(
                {name: fmean(values) for name, values in self.losses.items()}, step
            )
            self.losses.clear()

    def _on_validated(self, trainer: StagedTrainer) -> None:
        state = trainer.state
        metrics = {f"validation/{name}": value for name, value in state.metrics.items()}
        metrics["stage"] = trainer.curriculum.stages.index(state.stage)
        self.run.log_metrics(metrics, state.iteration)
        self.run.log_figure(
            self.plot_samples(*state.sample), f"samples/epoch_{state.epoch:04d}.png"
        )


def train_tracked(trainer: StagedTrainer, run: MlflowRun, output_dir: str | Path) -> None:
    """Train inside one MLflow run, which ends with the weights."""
    with run.activate("train"):
        trainer.run()
        if distributed.is_main_process():
            for weights in sorted(Path(str(output_dir), "models").glob("*.pt")):
                run.log_file(weights, "models")
