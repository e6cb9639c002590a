"""MU-Net, the generator of HDnGAN: a U-Net with no pooling and a constant width."""

import torch
from torch import Tensor, nn


class MUNet(nn.Module):
    """Maps one channel to its residual. The receptive field has a radius of 19 voxels.

    `sagittal` makes it the 2D network, whose kernels are flat along the first axis.
    """

    def __init__(self, channels: int = 64, sagittal: bool = False) -> None:
        super().__init__()
        kernel_shape = (1 if sagittal else 3, 3, 3)
        self.encoder = nn.ModuleList(
            _create_conv_pair(c, channels, kernel_shape) for c in (1, *[channels] * 4)
        )
        self.decoder = nn.ModuleList(
            _create_conv_pair(2 * channels, channels, kernel_shape) for _ in range(4)
        )
        self.head = _create_conv(channels, 1, kernel_shape)
        for layer in [*self.encoder.modules(), *self.decoder.modules()]:
            if isinstance(layer, nn.Conv3d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, volume: Tensor) -> Tensor:
        skips = []
        for block in self.encoder:
            volume = block(volume)
            skips.append(volume)
        for block, skip in zip(self.decoder, reversed(skips[:-1]), strict=True):
            volume = block(torch.cat([skip, volume], dim=1))
        residual: Tensor = self.head(volume)
        return residual


def _create_conv_pair(
    in_channels: int, channels: int, kernel_shape: tuple[int, int, int]
) -> nn.Sequential:
    return nn.Sequential(
        _create_conv(in_channels, channels, kernel_shape),
        nn.ReLU(inplace=True),
        _create_conv(channels, channels, kernel_shape),
        nn.ReLU(inplace=True),
    )


def _create_conv(in_channels: int, channels: int, kernel_shape: tuple[int, int, int]) -> nn.Conv3d:
    return nn.Conv3d(in_channels, channels, kernel_shape, padding=(kernel_shape[0] // 2, 1, 1))
