"""Losses on VGG16's features."""

from pathlib import Path

import torch
from torch import Tensor

from relumen.networks.vgg import load_vgg16, normalise_for_imagenet
from relumen.runtime.device import use_mixed_precision

_LAYER_INDICES = (15, 22, 29)  # the last activations of blocks 3, 4 and 5


class FeatureDistance:
    """The mean squared difference between two batches of images, at the layer conv3_3."""

    def __init__(self, weights: str | Path, device: torch.device | str) -> None:
        self.layers = load_vgg16(Path(weights)).features[: _LAYER_INDICES[0] + 1].to(device)

    def __call__(self, images: Tensor, reference: Tensor) -> Tensor:
        """Compare two batches (batch, 1, rows, columns), with values within about [0, 1]."""
        with use_mixed_precision(images.device):
            features, target_features = (
                self.layers(normalise_for_imagenet(batch)).float() for batch in (images, reference)
            )
        distance: Tensor = (features - target_features).square().mean()
        return distance


class PooledFeatureDistance:
    """The relative distance between the mean VGG features of two stacks of images.

    Means compare the amount of texture and not its position, which noise has erased.
    """

    def __init__(self, weights: str | Path, device: torch.device | str) -> None:
        self.layers = list(load_vgg16(Path(weights)).features.to(device))[: max(_LAYER_INDICES) + 1]

    def __call__(self, stacks: Tensor, reference: Tensor) -> Tensor:
        """Compare two batches (stacks, images, rows, columns) in [0, 1], of 16 x 16 or more."""
        with torch.no_grad():
            target_means = self._compute_feature_means(reference)
        distances = [
            (mean - target_mean).norm(dim=1) / target_mean.norm(dim=1).clamp_min(1e-3)
            for mean, target_mean in zip(
                self._compute_feature_means(stacks), target_means, strict=True
            )
        ]
        return torch.stack(distances).mean()

    def _compute_feature_means(self, stacks: Tensor) -> list[Tensor]:
        features = normalise_for_imagenet(stacks.flatten(0, 1)[:, None])
        means = []
        with use_mixed_precision(stacks.device):
            for index, layer in enumerate(self.layers):
                features = layer(features)
                if index in _LAYER_INDICES:
                    means.append(features.float().unflatten(0, stacks.shape[:2]).mean((1, 3, 4)))
        return means
