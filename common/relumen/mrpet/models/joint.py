"""The interface that the compact network and the paper's network implement."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.mrpet.models.heads import TaskHeads
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.pet_data import PetData
from relumen.mrpet.models.pet_network import PetNetwork

# Keys of the case record. A "piece" is a training patch.
SAMPLE_COUNT_KEYS = ("mr_pieces", "pet_pieces", "simulated_labels", "real_labels")


@dataclass(frozen=True)
class CrossModalContext:
    """Both modalities of the same subjects. `mr_to_pet`, (batch, 4, 4), maps voxel indices."""

    mr: MrData
    pet: PetData
    mr_to_pet: Tensor

    def restrict_to_slab(self, first_plane: int, slab: MrData) -> "CrossModalContext":
        """Return the context of an MR `slab` that starts at index `first_plane` of axis 0."""
        shifted = self.mr_to_pet.clone()
        shifted[..., 3] += first_plane * shifted[..., 0]
        return CrossModalContext(slab, self.pet, shifted)


def resample_to_grid(
    volumes: Tensor, to_source: Tensor, shape: Sequence[int], stride: int = 1
) -> Tensor:
    """Resample volumes trilinearly to another grid.

    Args:
        volumes: (batch, channels, x, y, z).
        to_source: (batch, 4, 4), from the new grid's voxel indices to those of `volumes`.
        shape: The new grid's shape.
        stride: The factor by which both grids are subsampled, relative to `to_source`.
    """
    with torch.autocast(volumes.device.type, enabled=False):
        voxels = torch.stack(torch.meshgrid(*map(torch.arange, shape), indexing="ij"), -1).to(
            to_source
        )
        coordinates = torch.einsum("bij,xyzj->bxyzi", to_source[:, :3, :3], voxels)
        coordinates = coordinates + to_source[:, None, None, None, :3, 3] / stride
        grid = (2 * coordinates + 1) / coordinates.new_tensor(volumes.shape[2:]) - 1
        return functional.grid_sample(volumes.float(), grid.flip(-1), align_corners=False)


class JointNetwork(nn.Module, ABC):
    """Base class of the MR and PET reconstruction networks.

    The buffer `seen` stores the number of training samples for each of `SAMPLE_COUNT_KEYS`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.heads = TaskHeads()
        self.seen: Tensor
        self.register_buffer("seen", torch.zeros(len(SAMPLE_COUNT_KEYS), dtype=torch.int64))

    @property
    def trained_on(self) -> dict[str, int]:
        return dict(zip(SAMPLE_COUNT_KEYS, self.seen.tolist(), strict=True))

    @abstractmethod
    def reconstruct_mr(
        self, mr: MrData, upsample: bool, context: CrossModalContext | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Reconstruct a batch of MR scans.

        Returns:
            The complex image without `mr.phase` and, if `upsample`, the detail at twice the
            matrix size, which `add_high_frequencies` combines with the image's magnitude.
        """

    @abstractmethod
    def reconstruct_pet(
        self, frames: Sequence[PetData], context: CrossModalContext | None = None
    ) -> list[Tensor]:
        """Reconstruct each of `frames`, the first of which is the sum of the scan's frames."""

    def get_pet_network(self) -> PetNetwork | None:
        """Return the PET layers if they are the blind, locally scaled network."""
        return None

    def upsample_pet(self, frames: Tensor) -> Tensor | None:
        """Upsample `frames` to twice the matrix size, or return None if that is unsupported."""
        return None
