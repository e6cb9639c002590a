"""A network's input channels."""

import torch
from torch import Tensor

from relumen.networks.export import is_exporting


def stack_channels(channels: list[Tensor]) -> Tensor:
    """Join channels directly in the layout and precision that the convolutions will use."""
    if is_exporting():
        return torch.cat(torch.broadcast_tensors(*channels), 1)
    first = channels[0]
    device_type = first.device.type
    is_autocast = torch.is_autocast_enabled(device_type)
    stacked = torch.empty(
        (len(first), len(channels), *first.shape[2:]),
        dtype=torch.get_autocast_dtype(device_type) if is_autocast else first.dtype,
        device=first.device,
        memory_format=torch.channels_last_3d,
    )
    for index, channel in enumerate(channels):
        stacked[:, index : index + 1] = channel
    return stacked


def to_channels_last(volume: Tensor) -> Tensor:
    """Convert `volume` to the fastest memory format for convolutions, which ONNX lacks."""
    layout = torch.channels_last_3d if volume.ndim == 5 else torch.channels_last
    return volume if is_exporting() else volume.contiguous(memory_format=layout)


def compress_dynamic_range(values: Tensor) -> Tensor:
    """Compute asinh by operations that export to ONNX."""
    return values.sign() * (values.abs() + (values.square() + 1).sqrt()).log()
