"""The samples, model and loss of fine-tuning on noisy scans alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from relumen.flair.data.noisy_scans import NoisyScan
from relumen.flair.models.denoiser import TrainingModel
from relumen.flair.simulation.recorruption import compute_rician_mean
from relumen.flair.training.dataset import compute_source_probabilities
from relumen.losses.masked import compute_masked_mean
from relumen.transforms.random_patches import crop_patch


class NoisyPatchDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Cubic patches with their measured noise. Each depends only on its index and `seed`.

    Patches are never resampled, rotated or mirrored, which would change the noise's covariance.
    Half of them are inverted along all three axes, which preserves it.

    Args:
        scans: The noisy scans.
        length: The number of patches in an epoch.
        size: The edge length of a patch, in voxels.
        seed: The seed of the patches.
        subject_weights: Relative sampling frequencies. Unlisted subjects have weight 1.
    """

    def __init__(
        self,
        scans: Sequence[NoisyScan],
        length: int,
        size: int,
        seed: int = 0,
        subject_weights: Mapping[str, float] | None = None,
    ) -> None:
        self.scans = scans
        self.length = length
        self.shape = (size,) * 3
        self.seed = seed
        self.probabilities = compute_source_probabilities(scans, subject_weights or {})

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, index])
        scan = self.scans[rng.choice(len(self.scans), p=self.probabilities)]
        centre = scan.centres[rng.integers(len(scan.centres))].tolist()
        axes = (1, 2, 3) if rng.random() < 0.5 else ()
        patches = {
            name: crop_patch(volume[None], centre, self.shape).flip(axes)
            for name, volume in scan.volumes.items()
        }
        patches["noise_std"][patches["noise_std"] == 0] = 1  # the padding of a small scan
        return patches | {
            "correlation": scan.correlation[None],
            "seed": torch.tensor(rng.integers(2**62)),
        }


class UnlabelledTrainingModel(TrainingModel):
    """Runs a `NoiseScaledDenoiser` on its own noise estimates, as inference does."""

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"pred": self.network(batch["image"])}


def estimate_mse_ratio(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
    """Estimate output MSE / noise variance from a batch of `RecorruptionSimulator`.

    The targets have the Rician bias, so they are compared with the mean magnitude that the
    prediction implies. The estimate is linear in the squared error, as a logarithm would bias it.
    """
    prediction = outputs["pred"]
    noise_std = batch["noise_std"]
    snr = prediction.detach().relu() / noise_std
    expected_magnitude = prediction + noise_std * (compute_rician_mean(snr) - snr)
    errors = (expected_magnitude - batch["target"]).square() - batch["target_variance"]
    mask = batch["loss_mask"]
    noise_variance = compute_masked_mean(noise_std.square(), mask).clamp_min(1e-10)
    # Weighted by the mask's size: a nearly empty patch adds only gradient noise.
    weights = mask.flatten(1).sum(1) / mask.sum().clamp_min(1)
    return (weights * compute_masked_mean(errors, mask) / noise_variance).sum()
