"""Optimisers for convolutional networks."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
ADAM_UPDATE_RMS = 0.2
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
# A parameter whose qualified name contains this substring is excluded from Muon, and so is trained
# by Adam. Renaming a module attribute to or from such a name changes its optimiser.
ADAM_NAME_SUBSTRING = "head"


class KernelMuon(torch.optim.Optimizer):
    """Muon on a network's convolution kernels and dense layers, each flattened to one matrix.

    Its orthogonalised steps reach a given error in fewer steps than Adam's, which is what makes
    training on a CPU practical. `get_non_kernel_parameters` lists the other parameters.
    `torch.optim.Muon` always computes in bfloat16, which is very slow where a CPU emulates it.

    With small batches the steps are mostly noise, and a kernel's gain grows as a random walk, the
    faster the wider it is. Unchecked, that inflates deep features until their ReLUs are all off.

    Args:
        network: The module whose kernels are optimised.
        lr: The learning rate.
        weight_decay: The random walk is bounded over `1 / (lr * weight_decay)` steps.
        max_fan_in: Wider kernels take steps of the same spectral norm as one of this fan-in.
        mean_step_scale: Scales the step of a kernel's mean over its taps. That mean multiplies
            the smooth component of the features, which is far stronger than their detail.
    """

    def __init__(
        self,
        network: nn.Module,
        lr: float,
        weight_decay: float = 0.03,
        max_fan_in: float = math.inf,
        mean_step_scale: float = 1.0,
    ) -> None:
        self.max_fan_in = max_fan_in
        self.mean_step_scale = mean_step_scale
        kernels = [p for name, p in network.named_parameters() if _is_kernel(name, p)]
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        kernels_by_shape = defaultdict(list)
        for kernel in group["params"]:
            if kernel.grad is not None:
                kernels_by_shape[kernel.shape].append(kernel)
        for kernels in kernels_by_shape.values():
            updates = _orthogonalise(torch.stack([self._update_momentum(k) for k in kernels]))
            fan_in = min(max(updates.shape[1:]), self.max_fan_in)
            step_size = group["lr"] * ADAM_UPDATE_RMS * fan_in**0.5
            for kernel, update in zip(kernels, updates, strict=True):
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(self._scale_mean(update.reshape(kernel.shape)), alpha=step_size)

    def _scale_mean(self, update: Tensor) -> Tensor:
        if update.ndim < 3 or update.shape[-1] != 3:
            return update
        mean = update.mean(tuple(range(2, update.ndim)), keepdim=True)
        return update - (1 - self.mean_step_scale) * mean

    def _update_momentum(self, kernel: Tensor) -> Tensor:
        """Update the momentum, and return Nesterov's direction as a matrix."""
        assert kernel.grad is not None
        gradient = kernel.grad.flatten(1)
        state = self.state[kernel]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(gradient)
        return gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state. Input channels that a layer has gained since start without momentum."""
        super().load_state_dict(state_dict)
        for kernel, state in self.state.items():
            if (momentum := state.get("momentum_buffer")) is not None:
                added_count = kernel[0].numel() - momentum.shape[1]
                state["momentum_buffer"] = nn.functional.pad(momentum, [0, max(0, added_count)])


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (count, rows, columns) towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    # Kernels are far wider than tall, so the iteration runs on their small Gram matrices.
    gram = matrices @ matrices.mT
    transform = torch.eye(gram.shape[1], device=gram.device).expand_as(gram)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        transform = polynomial @ transform
        gram = polynomial @ gram @ polynomial
    return transform @ matrices


def get_non_kernel_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Return the parameters that `KernelMuon` leaves to Adam.

    These are vectors, kernels with one input or output channel, and all whose name contains
    `ADAM_NAME_SUBSTRING`.
    """
    return [p for name, p in network.named_parameters() if not _is_kernel(name, p)]


def _is_kernel(name: str, parameter: nn.Parameter) -> bool:
    # Orthogonalised updates do not suit the layers that read or write the image itself.
    is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) > 1
    return is_matrix and ADAM_NAME_SUBSTRING not in name
