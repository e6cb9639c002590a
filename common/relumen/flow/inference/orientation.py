"""A canonical orientation for a frame, independent of the order and direction of its axes.

The network is only approximately equivariant, and this makes the result exactly so.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.transforms.symmetry import Symmetry


@dataclass(frozen=True)
class CanonicalOrientation:
    """An axis permutation with flips, and the sign by which velocity is multiplied."""

    symmetry: Symmetry
    sign: float

    @classmethod
    def from_velocity(cls, velocity: Tensor, spacing_mm: Sequence[float]) -> "CanonicalOrientation":
        """Orient each axis towards the centroid of the energy, and make most flow positive."""
        energy = velocity.square().sum(0)
        first_moments = []
        for other_axes in ((1, 2), (0, 2), (0, 1)):
            profile = energy.sum(other_axes, dtype=torch.float64)
            positions = torch.linspace(-1, 1, len(profile)).double()
            first_moments.append((profile * positions).sum().item())
        sums = velocity.sum((1, 2, 3), dtype=torch.float64)
        sort_keys = [
            (energy.shape[axis], -round(spacing_mm[axis], 3), abs(sums[axis].item()))
            for axis in range(3)
        ]
        order = tuple(sorted(range(3), key=sort_keys.__getitem__, reverse=True))
        flipped = tuple(first_moments[axis] < 0 and energy.shape[axis] > 1 for axis in order)
        symmetry = Symmetry(order, flipped)
        return cls(
            symmetry, math.copysign(1, max(symmetry.rotate_components(sums).tolist(), key=abs))
        )

    def transform_vectors(self, velocity: Tensor) -> Tensor:
        """Reorient `velocity` (3, x, y, z)."""
        return self.sign * self.symmetry.transform_vector_field(velocity)

    def transform_hr_volume(self, volume: Tensor) -> Tensor:
        """Reorient `volume` (2x, 2y, 2z), so that voxel 2i stays on the input's voxel i."""
        volume = volume.permute(self.symmetry.order)
        for axis, is_flipped in enumerate(self.symmetry.flipped):
            if is_flipped:
                indices = torch.arange(volume.shape[axis] - 2, -2, -1).clamp_min(0)
                volume = volume.index_select(axis, indices)
        return volume

    def restore_vectors(self, velocity: Tensor) -> Tensor:
        """Invert `transform_vectors`, for a field on the input's grid."""
        order = tuple(self.symmetry.order.index(axis) for axis in range(3))
        flipped = tuple(self.symmetry.flipped[axis] for axis in order)
        return self.sign * Symmetry(order, flipped).transform_vector_field(velocity)

    def restore_result(self, hr_result: Tensor) -> Tensor:
        """Restore the velocity and logit (4, 2x, 2y, 2z), with voxel 2i on the input's voxel i."""
        order = self.symmetry.order
        flipped = self.symmetry.flipped
        inverse_order = [order.index(axis) for axis in range(3)]
        result = hr_result.new_empty(4, *(hr_result.shape[1 + axis] for axis in inverse_order))
        target = result.permute(0, *(axis + 1 for axis in order))
        flipped_axes = [axis for axis in range(3) if flipped[axis]]
        slices = tuple(slice(-1 if is_flipped else None) for is_flipped in flipped)
        for source_channel, target_channel in enumerate([*order, 3]):
            channel = hr_result[source_channel][slices].flip(flipped_axes)
            if source_channel < 3:
                sign = -self.sign if flipped[source_channel] else self.sign
                channel.mul_(sign).add_(0.0)  # adding zero removes negative zeros
            target[target_channel][slices] = channel
        for axis in flipped_axes:  # the network's last plane lies beyond the opposite face
            _extrapolate_plane(*target.movedim(axis + 1, 0)[-3:])
        return result


def _extrapolate_plane(inner: Tensor, outer: Tensor, output: Tensor) -> None:
    """Extrapolate velocity linearly into `output`, with zero where the flow would reverse.

    Copying `outer` would displace the wall of an oblique vessel.
    """
    extrapolated = 2 * outer[:3] - inner[:3]
    output[:3] = extrapolated.where((extrapolated * outer[:3]).sum(0) > 0, 0)
    output[3] = outer[3]
