"""Training batches for the PET network, simulated on the training device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.mrpet.reconstruction.mr_guidance import MAX_GUIDANCE_INTENSITY
from relumen.mrpet.simulation.pet_images import OsemSimulator, add_image_noise
from relumen.mrpet.simulation.pet_phantoms import PetPhantomSampler
from relumen.transforms.batch_random import BatchRandom, Range, use_seed
from relumen.transforms.filters import blur_samples, compute_lanczos_matrix, filter_samples
from relumen.transforms.random import sample_choice

_THIN_PLANE_COUNTS = (1, 4, 9)
_PERTURBATION_COUNT = 4
_SPATIAL_AXES = (2, 3, 4)


@dataclass(frozen=True, kw_only=True)
class PetSimulator:
    """Turns patches of `UptakePatchSampler` into noisy images and their targets.

    At clinical noise the target is the same reconstruction without noise, so the network learns
    neither to deconvolve nor to bias. Other batches pass through unchanged.

    Args:
        phantoms: Samples the activity.
        osem: Simulates and reconstructs the sinograms.
        counts_per_voxel: The default range of true counts in all frames, per voxel of tissue.
        rare_counts_per_voxel: The wider range, for a quarter of the samples.
        image_noise_probability: Of noise added in image space instead of OSEM's.
        noise_free_probability: Of an input that equals its target.
        post_filter_probability: Of a Gaussian filter after reconstruction.
        post_filter_voxels: The range of that filter's standard deviation.
        magnification_probability: Of interpolation to a smaller voxel size.
        convergence_noise_fraction: The range of mean relative noise over which the target moves
            to the activity at the scanner's resolution. Low-count OSEM is stopped early, and the
            blur that this leaves would be a quarter of the remaining error.
        thin_probability: Of a batch that is only a few planes thick.
    """

    phantoms: PetPhantomSampler = field(default_factory=PetPhantomSampler)
    osem: OsemSimulator = field(default_factory=OsemSimulator)
    counts_per_voxel: Range = (4.0, 600.0)
    rare_counts_per_voxel: Range = (2.0, 100_000.0)
    image_noise_probability: float = 0.2
    noise_free_probability: float = 0.16
    post_filter_probability: float = 0.3
    post_filter_voxels: Range = (0.3, 1.5)
    magnification_probability: float = 0.12
    convergence_noise_fraction: Range = (0.15, 0.35)
    thin_probability: float = 0.04

    @torch.no_grad()
    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Simulate the batch that its first `pet_seed` determines.

        Returns:
            `pet_image` and `pet_target`, with the sum of all frames and one frame as channels;
            `lesions` and `lesion_uptake`, as in `PetPhantom`; `guide`; and `perturbed_guide`, an
            MR that differs from the guide's within each of `perturbations`, for half the samples.
        """
        if "pet_seed" not in batch:
            return dict(batch)
        seed = int(batch["pet_seed"][0])
        with use_seed(seed, batch["uptake"].device):
            simulated = self._simulate(batch["uptake"], batch["guide"], np.random.default_rng(seed))
        return {**batch, **simulated}

    def _simulate(self, uptake: Tensor, guidance: Tensor, rng: Generator) -> dict[str, Tensor]:
        random = BatchRandom(len(uptake), uptake.shape[2:], uptake.device)
        phantom = self.phantoms.sample_phantom(uptake, random)
        image, target = self._acquire(phantom.activity, rng, random)
        volumes = torch.cat([image, target, _sum_frames(phantom.activity), phantom.lesions], 1)
        sigmas = random.sample_uniform(*self.post_filter_voxels)
        sigmas = sigmas * random.sample_bernoulli(self.post_filter_probability)
        sigmas = torch.cat([sigmas, sigmas, sigmas * random.sample_uniform(0, 1.2)], 1)
        volumes = blur_samples(volumes, sigmas.flatten(1))
        # An occasional unrelated MR trains the network to verify its guide.
        guidance = _degrade_guidance(guidance, random) * (
            phantom.is_anatomical | random.sample_bernoulli(0.3)
        )
        volumes = self._magnify(torch.cat([guidance, volumes], 1), random)
        guidance, image, target, activity = volumes[:, :8].split(2, 1)
        lesions = volumes[:, 8:]
        target = target.lerp(activity, self._compute_convergence_weight(image, target))
        guidance = torch.stack([guidance[:, 0].relu(), torch.ones_like(guidance[:, 1])], 1) * (
            guidance[:, 1:] > 0.5
        )
        perturbations = random.sample_blobs(_PERTURBATION_COUNT, (2.5, 9))
        gains = random.sample_log_uniform(0.35, 2.2, _PERTURBATION_COUNT)
        perturbed_guidance = guidance[:, :1] * (1 + (gains - 1) * perturbations).prod(
            1, keepdim=True
        )
        perturbed = slice(math.ceil(len(guidance) / 2))  # each costs another pass of the network
        spatial = {
            "pet_image": image,
            "pet_target": target,
            "lesions": lesions.relu(),
            "guide": guidance,
            "perturbed_guide": perturbed_guidance[perturbed].clamp_max(MAX_GUIDANCE_INTENSITY),
            "perturbations": perturbations[perturbed],
        }
        others, frame = phantom.lesion_uptake.unbind(1)
        lesion_uptake = torch.stack([others + frame, frame], 1)
        return self._reorient(spatial, rng) | {"lesion_uptake": lesion_uptake}

    def _acquire(
        self, activity: Tensor, rng: Generator, random: BatchRandom
    ) -> tuple[Tensor, Tensor]:
        counts_per_voxel = torch.where(
            random.sample_bernoulli(0.75),
            random.sample_log_uniform(*self.counts_per_voxel, skew=2.0),
            random.sample_log_uniform(*self.rare_counts_per_voxel),
        )
        image, target = self.osem.simulate(activity, counts_per_voxel, rng, random)
        noisy_activity = add_image_noise(activity, 4 * counts_per_voxel, random)
        has_image_noise = random.sample_bernoulli(self.image_noise_probability)
        is_noise_free = random.sample_bernoulli(self.noise_free_probability)
        skips_osem = has_image_noise | is_noise_free & random.sample_bernoulli(0.5)
        image = torch.where(skips_osem, _sum_frames(noisy_activity), image)
        target = torch.where(skips_osem, _sum_frames(activity), target)
        return torch.where(is_noise_free, target, image), target

    def _compute_convergence_weight(self, image: Tensor, target: Tensor) -> Tensor:
        in_tissue = target > 0.3 * target.mean(_SPATIAL_AXES, keepdim=True)
        noise, signal = (
            (volume.abs() * in_tissue).sum(_SPATIAL_AXES, keepdim=True)
            for volume in (image - target, target)
        )
        low, high = self.convergence_noise_fraction
        return ((noise / signal.clamp_min(1e-12) - low) / (high - low)).clamp(0, 1)

    def _magnify(self, volumes: Tensor, random: BatchRandom) -> Tensor:
        """Interpolate some samples to a smaller voxel size, as scanners and resampling tools do."""
        in_plane = random.sample_uniform(0.35, 0.9)
        axial = torch.where(random.sample_bernoulli(0.5), random.sample_uniform(0.35, 1), 1)
        is_magnified = random.sample_bernoulli(self.magnification_probability)
        matrices = []
        for size, step in zip(volumes.shape[2:], (in_plane, in_plane, axial), strict=True):
            offsets = torch.arange(size, device=volumes.device) - size // 2
            positions = size // 2 + offsets * step.view(-1, 1)
            identity = torch.eye(size, device=volumes.device)
            matrices.append(
                torch.where(
                    is_magnified.view(-1, 1, 1),
                    compute_lanczos_matrix(positions, size, 1),
                    identity,
                )
            )
        return filter_samples(volumes, matrices)

    def _reorient(self, volumes: dict[str, Tensor], rng: Generator) -> dict[str, Tensor]:
        """Move the scanner's axis to a random array axis, and crop some batches to a few planes."""
        is_thin = rng.random() < self.thin_probability
        planes = slice(sample_choice(rng, _THIN_PLANE_COUNTS) if is_thin else None)
        axis = int(rng.integers(2, 5))
        return {
            name: volume[..., planes].movedim(4, axis).contiguous()
            for name, volume in volumes.items()
        }


def _sum_frames(frames: Tensor) -> Tensor:
    return torch.stack([frames.sum(1), frames[:, 1]], 1)


def _degrade_guidance(guidance: Tensor, random: BatchRandom) -> Tensor:
    """Change the MR's contrast, shading and noise, and limit some samples to a slab."""
    mr, coverage = guidance.split(1, 1)
    exponent = torch.where(random.sample_bernoulli(0.5), random.sample_log_uniform(0.4, 1.8), 1)
    shading = torch.exp(random.sample_uniform(0, 0.12) * random.sample_field(24))
    noise = random.sample_log_uniform(0.003, 0.05) * torch.randn_like(mr)
    mr = (mr.relu() ** exponent * shading + noise).clamp(0, MAX_GUIDANCE_INTENSITY)
    depth = torch.linspace(0, 1, guidance.shape[4], device=guidance.device)
    slab_end = torch.where(random.sample_bernoulli(0.15), random.sample_uniform(0.3, 1), 1)
    coverage = (coverage > 0.5) & (depth <= slab_end)
    return torch.cat([mr * coverage, coverage], 1)
