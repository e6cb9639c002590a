"""Networks that export to TorchScript and ONNX, for volumes of any shape."""

import warnings
from typing import ClassVar

import torch
from torch import nn

_EXAMPLE_SHAPE = (13, 18, 23)


def is_exporting() -> bool:
    """Return whether a graph is being exported, which rules out input-dependent loops."""
    return bool(torch.jit.is_tracing() or torch.compiler.is_exporting())


class Exportable(nn.Module):
    """Its `forward` maps one tensor to one, by operations that follow the input's shape."""

    in_channels: ClassVar[int]

    def __prepare_scriptable__(self) -> nn.Module:
        """Trace the network, since `ckpt_export` compiles only a subset of Python."""
        device = next(self.parameters()).device
        example = torch.rand(1, self.in_channels, *_EXAMPLE_SHAPE, device=device)
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            return nn.Sequential(torch.jit.trace(self, example, check_trace=False))
