"""Validation of the weights that a run starts from."""

import logging

from ignite.engine import Events

from relumen.runtime import distributed
from relumen.training.progress import format_metrics
from relumen.training.trainer import StagedTrainer

logger = logging.getLogger(__name__)


class InitialValidationHandler:
    """Logs the validation metrics before the first step, as the baseline of fine-tuning."""

    def attach(self, trainer: StagedTrainer) -> None:
        trainer.add_event_handler(Events.EPOCH_STARTED, self._on_epoch_started, trainer)

    def _on_epoch_started(self, trainer: StagedTrainer) -> None:
        if trainer.state.iteration == 0:
            trainer.validate()
            if distributed.is_main_process():
                logger.info("Before training: validation %s", format_metrics(trainer.state.metrics))
