"""One optimisation step for one network."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from relumen.errors import RelumenError
from relumen.runtime.device import get_reduced_dtype


class OptimizerStep:
    """A network with its optimisers, gradient clipping and, for float16, loss scaling."""

    def __init__(
        self,
        network: nn.Module,
        optimizers: Sequence[Optimizer],
        device: torch.device,
        amp: bool,
        max_gradient_norm: float | None,
    ) -> None:
        self.network = network
        self.optimizers = optimizers
        self.max_gradient_norm = max_gradient_norm
        self.scaler = torch.GradScaler(
            device.type, enabled=amp and get_reduced_dtype(device) == torch.float16
        )
        # Kept out of checkpoints, so that a run can be resumed at another rate.
        self.base_learning_rates = [group["lr"] for group in self._get_parameter_groups()]

    def step(self, loss: Tensor, lr_factor: float = 1.0) -> None:
        require_finite(loss, "the loss")
        for group, rate in zip(self._get_parameter_groups(), self.base_learning_rates, strict=True):
            group["lr"] = rate * lr_factor
        self.network.zero_grad()
        self.scaler.scale(loss).backward()
        active_optimizers = [
            optimizer for optimizer in self.optimizers if _has_gradients(optimizer)
        ]
        for optimizer in active_optimizers:
            self.scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(
            self.network.parameters(), self.max_gradient_norm or math.inf
        )
        if not self.scaler.is_enabled():  # the scaler would skip the step, and lower its scale
            require_finite(norm, "the gradient")
        for optimizer in active_optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]


def require_finite(value: Tensor, name: str) -> None:
    """Raise a `RelumenError` that names the scalar `value` if it is NaN or infinite."""
    if not value.isfinite():
        raise RelumenError(f"training diverged: {name} is not finite; the checkpoint is intact")


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(p.grad is not None for group in optimizer.param_groups for p in group["params"])
