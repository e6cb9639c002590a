"""The inference engine: PyTorch, at the precision that the settings and the device allow."""

from enum import StrEnum

import torch
from torch import nn

from relumen.errors import RelumenError
from relumen.runtime.cpu_convolution import CpuConv3d, supports_int8
from relumen.runtime.device import get_reduced_dtype, use_mixed_precision

# Narrower layers are no faster in 8 bits than in each floating-point type.
_MIN_INT8_CHANNELS = {torch.float32: 16, torch.bfloat16: 32}


class Precision(StrEnum):
    """The lowest precision that is allowed. A device that lacks it uses the next higher one."""

    INT8 = "int8"
    HALF = "half"
    FLOAT32 = "float32"


class InferenceEngine:
    """Prepares and runs networks at a `precision`; `amp=False` selects `float32`."""

    def __init__(
        self, device: torch.device, precision: str = Precision.INT8, amp: bool = True
    ) -> None:
        if precision not in list(Precision):
            raise RelumenError(f"precision must be one of {', '.join(Precision)}, got {precision}")
        precision = precision if amp else Precision.FLOAT32
        self.device = device
        half_dtype = None if precision == Precision.FLOAT32 else get_reduced_dtype(device)
        self.dtype = half_dtype or torch.float32
        self.uses_int8 = precision == Precision.INT8 and supports_int8(device)

    def prepare_network(self, network: nn.Module) -> None:
        """Move `network` to the device, and convert its 3D convolutions for a CPU, in place.

        A module whose `allows_int8` is false keeps floating point in all of its layers.
        """
        network.to(self.device).eval()
        if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
            self._convert_convolutions(network, self.uses_int8)

    def autocast(self) -> torch.autocast:
        return use_mixed_precision(self.device, self.dtype != torch.float32)

    def describe_precision(self) -> str:
        return str(self.dtype).removeprefix("torch.") + (" and int8" if self.uses_int8 else "")

    def _convert_convolutions(self, module: nn.Module, int8: bool) -> None:
        int8 = int8 and getattr(module, "allows_int8", True)
        for child in module.children():
            if type(child) in (nn.Conv3d, CpuConv3d):  # a subclass would lose its overrides
                assert isinstance(child, nn.Conv3d)
                channel_count = min(child.in_channels, child.out_channels)
                is_int8 = int8 and child.kernel_size == (3, 3, 3)
                is_int8 = is_int8 and channel_count >= _MIN_INT8_CHANNELS[self.dtype]
                CpuConv3d.convert(child, is_int8)
            else:
                self._convert_convolutions(child, int8)
