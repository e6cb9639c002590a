"""The discriminator of HDnGAN: SRGAN's, with spectral normalisation in every layer."""

import math

from monai.networks.layers import Conv, Norm
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm


class SliceDiscriminator(nn.Sequential):
    """Maps square slices, or in 3D cubes, to one logit each. The defaults are the paper's."""

    def __init__(
        self, slice_size: int = 64, channels: int = 64, hidden: int = 1024, spatial_dims: int = 2
    ) -> None:
        layers: list[nn.Module] = []
        in_channels = 1
        for index in range(8):
            width = channels * 2 ** (index // 2)
            convolution = Conv[Conv.CONV, spatial_dims](
                in_channels, width, 3, 1 + index % 2, padding=1, bias=False
            )
            layers.append(spectral_norm(convolution))
            if index > 0:
                layers.append(Norm[Norm.BATCH, spatial_dims](width))
            layers.append(nn.LeakyReLU(0.2))
            in_channels = width
        super().__init__(
            *layers,
            nn.Flatten(),
            spectral_norm(
                nn.Linear(in_channels * math.ceil(slice_size / 16) ** spatial_dims, hidden)
            ),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Linear(hidden, 1)),
        )
