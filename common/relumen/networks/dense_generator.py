"""The generator and the critic of the 4D flow paper."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.transforms.upsampling import upsample_linear

_RESIDUAL_SCALE = _NEGATIVE_SLOPE = 0.2


def create_edge_padded_conv(
    in_channels: int, out_channels: int, stride: int = 1, bias: bool = True
) -> nn.Conv3d:
    """Create a 3 x 3 x 3 convolution with replicate padding."""
    return nn.Conv3d(in_channels, out_channels, 3, stride, 1, bias=bias, padding_mode="replicate")


class DenseBlock(nn.Module):
    """Densely connected convolutions, with a scaled residual connection."""

    def __init__(
        self, channels: int, growth: int, layers: int = 3, negative_slope: float = _NEGATIVE_SLOPE
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            create_edge_padded_conv(channels + n * growth, growth) for n in range(layers)
        )
        self.fuse = create_edge_padded_conv(channels + layers * growth, channels, bias=False)
        self.leak = negative_slope

    def forward(self, volume: Tensor) -> Tensor:
        features = volume
        for layer in self.layers:
            features = torch.cat([features, functional.leaky_relu(layer(features), self.leak)], 1)
        return torch.add(volume, self.fuse(features), alpha=_RESIDUAL_SCALE)


class DenseGenerator(nn.Module):
    """Upsamples the three components of a velocity field by 2."""

    def __init__(
        self, channels: int = 36, lr_block_count: int = 4, hr_block_count: int = 2
    ) -> None:
        super().__init__()
        half_channels = channels // 2
        self.stem = nn.Sequential(
            create_edge_padded_conv(3, half_channels),
            nn.ReLU(),
            create_edge_padded_conv(half_channels, channels),
            nn.ReLU(),
        )
        # The low-resolution and high-resolution stages; their names are keys of the weights.
        self.coarse = nn.Sequential(
            *(DenseBlock(channels, channels) for _ in range(lr_block_count))
        )
        self.fine = nn.Sequential(*(DenseBlock(channels, channels) for _ in range(hr_block_count)))
        self.heads = nn.ModuleList(
            nn.Sequential(
                create_edge_padded_conv(channels, half_channels),
                nn.ReLU(),
                create_edge_padded_conv(half_channels, 1),
            )
            for _ in range(3)
        )

    def forward(self, velocity: Tensor) -> Tensor:
        features = self.stem(velocity)
        features = upsample_linear(features + _RESIDUAL_SCALE * self.coarse(features))
        features = features + _RESIDUAL_SCALE * self.fine(features)
        return torch.cat([head(features) for head in self.heads], 1)


class VolumeCritic(nn.Sequential):
    """Scores each cubic velocity patch. The gradient penalty rules out batch normalisation."""

    def __init__(self, patch_size: int = 24, channels: int = 32, hidden: int = 64) -> None:
        widths = [channels * factor for factor in (1, 1, 2, 2, 4, 4, 4)]
        layers: list[nn.Module] = [create_edge_padded_conv(3, channels)]
        for index, (in_width, out_width) in enumerate(itertools.pairwise(widths)):
            layers += [
                create_edge_padded_conv(in_width, out_width, stride=2 - index % 2),
                nn.LeakyReLU(_NEGATIVE_SLOPE),
            ]
        feature_count = widths[-1] * math.ceil(patch_size / 8) ** 3
        head = [
            nn.Flatten(),
            nn.Linear(feature_count, hidden),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            nn.Linear(hidden, 1),
        ]
        super().__init__(*layers, *head)
