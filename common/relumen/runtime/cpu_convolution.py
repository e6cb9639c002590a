"""A 3D convolution for inference on a CPU, by oneDNN in float or in 8-bit integers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.data.subsampling import subsample

_MAX_PEAK_TO_MEAN = 60.0  # above it, the quantisation step would be too coarse for most values
_SAMPLE_COUNT = 20_000
_QUANTISED_INPUT_RANGE = 252  # leaves room in a byte for rounding


class _QuantisedInput(NamedTuple):
    values: Tensor
    step: float
    zero_point: int


def supports_int8(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU with AVX2 or AVX-512, and oneDNN is available."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


class CpuConv3d(nn.Conv3d):
    """A oneDNN convolution, which falls back to `nn.Conv3d` with gradients or on another device.

    With `int8`, each input is quantised over its actual range, so nothing is clipped and no
    calibration is needed. Outputs, and so the residual connections, stay in floating point.
    """

    padding: tuple[int, ...]
    int8 = False
    _packed_weights: tuple[Tensor, Tensor, Tensor] | None = None
    _packed_version = -1

    @classmethod
    def convert(cls, layer: nn.Conv3d, int8: bool) -> "CpuConv3d":
        """Change the class of `layer` in place, which keeps its parameters and hooks valid."""
        layer.__class__ = cls
        assert isinstance(layer, cls)
        layer.int8 = int8
        return layer

    def forward(self, volume: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not volume.is_cpu or torch.jit.is_tracing():
            return super().forward(volume)
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = [width for width in reversed(padding) for _ in range(2)]
            volume = functional.pad(volume, widths, self.padding_mode)
            padding = (0, 0, 0)
        layout = self.stride, padding, self.dilation, self.groups
        volume = volume.contiguous(memory_format=torch.channels_last_3d)
        is_autocast = torch.is_autocast_enabled("cpu")
        if self.int8 and (quantised := _quantise_input(volume)):
            dtype = torch.get_autocast_dtype("cpu") if is_autocast else torch.float32
            return self._convolve_int8(quantised, layout, dtype)
        if is_autocast:
            return torch.conv3d(volume, self.weight, self.bias, *layout)
        # torch would give a thin float32 volume to a kernel that is ten times slower.
        return torch.mkldnn_convolution(
            volume, self.weight, self.bias, padding, self.stride, self.dilation, self.groups
        )

    def _convolve_int8(
        self, volume: _QuantisedInput, layout: tuple[object, ...], dtype: torch.dtype
    ) -> Tensor:
        version = 0 if self.weight.is_inference() else self.weight._version
        if self._packed_weights is None or version != self._packed_version:
            # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights overflow.
            max_quantised = 127 if torch.cpu._is_vnni_supported() else 63
            weight = self.weight.detach()
            steps = weight.abs().flatten(1).amax(1).clamp_min(1e-20) / max_quantised
            quantised_values = (weight / steps.view(-1, 1, 1, 1, 1)).round().to(torch.int8)
            packed = torch.ops.onednn.qconv_prepack(quantised_values, steps, 1.0, 0, *layout, None)
            self._packed_weights = packed, steps, torch.zeros_like(steps, dtype=torch.int64)
            self._packed_version = version
        result: Tensor = torch.ops.onednn.qconv_pointwise(
            *volume, *self._packed_weights, self.bias, *layout, 1.0, 0, dtype, "none", [], ""
        )
        return result

    def __getstate__(self) -> dict[str, object]:
        """Leave out the packed weights, which can be neither copied nor pickled."""
        return vars(self) | {"_packed_weights": None}


def _quantise_input(volume: Tensor) -> _QuantisedInput | None:
    """Quantise a channels-last `volume`, unless its range is too wide for 8 bits."""
    values = volume.movedim(1, 4).flatten()
    minimum, maximum = (limit.item() for limit in values.aminmax())
    minimum = min(minimum, 0.0)
    maximum = max(maximum, 0.0)
    sample = subsample(values, _SAMPLE_COUNT).float().abs()
    nonzero_mean = (sample.sum() / sample.count_nonzero()).item()
    if not 0 < max(maximum, -minimum) <= _MAX_PEAK_TO_MEAN * nonzero_mean < torch.inf:
        return None
    # Rounded to the volume's type, in which it is applied.
    gain = values.new_tensor(_QUANTISED_INPUT_RANGE / (maximum - minimum)).item()
    zero_point = math.ceil(-minimum * gain)
    quantised_values = torch.add(values.new_tensor(zero_point), volume, alpha=gain).round_()
    # A direct cast to uint8 is not vectorised.
    return _QuantisedInput(quantised_values.to(torch.int16).to(torch.uint8), 1 / gain, zero_point)
