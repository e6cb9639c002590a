"""Checkpoints for resuming, and the best and last weights."""

import logging
from pathlib import Path

import torch
from ignite.engine import Events

from relumen.errors import RelumenError
from relumen.io.weights import find_weights, load_weights, read_tensors, save_weights, write_tensors
from relumen.runtime import distributed
from relumen.training.trainer import StagedTrainer, TrainerEvents

FORMAT_VERSION = 1
CHECKPOINT_NAME = "checkpoint.pt"
logger = logging.getLogger(__name__)


class CheckpointHandler:
    """Writes `checkpoint.pt` and `models/` to `output_dir`, and resumes from them.

    `models/` holds `<stage>.pt`, the best of each stage; `model.pt`, the best of the latest stage;
    and `last.pt`. Each is the submodule of the EMA model that `network` names.
    `finetune_from` names the weights to start from, and applies `finetune_lr_scale`.
    """

    def __init__(
        self,
        output_dir: str | Path,
        finetune_from: str | Path | None = None,
        bundle_root: str | Path = ".",
        finetune_lr_scale: float = 0.1,
        network: str = "network",
    ) -> None:
        self.path = Path(str(output_dir), CHECKPOINT_NAME)
        self.models_directory = Path(str(output_dir), "models")
        self.initial_weights = find_weights(finetune_from, bundle_root) if finetune_from else None
        self.finetune_lr_scale = finetune_lr_scale
        self.network = network

    def attach(self, trainer: StagedTrainer) -> None:
        if self.initial_weights is not None:
            rates = trainer.optimizer_step.base_learning_rates
            trainer.optimizer_step.base_learning_rates = [
                rate * self.finetune_lr_scale for rate in rates
            ]
        if self.path.exists():
            self._resume(trainer)
        elif any(self.models_directory.glob("*.pt")):
            raise RelumenError(
                f"{self.models_directory}: contains weights but no checkpoint; "
                "choose another output_dir"
            )
        elif self.initial_weights is not None:
            for model in (trainer.model, trainer.ema_model):
                load_weights(model.get_submodule(self.network), self.initial_weights)
        if not distributed.is_main_process():
            return
        trainer.add_event_handler(Events.STARTED, self._save_checkpoint, trainer)
        trainer.add_event_handler(TrainerEvents.VALIDATED, self._save_epoch, trainer)
        trainer.add_event_handler(Events.TERMINATE, self._save_unfinished_epoch, trainer)

    def _save_epoch(self, trainer: StagedTrainer) -> None:
        best_names = ["model", trainer.state.stage.name] if trainer.state.is_best else []
        self._save(trainer, ["last", *best_names])

    def _save_unfinished_epoch(self, trainer: StagedTrainer) -> None:
        if trainer.state.iteration % trainer.state.epoch_length:
            self._save(trainer, ["last"] if trainer.curriculum.history else ["last", "model"])

    def _save(self, trainer: StagedTrainer, names: list[str]) -> None:
        # Weights first: a run killed in between repeats the epoch, and writes them again.
        for name in names:
            save_weights(
                trainer.ema_model.get_submodule(self.network), self.models_directory / f"{name}.pt"
            )
        self._save_checkpoint(trainer)

    def _save_checkpoint(self, trainer: StagedTrainer) -> None:
        on_gpu = trainer.device.type == "cuda"
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "iteration": trainer.state.iteration,
            "epoch_length": trainer.state.epoch_length,
            "cpu_random_state": torch.get_rng_state(),
            "cuda_random_state": torch.cuda.get_rng_state(trainer.device) if on_gpu else None,
            # The state dict of each component, by name.
            "parts": {
                name: component.state_dict()
                for name, component in trainer.get_stateful_components().items()
            },
        }
        write_tensors(checkpoint, self.path)

    def _resume(self, trainer: StagedTrainer) -> None:
        checkpoint = read_tensors(self.path)
        if not isinstance(checkpoint, dict) or checkpoint.get("format_version") != FORMAT_VERSION:
            raise RelumenError(f"{self.path}: not a checkpoint of format {FORMAT_VERSION}")
        advice = "restore its settings, or choose another output_dir"
        if checkpoint["epoch_length"] != trainer.state.epoch_length:
            raise RelumenError(
                f"{self.path}: has an epoch length of {checkpoint['epoch_length']} steps, "
                f"expected {trainer.state.epoch_length}; {advice}"
            )
        for name, component in trainer.get_stateful_components().items():
            try:
                component.load_state_dict(checkpoint["parts"][name])
            except (KeyError, RuntimeError, ValueError) as error:
                raise RelumenError(
                    f"{self.path}: the state of {name!r} does not match this run; {advice}"
                ) from error
        trainer.state.iteration = checkpoint["iteration"]
        torch.set_rng_state(checkpoint["cpu_random_state"])
        if trainer.device.type == "cuda" and checkpoint["cuda_random_state"] is not None:
            torch.cuda.set_rng_state(checkpoint["cuda_random_state"], trainer.device)
        remaining_epochs = trainer.curriculum.remaining_epochs
        logger.info(
            "Resuming %s at step %d, with %d epochs left",
            self.path,
            checkpoint["iteration"],
            remaining_epochs,
        )
