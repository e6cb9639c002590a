"""Training batches from patches of flow, simulated on the training device."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from monai.networks.utils import pixelunshuffle
from torch import Tensor

from relumen.flow.data.regions import split_wall_and_core
from relumen.flow.models.generators import estimate_brightness_scale
from relumen.flow.simulation.lumen_prior import sample_lumen_prior
from relumen.flow.simulation.random_acquisition import RandomAcquisitionSimulator
from relumen.transforms.batch_random import (
    BatchRandom,
    add_volume_axes,
    compute_sample_max,
    use_seed,
)
from relumen.transforms.filters import apply_gaussian_blur, blur_samples

MARGIN = 2  # low-resolution voxels that are simulated and then cropped: the FFT wraps around
MIN_SEGMENTED_VOLUME = 0.55  # relative to the lumen volume
MASK_MAGNITUDE_PROBABILITY = 0.85
SOFT_MASK_PROBABILITY = 0.75
WIDE_SIGMA = 3.0  # in voxels; this blur keeps 90% at the centre of a vessel 13 voxels wide


@dataclass(frozen=True)
class FlowBatchSimulator:
    """Simulates scans for `FlowPatchDataset` samples that have none, and adds priors and targets.

    Args:
        acquisition: Simulates the scans.
        prior_probability: The probability that the input has a lumen prior.
        magnitude_probability: The probability that the input has the scan's magnitude, if any.
        segmented_probability: The probability that the flow is masked, as in scans synthesised from
            CFD, for (thin, wide) vessels. The mask is then usually also the magnitude.
        plug_probability: The probability of plug flow, which occurs where the boundary layer is
            thinner than a voxel, for (unmasked, masked) flows.
        empty_probability: The probability that a patch has no vessel.
    """

    acquisition: RandomAcquisitionSimulator = field(default_factory=RandomAcquisitionSimulator)
    prior_probability: float = 0.55
    magnitude_probability: float = 0.5
    segmented_probability: tuple[float, float] = (0.08, 0.45)
    plug_probability: tuple[float, float] = (0.05, 0.8)
    empty_probability: float = 0.02

    def __call__(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        reference = batch["reference"]
        with use_seed(int(batch["seed"][0]), reference.device):
            random = BatchRandom(len(reference), reference.shape[2:], reference.device)
            return self._simulate(batch, random)

    def _simulate(self, batch: Mapping[str, Tensor], random: BatchRandom) -> dict[str, Tensor]:
        reference = batch["reference"]
        scan = batch["scan"]
        range_m_s = add_volume_axes(batch["range_m_s"])
        is_simulated = range_m_s == 0
        has_prior = random.sample_bernoulli(self.prior_probability)
        is_wide = (
            compute_sample_max(apply_gaussian_blur(reference[:, 3:], WIDE_SIGMA, step=2)) > 0.9
        )
        segmented_probability = torch.where(is_wide, *self.segmented_probability[::-1])
        is_segmented = is_simulated & (random.sample_uniform() < segmented_probability)
        plug_probability = torch.where(is_segmented, *self.plug_probability[::-1])
        is_plug = is_simulated & (random.sample_uniform() < plug_probability)
        has_prior &= ~is_segmented | random.sample_bernoulli(0.25)  # such data is often one frame
        if is_simulated.any():
            reference = torch.where(is_plug, _flatten_profile(reference, random), reference)
            reference = torch.where(is_segmented, _apply_segmentation(reference, random), reference)
            is_empty = is_simulated & random.sample_bernoulli(self.empty_probability)
            velocity, lumen = (reference * (~is_empty & (reference[:, 3:] > 0))).split([3, 1], 1)
            is_mask_magnitude = is_segmented & random.sample_bernoulli(MASK_MAGNITUDE_PROBABILITY)
            simulated = self.acquisition(velocity, lumen, has_prior, is_mask_magnitude, random)
            velocity = torch.where(is_simulated, simulated.velocity, velocity)
            reference = torch.cat([velocity, lumen.where(~is_segmented, lumen >= 0.5)], 1)
            scan = torch.where(is_simulated, simulated.scan, scan)
            range_m_s = torch.where(is_simulated, simulated.range_m_s, range_m_s)

        prior = _crop(sample_lumen_prior(reference[:, 3:], random) * has_prior, 2 * MARGIN)
        wall, core = (
            _crop(mask, 2 * MARGIN) for mask in split_wall_and_core(reference[:, 3:] >= 0.5)
        )
        velocity, lumen = _crop(reference, 2 * MARGIN).split([3, 1], 1)
        measured, magnitude = _crop(scan, MARGIN).split([3, 1], 1)
        has_magnitude = random.sample_bernoulli(self.magnitude_probability).flatten()
        has_magnitude &= magnitude.flatten(1).any(1)
        magnitude = torch.stack(
            [volume / estimate_brightness_scale(volume) for volume in magnitude]
        )
        # The frame that sets the scale at inference may be brighter or darker than its patch.
        magnitude = magnitude * random.sample_log_uniform(0.4, 1.5)
        return {
            "velocity": measured.contiguous(),
            "magnitude": magnitude * add_volume_axes(has_magnitude),
            "prior": pixelunshuffle(prior, 3, 2),
            "has_magnitude": has_magnitude.float(),
            "range_m_s": measured.abs().flatten(1).amax(1).maximum(range_m_s.flatten()),
            "spacing_mm": batch["spacing_mm"],
            # The target tends to 0 with the lumen fraction, regardless of the blood velocity.
            "target": velocity * torch.where(is_segmented, 1, (2 * lumen).clamp_max(1)),
            "lumen_fraction": lumen,
            "has_slip": (is_plug | is_segmented).flatten(),
            "wall": wall,
            "core": core,
        }


def _crop(volumes: Tensor, margin: int) -> Tensor:
    return volumes[..., margin:-margin, margin:-margin, margin:-margin]


def _apply_segmentation(reference: Tensor, random: BatchRandom) -> Tensor:
    """Apply a mask to the flow, either soft (as after resampling) or eroded."""
    velocity, lumen = reference.split([3, 1], 1)
    is_lumen = lumen >= 0.5
    soft = blur_samples(lumen, random.sample_uniform(0.5, 1.4).flatten(1).expand(-1, 3))
    eroded = is_lumen & (apply_gaussian_blur(lumen, 1.2) > random.sample_uniform(0.3, 0.85))
    is_soft = random.sample_bernoulli(SOFT_MASK_PROBABILITY)
    mask = torch.where(is_soft, soft * (soft > 0.01), eroded)
    axes = (1, 2, 3, 4)
    # Either mask would erase a thin vessel.
    is_usable = (mask >= 0.5).sum(axes, True) > MIN_SEGMENTED_VOLUME * is_lumen.sum(axes, True)
    mask = torch.where(is_usable, mask, is_lumen)
    boundary_gain = mask * random.sample_uniform(0, 1.3)
    return torch.cat([velocity * torch.where(mask >= 0.5, 1, boundary_gain), mask], 1)


def _flatten_profile(reference: Tensor, random: BatchRandom) -> Tensor:
    """Extend the interior's velocity to the wall, and a little beyond it."""
    velocity, lumen = reference.split([3, 1], 1)
    smoothed = apply_gaussian_blur(lumen, 1.5)
    weights = lumen * smoothed**6 + 1e-12
    sigmas = random.sample_uniform(1.2, 2.5).flatten(1).expand(-1, 3)
    sums = blur_samples(torch.cat([velocity * weights, weights], 1), sigmas)
    return torch.cat([torch.lerp(sums[:, :3] / sums[:, 3:], velocity, smoothed**16), lumen], 1)
