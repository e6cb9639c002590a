"""Simulated magnitude images: blood, static tissue, and signal voids."""

from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from relumen.data.subsampling import subsample
from relumen.transforms.batch_random import BatchRandom, compute_sample_max
from relumen.transforms.filters import blur_samples
from relumen.transforms.random import sample_log_uniform

SOFT_EDGE_PROBABILITY = 0.12
INFLOW_PROBABILITY = 0.3  # inflow enhancement: fast blood is less saturated
VOID_PROBABILITY = 0.15  # no signal outside the vessels
SHEATH_PROBABILITY = 0.12  # a dark layer, such as cerebrospinal fluid
TISSUE_INTENSITY = (0.15, 1.25)


def sample_magnitude_field(
    shape: Sequence[int], correlation_voxels: float, rng: Generator
) -> Tensor:
    """Sample a smooth random field with a standard deviation of about 1."""
    knots = rng.standard_normal(
        (1, 1, *(round(size / correlation_voxels) + 2 for size in shape)), "f4"
    )
    field: Tensor = functional.interpolate(
        torch.from_numpy(1.8 * knots), tuple(shape), mode="trilinear", align_corners=True
    )
    return field[0]


def simulate_head_magnitude(lumen: Tensor, rng: Generator) -> Tensor:
    """Simulate blood of intensity 1 in darker tissue, 20% of which is air or bone."""
    return _mix_blood(_sample_tissue(lumen, rng.uniform(0.4, 0.7), 0.2, rng), lumen, 1.0)


def sample_magnitude(lumen: Tensor, speed: Tensor, random: BatchRandom) -> Tensor:
    """Sample a batch, from vessels in a void to blood darker than the tissue. Blood is about 1."""
    # The signal may fade over a wider boundary than the velocity does.
    soft = blur_samples(lumen, random.sample_uniform(0.4, 1.8).flatten(1).expand(-1, 3))
    gain = 1 + random.sample_uniform(0, 0.6) * random.sample_bernoulli(0.4)
    soft = (soft * gain / compute_sample_max(soft).clamp_min(1e-6)).clamp_max(1)
    lumen = torch.where(random.sample_bernoulli(SOFT_EDGE_PROBABILITY), soft, lumen)

    variation = random.sample_uniform(0, 0.25) * random.sample_bernoulli(0.5)
    blood = torch.exp(variation * random.sample_field(12))
    enhancement = random.sample_uniform() * random.sample_bernoulli(INFLOW_PROBABILITY)
    blood = blood * (1 + enhancement * (speed / compute_sample_max(speed).clamp_min(1e-9) - 0.5))

    texture = random.sample_field(1.5 * 3.3 ** torch.rand(()).item())
    regions = random.sample_field(6 * 4 ** torch.rand(()).item())
    regions = regions + random.sample_uniform(0, 0.6) * texture
    tissue = torch.exp(
        random.sample_uniform(0, 0.3) * regions + random.sample_uniform(0, 0.15) * texture
    )
    signal = (regions - random.sample_uniform(-2, 0.5)) * random.sample_log_uniform(1.5, 30)
    tissue = tissue * torch.where(random.sample_bernoulli(0.7), signal.clamp(0, 1), 1)
    tissue = tissue * random.sample_log_uniform(*TISSUE_INTENSITY)
    tissue = tissue * ~random.sample_bernoulli(VOID_PROBABILITY)
    sheath = blur_samples(lumen, random.sample_uniform(1, 3).flatten(1).expand(-1, 3))
    darkening = random.sample_uniform(0.5, 1) * random.sample_bernoulli(SHEATH_PROBABILITY)
    return _mix_blood(tissue * (1 - darkening * (4 * sheath).clamp_max(1)), lumen, blood)


def _sample_tissue(lumen: Tensor, intensity: float, void_fraction: float, rng: Generator) -> Tensor:
    shape = lumen.shape[1:]
    texture = sample_magnitude_field(shape, sample_log_uniform(rng, 1.5, 5), rng)
    regions = (
        sample_magnitude_field(shape, sample_log_uniform(rng, 6, 24), rng)
        + rng.uniform(0, 0.6) * texture
    )
    tissue = intensity * torch.exp(rng.uniform(0, 0.3) * regions + rng.uniform(0, 0.15) * texture)
    threshold = subsample(regions.flatten(), 2000).quantile(void_fraction)
    return tissue * ((regions - threshold) * sample_log_uniform(rng, 1.5, 30)).clamp(0, 1)


def _mix_blood(tissue: Tensor, lumen: Tensor, blood: Tensor | float) -> Tensor:
    return tissue * (1 - lumen) + blood * lumen
