"""4DFlowNet (Ferdian et al., 2020), which the 4D flow paper compares itself with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.networks.dense_generator import create_edge_padded_conv
from relumen.transforms.upsampling import upsample_linear

_NEGATIVE_SLOPE = 0.2


class FlowNet(nn.Module):
    """Maps a velocity in [-1, 1] and a magnitude to the velocity at twice the resolution."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        self.phase, self.anatomy = (
            nn.Sequential(*_create_conv_relu(3, channels), *_create_conv_relu(channels, channels))
            for _ in range(2)
        )
        # `coarse` and `fine`, keys of the weights, are the low- and high-resolution stages.
        self.coarse = nn.Sequential(
            nn.Conv3d(2 * channels, channels, 1),
            nn.ReLU(),
            *_create_conv_relu(channels, channels),
            *(_ResidualBlock(channels) for _ in range(8)),
        )
        self.fine = nn.Sequential(*(_ResidualBlock(channels) for _ in range(4)))
        self.heads = nn.ModuleList(
            nn.Sequential(
                *_create_conv_relu(channels, channels), create_edge_padded_conv(channels, 1)
            )
            for _ in range(3)
        )
        # Keras's default initialisation, as in the original implementation.
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, velocity: Tensor, magnitude: Tensor) -> Tensor:
        speed = velocity.square().sum(1, keepdim=True).sqrt()
        anatomy = self.anatomy(torch.cat([magnitude * speed, magnitude, speed], 1))
        features = self.coarse(torch.cat([self.phase(velocity), anatomy], 1))
        features = self.fine(upsample_linear(features))
        return torch.cat([head(features) for head in self.heads], 1)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            create_edge_padded_conv(channels, channels, bias=False) for _ in range(2)
        )

    def forward(self, volume: Tensor) -> Tensor:
        residual = self.second(functional.leaky_relu(self.first(volume), _NEGATIVE_SLOPE))
        return functional.leaky_relu(volume + residual, _NEGATIVE_SLOPE)


def _create_conv_relu(in_channels: int, channels: int) -> list[nn.Module]:
    return [create_edge_padded_conv(in_channels, channels), nn.ReLU()]
