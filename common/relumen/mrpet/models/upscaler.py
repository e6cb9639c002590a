"""Sub-pixel super-resolution of an angiogram. Output voxel 2i is centred on input voxel i."""

from monai.networks.utils import pixelshuffle
from torch import Tensor, nn

from relumen.networks.channels import stack_channels
from relumen.transforms.filters import apply_gaussian_blur


class Upscaler(nn.Module):
    """Predicts the detail for `add_high_frequencies`. Without biases, it is scale equivariant."""

    def __init__(self, channels: int = 16, blocks: int = 2) -> None:
        super().__init__()
        self.read = _create_convolution(2, channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _create_convolution(channels, 2 * channels),
                nn.ReLU(),
                _create_convolution(2 * channels, channels),
            )
            for _ in range(blocks)
        )
        self.head = nn.Conv3d(channels, 8, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, magnitude: Tensor) -> Tensor:
        image = magnitude[:, None]
        features = self.read(
            stack_channels([3 * (image - apply_gaussian_blur(image, 1.5)), image / 2])
        )
        for block in self.blocks:
            features = features + block(features)
        return 0.3 * pixelshuffle(self.head(features).float(), 3, 2)[:, 0]


def _create_convolution(in_channels: int, out_channels: int) -> nn.Conv3d:
    return nn.Conv3d(in_channels, out_channels, 3, padding=1, bias=False)
