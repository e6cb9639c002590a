"""Networks that map a scan's channels, in units of its noise, to the residual in those units."""

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from relumen.networks.channels import to_channels_last
from relumen.networks.residual_net import ResidualNet
from relumen.networks.two_level_net import Block
from relumen.networks.unet import LevelSize, UNetLevel

INPUT_CHANNELS = 11
_INITIAL_HIGH_PASS_REMOVAL = (
    0.7  # the fraction of the high-pass band that an untrained network removes
)
_GAIN_SCALE = 0.3
_UNET_LEVELS = (LevelSize(48, 1, 1), LevelSize(64, 1, 0))


class UNetNoiseRemover(nn.Module):
    """A U-Net that predicts a residual, and gains on the input's two bands of detail."""

    def __init__(self, channels: int = 24) -> None:
        super().__init__()
        self.stem = nn.Conv3d(INPUT_CHANNELS, channels, 3, padding=1)
        self.encoder = Block(channels)
        self.context = UNetLevel(channels, _UNET_LEVELS)
        self.decoder = Block(channels)
        self.head = nn.Conv3d(channels, 3, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, volume: Tensor) -> Tensor:
        features = self.decoder(self.context(self.encoder(self.stem(to_channels_last(volume)))))
        residual, high_pass_gain, detail_gain = self.head(features).float().split(1, 1)
        detail, high_pass = volume[:, :2].float().clamp(-3, 3).split(1, 1)
        residual = torch.addcmul(
            residual, _GAIN_SCALE * high_pass_gain - _INITIAL_HIGH_PASS_REMOVAL, high_pass
        )
        return torch.addcmul(residual, detail_gain, detail, value=_GAIN_SCALE)

    def process_scan(self, volume: Tensor, signal_mask: Tensor, inferer: Inferer) -> Tensor:
        """Process all of `volume` in the tiles of `inferer`."""
        residual: Tensor = inferer(volume, self)
        return residual


class ResidualNoiseRemover(ResidualNet):
    """The network of the shipped, version 1 weights, which runs at full resolution throughout."""

    def __init__(self) -> None:
        super().__init__(INPUT_CHANNELS, channels=32, blocks=5)

    def forward(self, volume: Tensor, foreground_mask: Tensor | None = None) -> Tensor:
        high_pass = volume[:, 1:2].clamp(-3, 3)
        return (
            super()
            .forward(volume, foreground_mask)
            .float()
            .sub_(high_pass, alpha=_INITIAL_HIGH_PASS_REMOVAL)
        )

    def process_scan(self, volume: Tensor, signal_mask: Tensor, inferer: Inferer) -> Tensor:
        """Process `signal_mask` in slabs, which need no inferer."""
        residual: Tensor = self(volume, signal_mask)
        return residual
