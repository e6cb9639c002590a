"""The compact MR network: data consistency steps that alternate with learned steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from relumen.mrpet.models.mr_data import MrData
from relumen.networks.unet import LevelSize, UNetLevel
from relumen.transforms.filters import apply_gaussian_blur

# Gains that bring each input to about the same magnitude.
_DETAIL_GAIN = 3.0
_STEP_GAIN = 4.0
_RESIDUAL_GAIN = 6.0
_NOISE_GAIN = 10.0
_OUTPUT_GAIN = 0.3
_CONTEXT_LEVELS = (LevelSize(32, 1, 0), LevelSize(64, 1, 0))


class _Problem(NamedTuple):
    """`MrData` with a last axis of real and imaginary parts, since ONNX has no complex numbers."""

    aliased: Tensor
    apply_normal_operator: Callable[[Tensor], Tensor]
    noise: Tensor  # (batch, x, y, z)

    def compute_data_residual(self, image: Tensor) -> Tensor:
        return self.aliased - self.apply_normal_operator(image)


class _Stage(nn.Module):
    """A data consistency step, by a learned polynomial of the operator, and three layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.polynomial = nn.Parameter(torch.tensor([2.6, -1.9]))
        self.momentum = nn.Parameter(torch.tensor(0.12))
        self.read = nn.Conv3d(8, channels, 3, padding=1, bias=False)
        self.widen = nn.Conv3d(channels, 2 * channels, 3, padding=1, bias=False)
        self.narrow = nn.Conv3d(2 * channels, channels, 3, padding=1, bias=False)
        self.head = nn.Conv3d(channels, 2, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(
        self,
        problem: _Problem,
        image: Tensor,
        previous: Tensor,
        state: Tensor,
        add_context: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, Tensor]:
        residual = problem.compute_data_residual(image)
        step = self.polynomial[0] * residual + self.polynomial[1] * problem.apply_normal_operator(
            residual
        )
        image = image + step + self.momentum * (image - previous)
        state = add_context(state + self.read(_stack_inputs(image, step, residual, problem.noise)))
        state = state + self.narrow(self.widen(state).relu_())
        return image + _OUTPUT_GAIN * _to_channels_last(self.head(state)).float(), state


class MultiScaleContext(nn.Module):
    """Adds context from a half and a quarter of the resolution, within each aliased plane.

    The stages share its layers, which keeps the weights file small, and have separate gains.
    Its initial output is zero. Planes are independent, so slab thickness has no effect.
    """

    def __init__(self, channels: int, stage_count: int) -> None:
        super().__init__()
        self.levels = UNetLevel(channels, _CONTEXT_LEVELS, spatial_dims=2, bias=False)
        self.gains = nn.ParameterList(torch.ones(channels) for _ in range(stage_count))

    def forward(self, state: Tensor, stage_index: int) -> Tensor:
        planes = _to_channels_last(state).flatten(0, 1).permute(0, 3, 1, 2)
        filtered = self.levels(planes).permute(0, 2, 3, 1).reshape(_to_channels_last(state).shape)
        return state + _to_channels_first(
            self.gains[stage_index] * (filtered - _to_channels_last(state))
        )


class UnrolledMr(nn.Module):
    """A recurrent unrolled reconstruction. Without biases, it is scale equivariant."""

    allows_int8 = False  # int8 would lose 0.1 dB to save a tenth of the time

    def __init__(self, channels: int = 16, stages: int = 7, consistency: bool = True) -> None:
        super().__init__()
        self.stages = nn.ModuleList(_Stage(channels) for _ in range(stages))
        # A full data consistency step would restore the samples' noise too.
        self.last_step = nn.Parameter(torch.tensor(0.05))
        self.consistency = consistency
        self.context: MultiScaleContext | None = MultiScaleContext(channels, stages)
        self.register_load_state_dict_pre_hook(_fill_missing_context)

    def forward(self, data: MrData) -> Tensor:
        def apply_normal_operator(real_imag: Tensor) -> Tensor:
            return torch.view_as_real(
                data.apply_normal_operator(torch.view_as_complex(real_imag.contiguous()))
            )

        noise = data.noise.view(-1, 1, 1, 1) * (data.phase != 0)
        real_imag = self._solve(
            _Problem(torch.view_as_real(data.aliased), apply_normal_operator, noise)
        )
        return torch.view_as_complex(real_imag.contiguous()) * data.phase.abs()

    def denoise(self, magnitude: Tensor, noise: Tensor) -> Tensor:
        """Denoise an image, with the identity as operator. Both arguments are (batch, x, y, z)."""
        real_imag = torch.stack([magnitude, torch.zeros_like(magnitude)], -1)
        return self._solve(_Problem(real_imag, lambda image: image, noise)).square().sum(-1).sqrt()

    def _solve(self, problem: _Problem) -> Tensor:
        image = previous = problem.aliased
        state = torch.zeros((), device=image.device)
        for index, stage in enumerate(self.stages):
            add_context = partial(self._add_context, stage_index=index)
            updated, state = stage(problem, image, previous, state, add_context)
            previous = image
            image = updated
        return (
            image + self.last_step * problem.compute_data_residual(image)
            if self.consistency
            else image
        )

    def _add_context(self, state: Tensor, stage_index: int) -> Tensor:
        if self.context is None or not (self.training or self.context.levels.upsample.weight.any()):
            return state
        return self.context.forward(state, stage_index)


def _fill_missing_context(
    network: UnrolledMr, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Add a multi-scale branch with zero output to a state dict that lacks one."""
    prefix += "context."
    if network.context is not None and not any(key.startswith(prefix) for key in state):
        state.update(network.context.state_dict(prefix=prefix))
        key = f"{prefix}levels.upsample.weight"
        state[key] = torch.zeros_like(state[key])


def _stack_inputs(image: Tensor, step: Tensor, residual: Tensor, noise: Tensor) -> Tensor:
    detail = image - _to_channels_last(apply_gaussian_blur(_to_channels_first(image), 1.5))
    intensities = torch.stack([_NOISE_GAIN * noise, image[..., 0]], -1)
    return _to_channels_first(
        torch.cat(
            [_DETAIL_GAIN * detail, _STEP_GAIN * step, _RESIDUAL_GAIN * residual, intensities], -1
        )
    )


def _to_channels_first(volumes: Tensor) -> Tensor:
    return volumes.permute(0, 4, 1, 2, 3)


def _to_channels_last(volumes: Tensor) -> Tensor:
    return volumes.permute(0, 2, 3, 4, 1)
