"""The interface of the FLAIR generators."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn

from relumen.networks.export import Exportable


class DenoisedScan(NamedTuple):
    """The image and, if the generator estimates it, the noise map. Both are (1, 1, x, y, z)."""

    image: Tensor
    noise_std: Tensor | None = None


class Denoiser(Exportable, ABC):
    """Denoises images whose tissue intensity is about 1. An exact zero is a masked voxel."""

    in_channels = 1
    body: nn.Module

    @abstractmethod
    def denoise_scan(
        self, image: Tensor, spacing_mm: Sequence[float], inferer: Inferer, strength: float = 1.0
    ) -> DenoisedScan:
        """Denoise a full scan, (1, 1, x, y, z), in the tiles of `inferer`.

        `strength` scales the noise that the generator assumes, and 0 returns `image`.
        """

    @abstractmethod
    def compute_training_outputs(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `pred`, and any other output that the losses need."""

    def forward(self, image: Tensor) -> Tensor:
        """Denoise one 1 mm scan without tiling."""
        return self.denoise_scan(image, (1.0, 1.0, 1.0), SimpleInferer()).image


class TrainingModel(nn.Module):
    """Adapts a denoiser to the trainer, which maps named inputs to named outputs."""

    def __init__(self, network: Denoiser) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.network.compute_training_outputs(batch)
