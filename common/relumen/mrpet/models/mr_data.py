"""The input of the MR networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.physics.sense import SenseOperator
from relumen.transforms.filters import apply_gaussian_blur

_PHASE_SIGMA_VOXELS = 3.0


@dataclass(frozen=True)
class MrData:
    """A batch of undersampled MR scans. Images are complex, with shape (batch, x, y, z).

    Args:
        operators: Each scan's SENSE operator.
        aliased: Each operator's adjoint of its samples, without `phase` and so nearly real.
        phase: The smooth phase as a unit complex number, and zero outside the object.
        noise: The noise RMS of each scan.
    """

    operators: Sequence[SenseOperator]
    aliased: Tensor
    phase: Tensor
    noise: Tensor  # (batch,)

    @classmethod
    def from_aliased(
        cls, operators: Sequence[SenseOperator], aliased: Tensor, noise: Tensor
    ) -> "MrData":
        """Estimate the smooth phase of `aliased`, and remove it."""
        real_imag = torch.stack([aliased.real, aliased.imag]).detach()
        smoothed = torch.complex(*apply_gaussian_blur(real_imag, _PHASE_SIGMA_VOXELS))
        support = torch.stack([operator.maps[0] != 0 for operator in operators])
        phase = torch.sgn(smoothed + 1e-15) * support
        return cls(operators, aliased * phase.conj(), phase, noise)

    def compute_data_residual(self, image: Tensor) -> Tensor:
        """Compute `A^H (y - A image)`, the negative gradient of the data term."""
        return self.aliased - self.apply_normal_operator(image)

    def apply_normal_operator(self, image: Tensor) -> Tensor:
        """Compute `A^H A image`, where `A` includes `phase`."""
        pairs = zip(self.operators, image * self.phase, strict=True)
        results = [operator.apply_normal(sample) for operator, sample in pairs]
        return torch.stack(results) * self.phase.conj()

    def select_slab(self, planes: slice) -> "MrData":
        """Select `planes` of the first spatial axis, along which the masks must be constant."""
        operators = [
            SenseOperator(operator.maps[:, planes], operator.mask) for operator in self.operators
        ]
        return MrData(operators, self.aliased[:, planes], self.phase[:, planes], self.noise)
