"""The paper's encoders, which interleave convolutions with data consistency steps."""

import itertools
from collections.abc import Callable

from monai.networks.utils import pixelshuffle
from torch import Tensor, nn

_WIDTHS = (32, 64, 128, 256, 256)
_STRIDES = (1, 2, 1, 2, 1)
STRIDE = 4
FEATURES = _WIDTHS[-1]


class SubPixelProjection(nn.Conv3d):
    """A zero-initialised sub-pixel convolution that upsamples features by `stride`."""

    def __init__(self, features: int, channels: int, stride: int) -> None:
        super().__init__(features, channels * stride**3, 1, bias=False)
        self.scale_factor = stride
        nn.init.zeros_(self.weight)

    def add_residual(self, image: Tensor, features: Tensor) -> Tensor:
        residual = pixelshuffle(self(features).float(), 3, self.scale_factor)
        return image + residual[tuple(map(slice, image.shape))]


class PhysicsEncoder(nn.Module):
    """After every second layer, updates the image and encodes a data consistency step from it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            # A group for each channel is instance normalisation.
            nn.Sequential(
                nn.Conv3d(in_channels, out_channels, 3, stride, 1),
                nn.ReLU(),
                nn.GroupNorm(out_channels, out_channels),
            )
            for (in_channels, out_channels), stride in zip(
                itertools.pairwise((channels, *_WIDTHS)), _STRIDES, strict=True
            )
        )
        self.writers = nn.ModuleDict(
            {
                str(index): SubPixelProjection(_WIDTHS[index], channels, index + 1)
                for index in (1, 3)
            }
        )
        self.readers = nn.ModuleDict(
            {
                str(index): nn.Conv3d(
                    channels, _WIDTHS[index], index + 2, index + 1, (index + 1) // 2
                )
                for index in (1, 3)
            }
        )

    def forward(
        self, image: Tensor, compute_data_update: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the updated `image`, (batch, channels, x, y, z), and its features."""
        features = image
        for index, layer in enumerate(self.layers):
            features = layer(features)
            if str(index) in self.writers:
                writer = self.writers[str(index)]
                assert isinstance(writer, SubPixelProjection)
                image = writer.add_residual(image, features)
                update = compute_data_update(image)
                image = image + update
                features = features + self.readers[str(index)](update)
        return image, features
