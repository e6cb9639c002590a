"""Noisy PET images of a batch of activity, each paired with its noise-free reconstruction."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from relumen.mrpet.simulation.pet_phantoms import SAMPLE_AXES, compute_radius
from relumen.transforms.batch_random import BatchRandom, Range
from relumen.transforms.filters import apply_gaussian_blur, blur_samples
from relumen.transforms.random import sample_choice, sample_log_uniform

_TOF_BIN_COUNT = 5
_RECONSTRUCTION_RADIUS = 0.98  # of the patch's half width


@dataclass(frozen=True)
class ParallelBeamScanner:
    """Projects each plane by a dense matrix, so that one product serves a whole batch.

    Args:
        system: The projector, as (subsets, bins, pixels); a time-of-flight bin counts as a bin.
        line_system: The same without time of flight, for attenuation.
        axial_sigma_voxels: The blur across planes, in both the data and the reconstruction.
    """

    system: Tensor
    line_system: Tensor
    axial_sigma_voxels: float

    def project(self, images: Tensor, subset: int | slice = slice(None)) -> Tensor:
        """Map images (pixels, batch, planes) to sinograms ([subsets,] bins, batch, planes)."""
        return _multiply(self.system[subset], self._blur_planes(images))

    def back_project(self, sinograms: Tensor, subset: int) -> Tensor:
        return self._blur_planes(_multiply(self.system[subset].T, sinograms))

    def reconstruct(
        self,
        counts: Tensor,
        additive: Tensor,
        efficiency: Tensor,
        initial_images: Tensor,
        update_count: int,
    ) -> Tensor:
        """Run `update_count` OSEM updates for `counts = efficiency * projection + additive`."""
        subsets = range(len(self.system))
        sensitivities = [
            self.back_project(efficiency[subset], subset).clamp_min(1e-9) for subset in subsets
        ]
        weighted_counts = efficiency * counts
        images = initial_images
        for update in range(update_count):
            subset = 3 * update % len(subsets)  # consecutive subsets lie far apart in angle
            expected = torch.addcmul(
                additive[subset], efficiency[subset], self.project(images, subset)
            )
            ratios = self.back_project(weighted_counts[subset] / expected, subset)
            # The floor prevents denormal numbers, which slow down a CPU's matrix products.
            images = (images * ratios / sensitivities[subset]).clamp_min(1e-12)
        return images

    def _blur_planes(self, volumes: Tensor) -> Tensor:
        if not self.axial_sigma_voxels:
            return volumes
        index = torch.arange(volumes.shape[-1], device=volumes.device)
        distances = (index[:, None] - index).abs() / self.axial_sigma_voxels
        kernel = torch.exp(-0.5 * distances**2) * (distances < 4)
        return volumes @ (kernel / kernel.sum(0).max())


@dataclass(frozen=True, kw_only=True)
class OsemSimulator:
    """Simulates Poisson sinograms of a random scanner, and reconstructs them by OSEM.

    Args:
        update_count: The range of iterations times subsets.
        background_fraction: The range of scattered and random counts per true count.
        time_of_flight_probability: Of a scanner with time-of-flight bins.
    """

    update_count: Range = (20, 110)
    background_fraction: Range = (0.02, 1.0)
    time_of_flight_probability: float = 0.25

    def sample_scanner(
        self, size: int, rng: Generator, device: torch.device
    ) -> ParallelBeamScanner:
        subset_count = sample_choice(rng, (4, 8, 8, 16))
        view_count = subset_count * math.ceil(size * rng.uniform(0.8, 1.5) / subset_count)
        angles = torch.pi * torch.arange(view_count, device=device) / view_count
        angles = angles.view(-1, subset_count).T[..., None, None, None]
        index = torch.arange(size, device=device) - (size - 1) / 2
        bin_size = sample_choice(rng, (1.0, 1.0, rng.uniform(0.75, 1.3)))
        bin_count = math.ceil(size / bin_size)
        bins = bin_size * (torch.arange(bin_count, device=device) - (bin_count - 1) / 2)
        distances = index[:, None] * angles.cos() + index * angles.sin() - bins[:, None, None]
        # A voxel's footprint is the convolution of two boxes: those of ray tracing, of Joseph's
        # interpolation, or wider ones as a resolution model.
        extents = torch.stack([angles.cos().abs(), angles.sin().abs()]).clamp_min(1e-3)
        long_width = extents.amax(0) + max(0.0, bin_size - 1)
        psf_width = torch.full_like(long_width, rng.uniform(1.0, 2.8))
        footprints = [(long_width, extents.amin(0)), (long_width,) * 2, (psf_width,) * 2]
        wide, narrow = footprints[rng.choice(3, p=(0.5, 0.25, 0.25))]
        line_system = (((wide + narrow) / 2 - distances.abs()) / narrow).clamp(0, 1) / wide
        system = line_system[:, :, :, None]
        if rng.random() < self.time_of_flight_probability:
            depths = (index[:, None] * angles.sin() - index * angles.cos())[:, :, :, None] / size
            centres = torch.linspace(-0.4, 0.4, _TOF_BIN_COUNT, device=device)[:, None, None]
            exponents = -0.5 * ((depths - centres) / rng.uniform(0.07, 0.25)) ** 2
            system = system * exponents.clamp_min(-20).softmax(3)
        return ParallelBeamScanner(
            system.flatten(4).flatten(1, 3),
            line_system.flatten(3).flatten(1, 2),
            sample_choice(rng, (0.0, rng.uniform(0.25, 0.45), rng.uniform(0.3, 0.8))),
        )

    def simulate(
        self, activity: Tensor, counts_per_voxel: Tensor, rng: Generator, random: BatchRandom
    ) -> tuple[Tensor, Tensor]:
        """Return noisy and noise-free images of the sum of `activity`'s frames, and of its last.

        Args:
            activity: (batch, 2, size, size, planes).
            counts_per_voxel: True counts for each voxel of unit activity.
            rng: The source of the settings that are common to the batch.
            random: The source of each sample's settings.
        """
        scanner = self.sample_scanner(activity.shape[2], rng, activity.device)

        def repeat_frames(values: Tensor) -> Tensor:
            return values.flatten().repeat(2)[:, None]

        def to_columns(volumes: Tensor) -> Tensor:
            return volumes.permute(2, 3, 1, 0, 4).flatten(2, 3).flatten(0, 1)

        with _allow_reduced_precision_matmul():
            body = (apply_gaussian_blur(activity.sum(1, keepdim=True), 2.0) > 0.08).expand_as(
                activity
            )
            chords = _multiply(scanner.line_system, to_columns(body.float()))
            chords = chords.repeat_interleave(scanner.system.shape[1] // chords.shape[1], 1)
            efficiency = torch.exp(-repeat_frames(random.sample_uniform(0, 0.035)) * chords)
            sensitivity = scanner.system.sum((0, 1)).mean() * efficiency.mean((0, 1, 3))[:, None]
            efficiency = efficiency * repeat_frames(counts_per_voxel) / sensitivity
            trues = efficiency * scanner.project(to_columns(activity))
            background = repeat_frames(random.sample_log_uniform(*self.background_fraction))
            additive = (background * trues.mean((0, 1, 3))[:, None] + 1e-7).expand_as(trues)
            means = trues + additive
            counts = torch.poisson(means)
            # The sum is that of the counts, as from sinograms, or that of the frames' images.
            sums_counts = rng.random() < 0.6
            if sums_counts:
                counts, means, additive = map(_accumulate_frames, (counts, means, additive))
            support = compute_radius(activity) < _RECONSTRUCTION_RADIUS
            images = scanner.reconstruct(
                torch.cat([counts, means], 2),
                additive.repeat(1, 1, 2, 1),
                efficiency.repeat(1, 1, 2, 1),
                support.float().view(-1, 1, 1).expand(-1, 2 * means.shape[2], means.shape[3]),
                round(sample_log_uniform(rng, *self.update_count)),
            )
        if not sums_counts:
            images = torch.cat([_accumulate_frames(half) for half in images.chunk(2, 1)], 1)
        volumes = images.view(*activity.shape[2:4], 2, 2, len(activity), -1)
        noisy, noise_free = volumes.permute(2, 4, 3, 0, 1, 5) * support
        return noisy, noise_free


def add_image_noise(activity: Tensor, counts_per_voxel: Tensor, random: BatchRandom) -> Tensor:
    """Add noise unlike OSEM's: voxelwise Poisson, or Gaussian and correlated, as after FBP."""
    effective_counts = counts_per_voxel / 4  # a reconstruction amplifies the noise
    frame_fractions = activity.mean((2, 3, 4), keepdim=True)
    frame_fractions = frame_fractions / frame_fractions.sum(1, keepdim=True).clamp_min(1e-12)
    is_stationary = random.sample_bernoulli(0.25)
    variance = torch.where(
        is_stationary, frame_fractions + apply_gaussian_blur(activity, 8.0), activity
    )
    sigmas = random.sample_uniform(0.2, 1.2) * random.sample_uniform(0.85, 1.15, 3)
    noise = blur_samples(torch.randn_like(activity), sigmas.flatten(1))
    noise = noise / noise.std(SAMPLE_AXES, keepdim=True)
    gaussian = activity + noise * (variance / effective_counts).sqrt()
    gaussian = torch.where(random.sample_bernoulli(0.5), gaussian.relu(), gaussian)
    poisson = torch.poisson(activity * effective_counts) / effective_counts
    return torch.where(random.sample_bernoulli(0.35), poisson, gaussian)


def _multiply(matrices: Tensor, columns: Tensor) -> Tensor:
    return torch.unflatten(matrices @ columns.flatten(1), -1, columns.shape[1:])


def _accumulate_frames(values: Tensor) -> Tensor:
    """Replace (other frames, one frame), the halves of the batch axis, by (sum, one frame)."""
    others, frame = values.chunk(2, -2)
    return torch.cat([others + frame, frame], -2)


@contextmanager
def _allow_reduced_precision_matmul() -> Iterator[None]:
    """Let matrix products round their inputs, whose errors average out along a line."""
    gpu = torch.backends.cuda.matmul
    cpu = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous = gpu.fp32_precision, cpu.fp32_precision
    gpu.fp32_precision = "tf32"
    cpu.fp32_precision = "bf16"
    try:
        yield
    finally:
        gpu.fp32_precision, cpu.fp32_precision = previous
