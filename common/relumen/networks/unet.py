"""The downsampled levels of a U-Net."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from monai.networks.layers.factories import Conv
from torch import Tensor, nn

from relumen.networks.channels import to_channels_last
from relumen.networks.two_level_net import Block
from relumen.runtime.device import guard_thin_volume


class LevelSize(NamedTuple):
    """The width and depth of one U-Net level."""

    channels: int
    encoder_block_count: int
    decoder_block_count: int


class UNetLevel(nn.Module):
    """Adds context from half the resolution to features of any spatial shape.

    There is no normalisation layer, so the result does not depend on the size of a tile.

    Args:
        in_channels: The number of input and output channels.
        levels: The size of this level, and of each deeper one.
        spatial_dims: 2 or 3.
        bias: Whether the convolutions have a bias.
    """

    def __init__(
        self,
        in_channels: int,
        levels: Sequence[LevelSize],
        spatial_dims: int = 3,
        bias: bool = True,
    ) -> None:
        super().__init__()
        (channels, encoder_block_count, decoder_block_count), *deeper_levels = levels

        def create_blocks(count: int) -> nn.Sequential:
            return nn.Sequential(*(Block(channels, spatial_dims, bias) for _ in range(count)))

        convolution = Conv[Conv.CONV, spatial_dims]
        self.downsample = convolution(in_channels, channels, 3, stride=2, padding=1, bias=bias)
        self.encoder = create_blocks(encoder_block_count)
        self.inner: nn.Module = nn.Identity()
        if deeper_levels:
            self.inner = UNetLevel(channels, deeper_levels, spatial_dims, bias)
        self.decoder = create_blocks(decoder_block_count)
        transposed = Conv[Conv.CONVTRANS, spatial_dims]
        self.upsample = transposed(channels, in_channels, 2, stride=2, bias=False)
        nn.init.zeros_(self.upsample.weight)

    def forward(self, features: Tensor) -> Tensor:
        with guard_thin_volume(features):
            inputs = (
                features if torch.is_autocast_enabled(features.device.type) else features.float()
            )
            downsampled_features = self.decoder(self.inner(self.encoder(self.downsample(inputs))))
            return features + crop_like(
                to_channels_last(self.upsample(downsampled_features)), features
            )


def crop_like(volume: Tensor, reference: Tensor) -> Tensor:
    """Remove the planes that upsampling added along each odd axis of `reference`."""
    return volume[tuple(map(slice, reference.shape))]
