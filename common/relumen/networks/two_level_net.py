"""A compact 3D network with one level of context at half the resolution."""

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn
from torch.nn import functional

from relumen.networks.channels import to_channels_last


class Block(nn.Module):
    """A residual block of two convolutions with a ReLU between them."""

    def __init__(self, channels: int, spatial_dims: int = 3, bias: bool = True) -> None:
        super().__init__()
        convolution = Conv[Conv.CONV, spatial_dims]
        self.first = convolution(channels, channels, 3, padding=1, bias=bias)
        self.second = convolution(channels, channels, 3, padding=1, bias=bias)

    def forward(self, volume: Tensor) -> Tensor:
        return torch.Tensor.add_(self.second(self.first(volume).relu_()), volume)


class TwoLevelNet(nn.Module):
    """Maps channels of any shape to `channels` of features."""

    def __init__(self, in_channels: int, channels: int, context_channels: int, blocks: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv3d(in_channels, channels, 3, padding=1), Block(channels))
        self.context = nn.Sequential(
            nn.Conv3d(channels, context_channels, 3, stride=2, padding=1),
            Block(context_channels),
            Block(context_channels),
            nn.Conv3d(context_channels, channels, 1),
        )
        self.blocks = nn.Sequential(*(Block(channels) for _ in range(blocks)))

    def forward(self, volume: Tensor) -> Tensor:
        features = self.stem(to_channels_last(volume))
        context = functional.interpolate(self.context(features), scale_factor=2)
        result: Tensor = self.blocks(features + context[tuple(map(slice, features.shape))])
        return result
