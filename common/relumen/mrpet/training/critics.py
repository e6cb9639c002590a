"""The paper's two critics, and their inputs."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.data.types import Tensors
from relumen.mrpet.models.joint import resample_to_grid
from relumen.mrpet.training.image_losses import get_normalised_pairs
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.filters import apply_gaussian_blur


class CriticLayers(nn.Sequential):
    """The layers shared by both critics, from MR and PET channels to pooled features."""

    def __init__(self, channels: int = 32) -> None:
        widths = (2, channels, 2 * channels, 4 * channels)
        pairs = [
            (nn.Conv3d(*pair, 3, 2, 1), nn.LeakyReLU(0.2)) for pair in itertools.pairwise(widths)
        ]
        super().__init__(*itertools.chain(*pairs), nn.AdaptiveAvgPool3d(1), nn.Flatten())
        self.features = widths[-1]


class PathCritic(nn.Sequential):
    """A linear scoring layer on the shared `layers`."""

    def __init__(self, layers: CriticLayers) -> None:
        super().__init__(layers, nn.Linear(layers.features, 1))


def create_global_critic_input(outputs: Tensors, batch: Tensors) -> tuple[Tensor, Tensor]:
    """Return real and generated samples, with PET on the MR grid and missing modalities zero."""
    modalities = get_normalised_pairs(outputs, batch)
    if not modalities:
        return _create_empty_input(outputs)
    zeros = torch.zeros_like(next(iter(modalities.values()))[0])
    mr, pet = (modalities.get(name, (zeros, zeros)) for name in ("mr", "pet"))

    def stack_modalities(mr: Tensor, pet: Tensor) -> Tensor:
        if "mr_to_pet" in batch:
            return torch.cat([mr, resample_to_grid(pet, batch["mr_to_pet"], mr.shape[2:])], 1)
        return torch.cat([mr, functional.interpolate(pet, mr.shape[2:])], 1)

    return stack_modalities(mr[1], pet[1]), stack_modalities(mr[0], pet[0])


@dataclass(frozen=True)
class VesselCriticInput:
    """Crops the MR where the arteries are densest. `side` is the patch size in voxels."""

    side: int

    def __call__(self, outputs: Tensors, batch: Tensors) -> tuple[Tensor, Tensor]:
        if "mra" not in outputs:
            return _create_empty_input(outputs)
        fake, real = get_normalised_pairs(outputs, batch)["mr"]
        shape = torch.tensor(real.shape[2:])
        sizes = shape.clamp_max(self.side)
        patches = []
        for pair in torch.stack([real, fake], 1):
            vessel_density = apply_gaussian_blur((pair[0].detach() - 2).relu(), self.side / 4)
            centre = torch.tensor(
                torch.unravel_index(vessel_density.argmax().cpu(), vessel_density.shape[1:])
            )
            corner = (centre - sizes // 2).clamp(0 * shape, shape - sizes)
            patches.append(crop_or_pad(pair, corner.tolist(), sizes.tolist()))
        padded = functional.pad(torch.stack(patches, 1), (0, 0, 0, 0, 0, 0, 0, 1))
        return padded[0], padded[1]


def _create_empty_input(outputs: Tensors) -> tuple[Tensor, Tensor]:
    empty = next(iter(outputs.values())).abs()[:0]
    return empty, empty
