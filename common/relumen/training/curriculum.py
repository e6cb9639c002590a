"""Training stages and their stopping criteria."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from relumen.errors import RelumenError

Metrics = dict[str, float]
StoppingCriterion = Callable[[Sequence[Metrics]], bool]


@dataclass(frozen=True)
class Threshold:
    """Is met when all, or any, of the metrics exceed their limits for `epochs` in a row."""

    above: Mapping[str, float]
    require_all: bool = True
    epochs: int = 1

    def __call__(self, history: Sequence[Metrics]) -> bool:
        combine = all if self.require_all else any
        return len(history) >= self.epochs and all(
            combine(metrics[name] > limit for name, limit in self.above.items())
            for metrics in history[-self.epochs :]
        )


@dataclass(frozen=True)
class Plateau:
    """Is met when `metric` has had no new minimum for `patience` epochs."""

    metric: str = "loss"
    patience: int = 15

    def __call__(self, history: Sequence[Metrics]) -> bool:
        values = [metrics[self.metric] for metrics in history]
        return len(values) - 1 - values.index(min(values)) >= self.patience


@dataclass(frozen=True)
class Stage:
    """One stage of a curriculum.

    Args:
        name: Unique among the stages; it also names the stage's best weights.
        weights: The weight of each active loss and adversary. A critic trains even at weight 0.
        epochs: The maximum number of epochs.
        stopping_criterion: A criterion that ends the stage early.
        trainable: Prefixes of the names of the parameters to train.
        lr_scale: Multiplies every learning rate.
        warmup_steps: The length of the linear warm-up.
        decay_fraction: The final fraction of the stage over which the learning rate falls to zero.
    """

    name: str
    weights: Mapping[str, float]
    epochs: int
    stopping_criterion: StoppingCriterion | None = None
    trainable: Sequence[str] = ("",)
    lr_scale: float = 1.0
    warmup_steps: int = 0
    decay_fraction: float = 0.0

    def compute_lr_factor(self, step: int, epoch_length: int) -> float:
        step_count = self.epochs * epoch_length
        warmup_factor = (step + 1) / (self.warmup_steps + 1)
        decay_factor = (step_count - step) / max(1.0, self.decay_fraction * step_count)
        return self.lr_scale * max(0.0, min(1.0, warmup_factor, decay_factor))


@dataclass
class Curriculum:
    """The stages and their validation history, which determines the current stage."""

    stages: Sequence[Stage]
    history: dict[str, list[Metrics]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [stage.name for stage in self.stages]
        if len(set(names)) != len(names):
            raise RelumenError(f"stages must have unique names, got {names}")

    @property
    def stage(self) -> Stage | None:
        """The current stage, or None once all have ended."""
        return next(iter(self._get_remaining_stages()), None)

    @property
    def remaining_epochs(self) -> int:
        return sum(
            stage.epochs - len(self.get_history(stage)) for stage in self._get_remaining_stages()
        )

    def get_history(self, stage: Stage) -> list[Metrics]:
        return self.history.get(stage.name, [])

    def record_epoch(self, stage: Stage, metrics: Metrics) -> bool:
        """Append an epoch's metrics, and return whether its loss is the stage's lowest."""
        is_best = all(metrics["loss"] < earlier["loss"] for earlier in self.get_history(stage))
        self.history.setdefault(stage.name, []).append(metrics)
        return is_best

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.history = state["history"]

    def _get_remaining_stages(self) -> list[Stage]:
        started_indices = [
            index for index, stage in enumerate(self.stages) if self.get_history(stage)
        ]
        return [
            stage
            for stage in self.stages[max(started_indices, default=0) :]
            if not self._has_ended(stage)
        ]

    def _has_ended(self, stage: Stage) -> bool:
        history = self.get_history(stage)
        return len(history) >= stage.epochs or bool(
            history and stage.stopping_criterion and stage.stopping_criterion(history)
        )
