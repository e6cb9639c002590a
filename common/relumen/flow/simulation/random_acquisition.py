"""Batched phase-contrast acquisitions with random protocols."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from relumen.flow.simulation.magnitude import sample_magnitude
from relumen.physics.fourier import halve_by_cropping
from relumen.physics.noise import SPATIAL_AXES
from relumen.physics.phase_contrast import decode_velocity, encode_velocity, unwrap_dual_venc
from relumen.transforms.batch_random import BatchRandom, Range, compute_sample_max

CLEAN_SNR_FACTOR = 8.0
MASKED_MIN_SPEED = (0.1, 0.6)
MASKED_MIN_SNR = (8.0, 60.0)


class SimulatedAcquisition(NamedTuple):
    """A batch of simulated scans, scaled so that the low VENC is 1 m/s."""

    scan: Tensor  # (batch, 4, x, y, z): the measured velocity and magnitude
    velocity: Tensor  # (batch, 3, 2x, 2y, 2z): the reference, scaled to the sampled speed
    range_m_s: Tensor  # (batch, 1, 1, 1, 1): the full frame's phase noise range, or 0


@dataclass(frozen=True)
class RandomAcquisitionSimulator:
    """Samples the speed, vencs, noise, tissue and k-space filter of each scan.

    Speeds are the maximum absolute component / the highest VENC.

    Attributes:
        blood_snr: The blood magnitude / the standard deviation of the noise's real component.
        min_speed_to_noise: The minimum of peak speed * SNR, (without, with) a lumen prior.
            Undetectable vessels would train the network to hallucinate.
        diastolic_probability: The probability of a `diastolic_speed`, for a sample with a prior.
    """

    blood_snr: Range = (3.0, 60.0)
    clean_probability: float = 0.05
    fast_speed: Range = (0.25, 0.95)
    slow_speed: Range = (0.05, 0.3)
    slow_probability: float = 0.35
    diastolic_speed: Range = (0.015, 0.15)
    diastolic_probability: float = 0.3
    min_speed_to_noise: tuple[float, float] = (1.3, 0.3)
    dual_venc_probability: float = 0.35
    reference_probability: float = 0.45
    offset_m_s: Range = (0.002, 0.015)
    offset_probability: float = 0.25
    filter_probability: float = 0.35
    masked_probability: float = 0.07

    def __call__(
        self,
        velocity: Tensor,
        lumen: Tensor,
        has_prior: Tensor,
        is_mask_magnitude: Tensor,
        random: BatchRandom,
    ) -> SimulatedAcquisition:
        """Scan `velocity` (batch, 3, 2x, 2y, 2z), whose voxels have the fraction `lumen`.

        Samples with `is_mask_magnitude` imitate scans that are synthesised from CFD: `lumen` is
        also their magnitude, and their flow is well above the noise.
        """
        venc_ratio = torch.where(random.sample_bernoulli(0.7), 2.0, random.sample_uniform(1.5, 3))
        is_dual = random.sample_bernoulli(self.dual_venc_probability)
        high_venc = torch.where(is_dual, venc_ratio, 1.0)
        peak = high_venc * self._sample_speed(has_prior, random)
        peak = peak.maximum(is_mask_magnitude * random.sample_uniform(*MASKED_MIN_SPEED))
        velocity = velocity * (peak / compute_sample_max(velocity.abs()).clamp_min(1e-6))
        magnitude = sample_magnitude(lumen, velocity.square().sum(1, True).sqrt(), random)
        magnitude = torch.where(is_mask_magnitude, lumen, magnitude) + 1e-6

        min_snr = torch.where(has_prior, *self.min_speed_to_noise[::-1]) / peak
        snr = random.sample_log_uniform(*self.blood_snr).maximum(min_snr)
        snr = snr.maximum(is_mask_magnitude * random.sample_log_uniform(*MASKED_MIN_SNR))
        snr = snr * torch.where(
            random.sample_bernoulli(self.clean_probability), CLEAN_SNR_FACTOR, 1
        )
        offset = random.sample_log_uniform(*self.offset_m_s)  # eddy currents, and tissue motion
        offset = offset * random.sample_bernoulli(self.offset_probability)
        offset_velocity = velocity + offset * random.sample_field(60, count=3)
        window = self._sample_window(random)
        has_reference = random.sample_bernoulli(self.reference_probability)
        scan = _acquire(offset_velocity, magnitude, 1 / snr, window, has_reference)

        dual_indices = is_dual.flatten().nonzero()[:, 0]
        if len(dual_indices):
            high_snr = snr * random.sample_log_uniform(1, 4)
            arguments = (
                offset_velocity / high_venc,
                magnitude,
                1 / high_snr,
                window,
                has_reference,
            )
            high_venc_velocity = (
                _acquire(*(argument[dual_indices] for argument in arguments))[:, :3]
                * high_venc[dual_indices]
            )
            scan[dual_indices, :3] = unwrap_dual_venc(
                scan[dual_indices, :3], high_venc_velocity, 1.0
            )
        scan[:, :3] *= self._sample_user_mask(lumen, scan[:, 3:], snr, random)
        range_m_s = (high_venc + is_dual * random.sample_uniform()) * random.sample_bernoulli(0.8)
        return SimulatedAcquisition(scan, velocity, range_m_s)

    def _sample_speed(self, has_prior: Tensor, random: BatchRandom) -> Tensor:
        speed = torch.where(
            random.sample_bernoulli(self.slow_probability),
            random.sample_log_uniform(*self.slow_speed),
            random.sample_uniform(*self.fast_speed),
        )
        is_diastolic = has_prior & random.sample_bernoulli(self.diastolic_probability)
        return torch.where(is_diastolic, random.sample_log_uniform(*self.diastolic_speed), speed)

    def _sample_window(self, random: BatchRandom) -> Tensor:
        """Return the response of apodisation and zero filling, on the low-resolution k-space."""
        window = torch.ones((), device=random.device)
        blur_voxels = random.sample_uniform(0, 0.5)
        for axis, size in enumerate(random.shape):
            frequency = torch.fft.fftfreq(size // 2, device=random.device).view(
                -1, *[1] * (2 - axis)
            )
            cutoff = torch.where(random.sample_bernoulli(0.3), random.sample_uniform(0.55, 1), 1)
            sigma = blur_voxels * random.sample_uniform(0.6, 1)
            response = torch.exp(-2 * (torch.pi * frequency * sigma) ** 2)
            window = window * response * (frequency.abs() <= cutoff / 2)
        return torch.where(random.sample_bernoulli(self.filter_probability), window, 1)

    def _sample_user_mask(
        self, lumen: Tensor, magnitude: Tensor, snr: Tensor, random: BatchRandom
    ) -> Tensor:
        """Sample a mask like those in real files, which zero weak signal or the background."""
        segmentation = lumen[..., ::2, ::2, ::2]
        dilated = functional.max_pool3d(segmentation, 3, 1, 1)
        segmentation = torch.where(random.sample_bernoulli(0.5), segmentation, dilated) > 0.4
        has_signal = magnitude > (random.sample_uniform(2, 4) / snr).clamp_max(0.6)
        mask = torch.where(random.sample_bernoulli(0.4), has_signal, segmentation)
        return mask | ~random.sample_bernoulli(self.masked_probability)


def _acquire(
    velocity: Tensor, magnitude: Tensor, sigma: Tensor, window: Tensor, has_reference: Tensor
) -> Tensor:
    """Return the measured velocity and magnitude, for `velocity` in units of the venc."""
    signal = halve_by_cropping(
        encode_velocity(functional.pad(velocity, [0] * 7 + [1]), magnitude, 1.0)
    )
    signal = signal + sigma * 2**0.5 * torch.randn_like(signal)
    signal = torch.fft.ifftn(torch.fft.fftn(signal, dim=SPATIAL_AXES) * window, dim=SPATIAL_AXES)
    phase_difference = signal[:, :3] * torch.where(has_reference, signal[:, 3:].conj(), 1)
    return torch.cat([decode_velocity(phase_difference, 1.0), signal.abs().mean(1, True)], 1)
