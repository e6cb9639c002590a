"""Training batches for the FLAIR denoiser, simulated on the training device."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from relumen.flair.simulation.noise import NoiseSimulator
from relumen.transforms.batch_random import BatchRandom, Range, compute_sample_mean, use_seed
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.random_contrast import remap_contrast

_WEIGHT_OUTSIDE_BRAIN = 0.2
_MIN_TISSUE_INTENSITY = 0.3
_MAX_THIN_SLICE_COUNT = 12
_MIN_DETAIL = 5e-3


@dataclass(frozen=True, kw_only=True)
class FlairBatchSimulator:
    """Turns patches of `RandomPatchDataset` into noisy images and their targets.

    A reference has intrinsic noise. Where that is comparable to the added noise, the target is the
    precleaned reference; otherwise the network would learn to recognise real noise and retain it.
    Measured pairs are not augmented, and batches without a `seed` pass through unchanged.

    Attributes:
        precleaned_probability: The probability of adding the noise to the precleaned reference.
        min_noise_level_thick_slices: The range of the minimum noise level for scans with thick
            slices, which retain much of their intrinsic noise after precleaning.
        thin_probability: The probability of a volume of only a few slices.
    """

    noise: NoiseSimulator = field(default_factory=NoiseSimulator)
    remapped_probability: float = 0.22
    lesion_probability: float = 0.5
    lesion_count: int = 6
    lesion_radius_voxels: Range = (0.9, 5.0)
    lesion_contrast: Range = (0.15, 0.7)
    vessel_contrast: Range = (-1.0, 4.0)
    max_log_bias_field: float = 0.15
    precleaned_probability: float = 0.15
    min_noise_level_thick_slices: Range = (0.03, 0.06)
    thin_probability: float = 0.04

    @torch.no_grad()
    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Simulate the batch that its first `seed` determines.

        Returns:
            The keys of `NoiseSimulator.simulate`; `noise_label_weight`; `log_detail`; `brain`;
            `loss_mask`; and `lesions`, with each lesion's excess intensity in a separate channel.
        """
        if "seed" not in batch:
            return dict(batch)
        scan = batch["scan"]
        with use_seed(int(batch["seed"][0]), scan.device):
            return self._simulate(batch, BatchRandom(len(scan), scan.shape[2:], scan.device))

    def _simulate(self, batch: Mapping[str, Tensor], random: BatchRandom) -> dict[str, Tensor]:
        is_pair = batch["is_pair"]
        anatomy, lesions = self._augment_anatomy(batch, random)
        scan, precleaned = anatomy.split(1, 1)
        min_noise_level = (
            random.sample_uniform(*self.min_noise_level_thick_slices) * batch["has_thick_slices"]
        )
        noise_level = self.noise.sample_noise_level(random)
        noise_level = noise_level.maximum(min_noise_level.clamp_max(self.noise.levels[1]))

        starts_precleaned = random.sample_bernoulli(self.precleaned_probability) & ~is_pair
        scan = torch.where(starts_precleaned, precleaned, scan)
        intrinsic_noise_std = compute_sample_mean(
            (scan - precleaned).square(), precleaned > _MIN_TISSUE_INTENSITY
        ).sqrt()
        retained_noise_fraction = (noise_level / intrinsic_noise_std.clamp_min(1e-6) - 0.9).clamp(
            0, 1
        )
        target = precleaned.lerp(scan, retained_noise_fraction)
        simulated = self.noise.simulate(scan, target, noise_level, random)

        image = torch.where(is_pair, batch["scan"], simulated["image"])
        image = image * self._sample_slab(random)
        target = torch.where(is_pair, batch["reference"], simulated["target"])
        support = image != 0
        loss_mask = batch["loss_mask"].maximum(_WEIGHT_OUTSIDE_BRAIN * ~is_pair)
        noise_std = torch.hypot(simulated["noise_std"] * ~is_pair, intrinsic_noise_std) + 1e-5
        added_power_fraction = (1 - (intrinsic_noise_std / noise_std) ** 2).flatten(1).mean(1)
        return {
            "image": image,
            "target": target * support,
            "noise_std": noise_std,
            "correlation": simulated["correlation"] * added_power_fraction[:, None],
            # Intrinsic noise is only estimated, so labels are valid where added noise dominates.
            "noise_label_weight": added_power_fraction**4 * ~is_pair.flatten(),
            "log_detail": measure_high_frequency_detail(target * support).log(),
            "brain": batch["brain"] & support,
            "loss_mask": loss_mask * support,
            "lesions": lesions * support,
        }

    def _augment_anatomy(
        self, batch: Mapping[str, Tensor], random: BatchRandom
    ) -> tuple[Tensor, Tensor]:
        """Return the scan and its reference as two channels, and the lesions in them."""
        is_simulated = ~batch["is_pair"]
        is_remapped = random.sample_bernoulli(self.remapped_probability) & is_simulated
        anatomy = torch.cat([batch["scan"], batch["reference"]], 1)
        anatomy = remap_contrast(anatomy, is_remapped, random)
        reference = anatomy[:, 1:]
        excess_intensity = (reference - apply_gaussian_blur(reference, 3.0)).relu()
        real_lesions = excess_intensity * batch["lesion_mask"]

        tissue = (4 * apply_gaussian_blur(reference, 1.0) - 2).clamp(0, 1) * is_simulated
        contrast = random.sample_uniform(*self.lesion_contrast, self.lesion_count)
        is_dark = random.sample_bernoulli(0.2, self.lesion_count)
        contrast = torch.where(is_dark, -contrast, contrast)
        contrast = contrast * random.sample_bernoulli(self.lesion_probability)
        blobs = random.sample_blobs(self.lesion_count, self.lesion_radius_voxels)
        lesions = blobs * contrast * tissue
        vessels = batch["vessels"] * random.sample_uniform(*self.vessel_contrast) * tissue
        anatomy = (anatomy + lesions.sum(1, keepdim=True) + vessels).abs()

        bias_amplitude = random.sample_uniform(0, self.max_log_bias_field) * is_simulated
        gain = torch.exp(bias_amplitude * random.sample_field(40)) * (batch["scan"] != 0)
        return anatomy * gain, torch.cat([lesions, real_lesions], 1) * gain

    def _sample_slab(self, random: BatchRandom) -> Tensor:
        """Sample a mask that keeps all voxels, or a few central slices along one axis."""
        axis = int(torch.randint(3, ()))
        size = random.shape[axis]
        index = torch.arange(size, device=random.device).view(-1, *[1] * (2 - axis))
        half_width = random.sample_log_uniform(0.5, _MAX_THIN_SLICE_COUNT / 2)
        is_inside = (index - size // 2 - 0.25).abs() <= half_width
        return is_inside | ~random.sample_bernoulli(self.thin_probability)


def measure_high_frequency_detail(images: Tensor) -> Tensor:
    """Return the median absolute second difference in tissue along each axis, shaped (batch, 3).

    It distinguishes a sharp, textured scan from an interpolated one, which noise hides locally.
    """
    medians = []
    for axis in (1, 2, 3):
        lines = images[:, 0].movedim(axis, 1)[:, :, ::2, ::2]
        is_tissue = lines[:, 1:-1].abs() > _MIN_TISSUE_INTENSITY
        detail = lines.diff(2, 1).abs().where(is_tissue, torch.nan)
        medians.append(detail.flatten(1).nanmedian(1).values.nan_to_num())
    return torch.stack(medians, 1) + _MIN_DETAIL
