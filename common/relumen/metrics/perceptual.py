"""The HDnGAN paper's VGG distance."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.runtime.device import use_mixed_precision

_IMAGE_SIZE = 224
_MIN_BRAIN_PIXELS = 400
_SLICE_BATCH_SIZE = 16


class VggDistance:
    """The Euclidean distance between a slice's features and the reference's, averaged over slices.

    Volumes are within [0, 1]. Every `slice_step`-th slice of each plane is used, if it contains
    brain.
    """

    def __init__(
        self, network: nn.Module, reference: Tensor, brain: Tensor, slice_step: int = 1
    ) -> None:
        self.network = network
        self.brain = brain
        self.slice_indices = []
        for axis in range(3):
            pixel_counts = brain.movedim(axis, 0).sum((1, 2))
            is_selected = pixel_counts > min(_MIN_BRAIN_PIXELS, pixel_counts.max().item() / 2)
            self.slice_indices.append(is_selected.nonzero()[::slice_step, 0])
        self.reference_features = self._compute_features(reference)

    def __call__(self, volume: Tensor) -> float:
        return (self._compute_features(volume) - self.reference_features).norm(dim=1).mean().item()  # type: ignore[no-any-return]

    @torch.inference_mode()
    def _compute_features(self, volume: Tensor) -> Tensor:
        device = next(self.network.parameters()).device
        masked = volume.clamp(0, 1) * self.brain
        features = []
        with use_mixed_precision(device):
            for axis, indices in enumerate(self.slice_indices):
                for slices in masked.movedim(axis, 0)[indices].split(_SLICE_BATCH_SIZE):
                    features.append(self.network(_prepare_vgg_input(slices.to(device))).float())
        return torch.cat(features)


def _prepare_vgg_input(slices: Tensor) -> Tensor:
    """Rotate `slice_indices` by 90° and centre them in zero-padded VGG inputs.

    Only slices that are too large are resized, since resizing alters the noise texture.
    """
    images = slices.rot90(1, (1, 2))[:, None]
    max_size = max(images.shape[2:])
    if max_size > _IMAGE_SIZE:
        size = [max(1, n * _IMAGE_SIZE // max_size) for n in images.shape[2:]]
        images = functional.interpolate(images, size, mode="bilinear", antialias=True)
    row_padding, column_padding = (_IMAGE_SIZE - n for n in images.shape[2:])
    return functional.pad(
        images,
        (
            column_padding // 2,
            column_padding - column_padding // 2,
            row_padding // 2,
            row_padding - row_padding // 2,
        ),
    )
