"""The discriminators' inputs, computed from cubic patches."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.flair.models.local_statistics import compress_outliers
from relumen.transforms.filters import apply_gaussian_blur


@dataclass(frozen=True)
class ThreePlaneSlices:
    """Extracts the axial, coronal and sagittal slices with more than `min_brain_pixels` of brain.

    `max_slices` samples that many at random. `detail_only` high-pass filters the slices and
    normalises them by the target's texture, so that a small critic learns the texture quickly.
    """

    min_brain_pixels: int = 400
    max_slices: int | None = None
    detail_only: bool = False

    def __call__(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        brain = batch["brain"]
        indices = torch.nonzero(_extract_slices(brain).sum((1, 2, 3)) > self.min_brain_pixels)[:, 0]
        if self.max_slices is not None:
            indices = indices[torch.randperm(len(indices))[: self.max_slices]]
        real, fake = (
            _extract_slices(self._compute_critic_input(patches, batch) * brain)[indices]
            for patches in (batch["target"], outputs["pred"])
        )
        return real, fake

    def _compute_critic_input(self, patches: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        if not self.detail_only:
            return patches
        texture_scale = batch["log_detail"].exp().mean(1).view(-1, 1, 1, 1, 1) / 2
        return compress_outliers(
            (patches - apply_gaussian_blur(patches, 0.7)) / texture_scale, knee=1
        )


def get_whole_blocks(
    outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the masked target and prediction, for a 3D discriminator."""
    return batch["target"] * batch["brain"], outputs["pred"] * batch["brain"]


def stack_planes(patches: Tensor) -> Tensor:
    """Reslice (batch, 1, n, n, n) along each axis, into (3 * batch, slices, rows, columns)."""
    return torch.cat([patches[:, 0].movedim(axis, 1) for axis in (1, 2, 3)])


def _extract_slices(patches: Tensor) -> Tensor:
    return stack_planes(patches).flatten(0, 1)[:, None]
