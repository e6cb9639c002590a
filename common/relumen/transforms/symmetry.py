"""The 48 rotations and reflections of a grid, for vector fields too."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor


@dataclass(frozen=True)
class Symmetry:
    """New axis k is the old axis `order[k]`, reversed where `flipped[k]`."""

    order: tuple[int, ...]
    flipped: tuple[bool, ...]

    @classmethod
    def sample(cls, rng: Generator) -> "Symmetry":
        return cls(tuple(rng.permutation(3).tolist()), tuple((rng.random(3) < 0.5).tolist()))

    def transform_volume(self, volume: Tensor) -> Tensor:
        """Permute and flip the last three axes of `volume`."""
        permuted = volume.movedim([axis - 3 for axis in self.order], [-3, -2, -1])
        return permuted.flip([axis - 3 for axis in range(3) if self.flipped[axis]])

    def rotate_components(self, vectors: Tensor) -> Tensor:
        """Rotate `vectors`, whose components run along the first axis, without moving them."""
        pairs = zip(self.order, self.flipped, strict=True)
        return torch.stack([-vectors[axis] if flip else vectors[axis] for axis, flip in pairs])

    def transform_vector_field(self, field: Tensor) -> Tensor:
        """Transform both the positions and the components of `field` (3, x, y, z)."""
        return self.rotate_components(self.transform_volume(field))
