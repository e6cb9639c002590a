"""The trainer of every bundle."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

import torch
from ignite.engine import Engine, EventEnum, Events
from monai.engines import Trainer
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import BatchSampler, DataLoader, Dataset

from relumen.data.types import Tensors
from relumen.errors import RelumenError
from relumen.runtime.allocator import retain_freed_memory
from relumen.runtime.device import use_mixed_precision
from relumen.runtime.distributed import all_gather, get_world_size, shard
from relumen.training.adversary import Adversary
from relumen.training.curriculum import Curriculum, Metrics, Stage
from relumen.training.optimizer_step import OptimizerStep, require_finite
from relumen.training.parallel import iterate_rank_batches, seed_step, wrap_data_parallel

LossFunction = Callable[[Tensors, Tensors], Tensor]


class TrainerEvents(EventEnum):
    """The events that `StagedTrainer` adds to Ignite's."""

    VALIDATED = "validated"  # the curriculum has this epoch's metrics; `state.is_best` is set


class Handler(Protocol):
    """Registers event handlers on a trainer."""

    def attach(self, trainer: "StagedTrainer") -> None: ...


class StagedTrainer(Trainer):
    """Trains a model that maps a batch of named tensors to named outputs.

    An epoch is `len(dataset)` samples, over all ranks. Sample indices increase without bound, and
    the dataset must generate each sample from its index alone. `ema_model`, the exponential moving
    average of the model, is validated and saved. A stage's validation `loss` is the weighted sum of
    its losses without adversaries, since critic scores are not comparable between epochs.
    `max_epochs` stops the run, resumably, after that total number of epochs. `simulator` completes
    each batch on the training device, and must depend on the batch alone.
    """

    def __init__(
        self,
        model: nn.Module,
        losses: Mapping[str, LossFunction],
        optimizers: Sequence[Optimizer],
        stages: Sequence[Stage],
        dataset: Dataset[Tensors],
        validation_dataset: Dataset[Tensors],
        batch_size: int,
        device: torch.device | str,
        adversaries: Mapping[str, Adversary] | None = None,
        metrics: Mapping[str, LossFunction] | None = None,
        ema_decay: float = 0.0,
        max_gradient_norm: float | None = None,
        amp: bool = True,
        workers: int = 0,
        handlers: Sequence[Handler] = (),
        inferer: Inferer | None = None,
        max_epochs: int | None = None,
        distributed: bool = False,
        simulator: Callable[[Tensors], Tensors] = dict,
    ) -> None:
        if get_world_size() > 1 and not distributed:
            raise RelumenError("under torchrun, add configs/multi_gpu_train.yaml to config_file")
        self.inferer = inferer or SimpleInferer()
        self.max_total_epochs = max_epochs
        self.seed = torch.initial_seed()
        self.simulator = simulator
        self.device = torch.device(device)
        self.model = model.to(self.device)
        self.ema_model = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.loss_functions = losses
        self.metric_functions = {**losses, **(metrics or {})}
        self.adversaries = adversaries or {}
        self.curriculum = Curriculum(stages)
        self.dataset = dataset
        self.batch_size = batch_size
        self.workers = workers
        validation_batches = list(BatchSampler(range(len(validation_dataset)), batch_size, False))  # type: ignore[arg-type]
        self.validation_loader = DataLoader(
            validation_dataset,
            batch_sampler=shard(validation_batches),
            generator=torch.Generator(),
        )
        self.ema_decay = ema_decay
        self.use_amp = amp
        self.optimizer_step = OptimizerStep(model, optimizers, self.device, amp, max_gradient_norm)
        self.critic_optimizer_steps = {
            name: OptimizerStep(
                adversary.critic.to(self.device),
                [adversary.optimizer],
                self.device,
                amp,
                max_gradient_norm,
            )
            for name, adversary in self.adversaries.items()
        }
        for stage in stages:
            if unknown := set(stage.weights) - set(losses) - set(self.adversaries):
                raise RelumenError(
                    f"stage {stage.name}: weights has the unknown loss {min(unknown)}"
                )

        epoch_length = max(1, len(dataset) // (batch_size * get_world_size()))  # type: ignore[arg-type]
        super().__init__(
            self.device,
            max_epochs=self.curriculum.remaining_epochs,
            data_loader=self._iterate_batches(),
            epoch_length=epoch_length,
            event_names=[TrainerEvents],
            decollate=False,
        )
        self.add_event_handler(Events.EPOCH_STARTED, self._enter_stage)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._validate_at_epoch_end)
        for handler in handlers:
            handler.attach(self)

    def run(self) -> None:  # type: ignore[override]
        """Train until the curriculum ends, or a handler stops the engine."""
        self.state.epoch = self.state.iteration // self.state.epoch_length
        self.state.max_epochs = self.state.epoch + self.curriculum.remaining_epochs
        self.state.max_epochs = min(
            self.state.max_epochs, self.max_total_epochs or self.state.max_epochs
        )
        if len(set(all_gather(self.state.iteration))) > 1:
            raise RelumenError("output_dir must be one directory that all machines share")
        if self.state.epoch < self.state.max_epochs:
            for adversary in self.adversaries.values():
                adversary.objective = wrap_data_parallel(adversary.objective)
            self.data_loader = self._iterate_batches()
            with retain_freed_memory():
                super().run()
            all_gather(None)  # a barrier, so that no rank reads an unwritten checkpoint

    def validate(self) -> None:
        """Store the EMA model's metrics in `state.metrics`, and one batch in `state.sample`."""
        rank_rows = []
        for index, raw_batch in enumerate(self.validation_loader):
            batch = self._prepare_batch(raw_batch)
            with torch.no_grad():
                with use_mixed_precision(self.device, self.use_amp):
                    outputs = self._run_model(self.ema_model, batch)
                rank_rows.append(
                    {
                        name: compute_metric(outputs, batch).item()
                        for name, compute_metric in self.metric_functions.items()
                    }
                )
            if index == 0:
                self.state.sample = (outputs, batch)
        rows = [row for rows in all_gather(rank_rows) for row in rows]
        metrics = {name: fmean(row[name] for row in rows) for name in self.metric_functions}
        weights = self.state.stage.weights
        loss = sum(
            weight * metrics[name]
            for name, weight in weights.items()
            if name in self.loss_functions
        )
        require_finite(torch.tensor(loss), "the validation loss")
        self.state.metrics = {"loss": loss, **metrics}

    def get_stateful_components(self) -> dict[str, Any]:
        """Return the components that a checkpoint stores, by their keys in it."""
        components = {
            "model": self.optimizer_step,
            "averaged": self.ema_model,  # the stored key of the EMA model
            "curriculum": self.curriculum,
        }
        return components | {
            f"critic/{name}": step for name, step in self.critic_optimizer_steps.items()
        }

    def _iterate_batches(self) -> Iterator[Tensors]:
        yield from DataLoader(
            self.dataset,
            batch_sampler=map(list, iterate_rank_batches(self.state.iteration, self.batch_size)),
            num_workers=self.workers,
            # Forked workers share the scans in memory, and need not import MONAI again.
            multiprocessing_context="fork" if self.workers and sys.platform == "linux" else None,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # leaves the global random state unchanged
        )

    def _run_model(self, model: nn.Module, batch: Tensors) -> Tensors:
        return self.inferer(batch, model)  # type: ignore[arg-type, no-any-return]

    def _prepare_batch(self, batch: Tensors) -> Tensors:
        return self.simulator(
            {name: value.to(self.device, non_blocking=True) for name, value in batch.items()}
        )

    def _enter_stage(self) -> None:
        if (stage := self.curriculum.stage) is getattr(self.state, "stage", None):
            return
        assert stage is not None
        self.state.stage = stage
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(name.startswith(tuple(stage.trainable)))
        self.parallel_model = wrap_data_parallel(self.model)

    def _iteration(self, engine: Engine, batchdata: Tensors) -> Metrics:
        stage = self.state.stage
        epoch_length = self.state.epoch_length
        completed_epochs = len(self.curriculum.get_history(stage))
        step = completed_epochs * epoch_length + (self.state.iteration - 1) % epoch_length
        seed_step(self.seed, self.state.iteration)
        batch = self._prepare_batch(batchdata)
        with use_mixed_precision(self.device, self.use_amp):
            outputs = self._run_model(self.parallel_model, batch)

        # Losses run in float32: they are small differences of large numbers.
        losses = {
            name: self.loss_functions[name](outputs, batch)
            for name in stage.weights
            if name in self.loss_functions
        }
        critic_losses: dict[str, Tensor] = {}
        active_adversaries = [name for name in self.adversaries if name in stage.weights]
        for name in active_adversaries:  # before any generator loss, since critics may share layers
            critic_losses |= self._train_critic(name, outputs, batch)
        with use_mixed_precision(self.device, self.use_amp):
            losses |= {
                name: self.adversaries[name].compute_generator_loss(outputs, batch)
                for name in active_adversaries
            }
        total_loss = torch.stack(
            [stage.weights[name] * loss for name, loss in losses.items()]
        ).sum()
        self.optimizer_step.step(total_loss, stage.compute_lr_factor(step, epoch_length))
        self._update_average(step)
        return {
            name: loss.item()
            for name, loss in {"loss": total_loss, **losses, **critic_losses}.items()
        }

    def _train_critic(self, name: str, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        losses = {}
        for _ in range(self.adversaries[name].updates_per_step):
            with use_mixed_precision(self.device, self.use_amp):
                loss = self.adversaries[name].compute_critic_loss(outputs, batch)
            if loss is not None:
                self.critic_optimizer_steps[name].step(loss)
                losses[f"{name}_critic"] = loss
        return losses

    @torch.no_grad()
    def _update_average(self, step_in_stage: int) -> None:
        # The decay warms up, so that the previous stage's weights do not dominate the average.
        decay = min(self.ema_decay, step_in_stage / (step_in_stage + 9))
        for average, current in zip(
            self.ema_model.parameters(), self.model.parameters(), strict=True
        ):
            if current.requires_grad:  # a frozen parameter keeps its average
                average.lerp_(current, 1 - decay)
        for ema_buffer, buffer in zip(self.ema_model.buffers(), self.model.buffers(), strict=True):
            ema_buffer.copy_(buffer)

    def _validate_at_epoch_end(self) -> None:
        # Not on EPOCH_COMPLETED, which a time limit that expires on this very step would skip.
        if self.state.iteration % self.state.epoch_length == 0:
            self.validate()
            self.state.is_best = self.curriculum.record_epoch(self.state.stage, self.state.metrics)
            self.fire_event(TrainerEvents.VALIDATED)
            if self.curriculum.stage is None:
                self.terminate()
