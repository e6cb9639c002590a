"""Training batches for the MR networks, simulated on the training device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relumen.mrpet.simulation.mr_acquisition import apply_motion_blur
from relumen.physics.coils import estimate_noise_std
from relumen.physics.fourier import fft_centred, ifft_centred
from relumen.transforms.batch_random import BatchRandom, Range, add_volume_axes, use_seed
from relumen.transforms.filters import apply_gaussian_blur, blur_samples
from relumen.transforms.random_contrast import remap_contrast

_HEAD_LENGTH_VOXELS = 200  # along the readout, over which a coil's sensitivity changes


@dataclass(frozen=True, kw_only=True)
class MrSimulator:
    """Turns patches of `MrPatchSampler` into multi-coil k-space. Other batches pass through.

    Args:
        tissue_snr: The range of the SNR of a fully sampled scan.
        remapped_probability: Of a random contrast remapping.
        vessel_contrast: The range of the added vessels' intensity, relative to tissue.
        lesion_probability: Of added lesions, in a patch that is not an angiogram.
        cropped_probability: Of an elliptical object with air around it.
        local_phase_gain: The range of the factor on the phase from tissue and flow.
        blur_voxels: The range of the motion blur's length.
        map_error: The range of the coil maps' relative error, as is typical of ESPIRiT.
        correlated_probability: Of coils whose noise has not been whitened.
    """

    tissue_snr: Range = (9.0, 110.0)
    remapped_probability: float = 0.35
    vessel_contrast: Range = (2.0, 6.5)
    lesion_probability: float = 0.3
    cropped_probability: float = 0.3
    local_phase_gain: Range = (0.3, 3.0)
    blur_voxels: Range = (1.0, 3.0)
    map_error: Range = (0.001, 0.02)
    correlated_probability: float = 0.25

    @torch.no_grad()
    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Simulate the batch that its first `mr_seed` determines.

        Returns:
            Fully sampled `kspace` and estimated `maps`, both (batch, coils, x, y, z); the complex
            `mr_target`; and `mr_noise`, the noise as inference would estimate it.
        """
        if "mr_seed" not in batch:
            return dict(batch)
        seed = int(batch["mr_seed"][0])
        with use_seed(seed, batch["mr_magnitude"].device):
            return {**batch, **self._simulate(batch, np.random.default_rng(seed))}

    def _simulate(self, batch: Mapping[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        magnitude = batch["mr_magnitude"][:, None]
        random = BatchRandom(len(magnitude), magnitude.shape[2:], magnitude.device)
        # These targets must retain their anatomy, to match a high-resolution image or a PET.
        if "mr_fine_target" not in batch and "mr_to_pet" not in batch:
            magnitude = self._vary_anatomy(magnitude, batch, random)
        target = magnitude * torch.exp(1j * self._sample_phase(magnitude, random))
        image = target.clone()
        for index in batch["is_blurred"].nonzero().flatten():
            image[index, 0] = apply_motion_blur(
                target[index, 0], rng.uniform(*self.blur_voxels), rng
            )

        coil_count = int(batch["coil_count"][0])
        maps = sample_coil_maps(coil_count, random)
        noise = math.sqrt(2) * torch.randn_like(maps) / random.sample_log_uniform(*self.tissue_snr)
        coupling = random.sample_uniform(0, 0.4) * (coil_count > 1)
        coupling = coupling * random.sample_bernoulli(self.correlated_probability)
        kspace = fft_centred(maps * image) + noise + coupling * noise.roll(1, 1)
        if batch["mask"].all():  # a magnitude image
            kspace = fft_centred(ifft_centred(kspace).abs() + 0j)
            maps = torch.ones_like(maps)
            target = target.abs() + 0j
        elif coil_count > 1:
            maps = self._degrade_maps(maps, magnitude, random)
        noise_estimates = list(map(estimate_noise_std, kspace, batch["mask"]))
        return {
            "kspace": kspace,
            "maps": maps,
            "mr_target": target[:, 0],
            "mr_noise": torch.tensor(noise_estimates, device=random.device),
        }

    def _vary_anatomy(
        self, magnitude: Tensor, batch: Mapping[str, Tensor], random: BatchRandom
    ) -> Tensor:
        vessels = batch["mr_vessels"][:, None]
        has_vessels = add_volume_axes(vessels.flatten(1).any(1))
        is_brain = ~batch["angiogram"].view_as(has_vessels)
        is_remapped = (is_brain | has_vessels) & random.sample_bernoulli(self.remapped_probability)
        magnitude = remap_contrast(magnitude, is_remapped, random)
        tissue = (5 * apply_gaussian_blur(magnitude, 2.0) - 1).clamp(0, 1)
        # Time of flight saturates static tissue, which flattens its contrast.
        flattening = random.sample_uniform(0, 0.65) * has_vessels
        magnitude = magnitude.lerp(apply_gaussian_blur(magnitude, 5.0) * tissue, flattening)
        inflow = random.sample_uniform(*self.vessel_contrast)
        magnitude = magnitude + vessels * tissue * inflow * torch.exp(0.2 * random.sample_field(30))
        lesions = random.sample_blobs(3, (0.8, 6)).amax(1, keepdim=True)
        lesions = lesions * is_brain * random.sample_bernoulli(self.lesion_probability)
        magnitude = magnitude * (1 + lesions * random.sample_uniform(-0.7, 0.9))

        _, y, z = _get_coordinates(random)
        y = y / random.sample_uniform(0.75, 1.1)
        z = z / random.sample_uniform(0.75, 1.1)
        outline = ((1 - torch.hypot(y, z)) * random.sample_uniform(15, 60)).clamp(0, 1)
        outline = torch.where(random.sample_bernoulli(self.cropped_probability), outline, 1)
        return magnitude * outline

    def _sample_phase(self, magnitude: Tensor, random: BatchRandom) -> Tensor:
        """Sample phase from the main field, from susceptibility and fat, and from flowing blood."""
        tissue = magnitude.clamp_max(1.5)
        local = 0.08 * random.sample_field(9)
        local += random.sample_uniform(0, 0.03) * random.sample_field(2.5)
        local += random.sample_uniform(-0.3, 0.3) * (tissue - apply_gaussian_blur(tissue, 3.0))
        local += 0.15 * random.sample_field(12) * (magnitude - 1.2).clamp(0, 3)
        focal_amplitude = random.sample_uniform(0, 1.2) * random.sample_bernoulli(0.3)
        local += focal_amplitude * (random.sample_field(14) - 1.3).relu()
        broad = random.sample_uniform(0.2, 1.5) * apply_gaussian_blur(random.sample_field(55), 6.0)
        offset = random.sample_uniform(0, 2 * math.pi)
        return offset + broad + random.sample_log_uniform(*self.local_phase_gain) * local

    def _degrade_maps(self, maps: Tensor, magnitude: Tensor, random: BatchRandom) -> Tensor:
        """Add smooth errors and, in most samples, mask out the air, as ESPIRiT does."""
        coil_count = maps.shape[1]
        errors = torch.complex(*random.sample_field(14, 2 * coil_count).chunk(2, 1))
        maps = maps + random.sample_log_uniform(*self.map_error) * errors / math.sqrt(coil_count)
        margins = random.sample_uniform(2, 6).flatten(1).expand(-1, 3)
        support = blur_samples((magnitude > 0.12).float(), margins) > 0.01
        return functional.normalize(maps, dim=1) * (support | random.sample_bernoulli(0.35))


def sample_coil_maps(coil_count: int, random: BatchRandom) -> Tensor:
    """Sample loops around the readout axis, as (batch, coils, x, y, z) with unit norm."""
    indices = torch.arange(coil_count, device=random.device).view(-1, 1, 1, 1)
    angles = 2 * math.pi * (indices + random.sample_uniform(-0.3, 0.3, coil_count)) / coil_count
    angles = angles + random.sample_uniform(0, 2 * math.pi)
    distance = random.sample_uniform(1.2, 2.0)
    x, y, z = _get_coordinates(random)
    x = x * random.shape[0] / _HEAD_LENGTH_VOXELS - random.sample_uniform(-0.8, 0.8, coil_count)
    y = y - distance * angles.cos()
    z = z * random.sample_uniform(0.35, 1.3).clamp_max(1) - distance * angles.sin()
    gains = (x**2 + y**2 + z**2 + 0.1) ** -random.sample_uniform(0.5, 1.4)
    in_plane = BatchRandom(random.batch_size, (1, *random.shape[1:]), random.device)
    fields = apply_gaussian_blur(in_plane.sample_field(90, 2 * coil_count), 10.0)
    gain_field, phase_field = (fields * random.sample_uniform()).chunk(2, 1)
    offsets = random.sample_uniform(0, 2 * math.pi, coil_count)
    phases = torch.atan2(y, z) + offsets + 0.6 * phase_field
    return functional.normalize(gains * torch.exp(0.2 * gain_field + 1j * phases), dim=1)


def _get_coordinates(random: BatchRandom) -> list[Tensor]:
    """Return coordinates from -1 to 1 along each axis, shaped to broadcast."""
    return [
        torch.linspace(-1, 1, size, device=random.device).view(-1, *[1] * (2 - axis))
        for axis, size in enumerate(random.shape)
    ]
