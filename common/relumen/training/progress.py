"""Progress logging, and the time limit of a run."""

import logging
import math
import time
from collections.abc import Mapping
from datetime import timedelta

from ignite.engine import Events

from relumen.runtime import distributed
from relumen.training.trainer import StagedTrainer, TrainerEvents

logger = logging.getLogger(__name__)


class ProgressHandler:
    """Logs the losses and the time left, and stops the run after `max_minutes`."""

    def __init__(self, max_minutes: float | None = None, interval_s: float = 30.0) -> None:
        self.time_limit_s = math.inf if max_minutes is None else 60 * max_minutes
        self.interval_s = interval_s

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._on_started, trainer)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._on_iteration_completed, trainer)
        trainer.add_event_handler(TrainerEvents.VALIDATED, self._on_validated, trainer)

    def _on_started(self, trainer: StagedTrainer) -> None:
        self.start_time = self.last_log_time = time.monotonic()
        self.first_step = trainer.state.iteration

    def _on_iteration_completed(self, trainer: StagedTrainer) -> None:
        now = time.monotonic()
        if now - self.last_log_time >= self.interval_s:
            self._log_progress(trainer, format_metrics(trainer.state.output))
        is_timed_out = self.time_limit_s < math.inf and any(
            distributed.all_gather(now - self.start_time >= self.time_limit_s)
        )
        if is_timed_out and trainer.curriculum.stage is not None:
            logger.info("Reached the time limit (max_minutes). Run the same command to resume.")
            trainer.terminate()

    def _on_validated(self, trainer: StagedTrainer) -> None:
        suffix = " (best)" if trainer.state.is_best else ""
        self._log_progress(trainer, f"validation{suffix} {format_metrics(trainer.state.metrics)}")

    def _log_progress(self, trainer: StagedTrainer, message: str) -> None:
        state = trainer.state
        self.last_log_time = time.monotonic()
        if not distributed.is_main_process():
            return
        elapsed_s = self.last_log_time - self.start_time
        remaining_steps = trainer.curriculum.remaining_epochs * state.epoch_length
        remaining_steps -= state.iteration % state.epoch_length
        remaining_s = remaining_steps * elapsed_s / (state.iteration - self.first_step)
        remaining = timedelta(
            seconds=round(max(0, min(remaining_s, self.time_limit_s - elapsed_s)))
        )
        logger.info(
            "%s, epoch %d, step %d, %s left: %s",
            state.stage.name,
            state.epoch,
            state.iteration,
            remaining,
            message,
        )


def format_metrics(metrics: Mapping[str, float]) -> str:
    """Format named values for the log."""
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
