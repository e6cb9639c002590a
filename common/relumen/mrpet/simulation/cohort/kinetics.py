"""Dynamic PET of a freely diffusible tracer, by the one-tissue model without decay."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.mrpet.data.references import Region
from relumen.mrpet.simulation.cohort.anatomy import Anatomy
from relumen.mrpet.simulation.cohort.stroke import Stroke
from relumen.transforms.filters import FWHM_SIGMAS, apply_gaussian_blur
from relumen.transforms.grid import Grid
from relumen.transforms.random import sample_smooth_field

FRAME_DURATIONS_S = (30, 15, 15, 40, 80, 120)
_PARTITION_COEFFICIENT = 0.9  # ml of blood per ml of tissue at equilibrium
_TIME_STEP_S = 0.25
# Blood flow, in ml per ml of tissue per minute.
_GREY_FLOW = 0.6
_WHITE_FLOW = 0.2
_SCALP_FLOW = 0.04
# By collateral grade: the penumbra's fraction of normal flow, and its arrival delay.
_PENUMBRA_FLOW_FRACTIONS = (0.33, 0.44, 0.55, 0.68)
_DELAYS_S = (11, 8, 5, 2)


def compute_tissue_curve(
    flow: float, arrival_s: float, frame_durations_s: Sequence[float] = FRAME_DURATIONS_S
) -> Tensor:
    """Compute each frame's mean activity in Bq/ml, for a `flow` in ml per ml per minute."""
    times = np.arange(0, sum(frame_durations_s), _TIME_STEP_S) + _TIME_STEP_S / 2
    elapsed_s = (times - arrival_s).clip(0)
    blood = 1e5 * (elapsed_s / 10 * np.exp(1 - elapsed_s / 10) + 0.2 * -np.expm1(-elapsed_s / 20))
    response = flow / 60 * np.exp(-flow / 60 / _PARTITION_COEFFICIENT * times) * _TIME_STEP_S
    curve = np.convolve(blood, response)[: len(times)]
    frame_samples = np.split(curve, (np.cumsum(frame_durations_s)[:-1] / _TIME_STEP_S).astype(int))
    return torch.tensor([samples.mean() for samples in frame_samples]).float()


def generate_dynamic_pet(
    brain: Anatomy, stroke: Stroke, grid: Grid, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Generate noise-free frames at a scanner's resolution, and each voxel's `Region`."""
    high_resolution_grid = grid.double_resolution()
    voxel_mm = float(np.linalg.norm(grid.affine[:, 0]))
    height, grey, white, core, hypoperfused = (
        high_resolution_grid.resample(volume)
        for volume in (brain.height_mm, brain.grey, brain.white, stroke.core, stroke.hypoperfused)
    )
    fwhm_mm = rng.uniform(3.5, 5.5)

    def apply_scanner_resolution(volume: Tensor) -> Tensor:
        return apply_gaussian_blur(volume, 2 * fwhm_mm / FWHM_SIGMAS / voxel_mm, step=2)

    arrival_s = rng.uniform(5, 14)
    scale = rng.uniform(0.8, 1.2)
    grade = stroke.findings.collateral_grade or 0
    delayed_arrival_s = arrival_s + _DELAYS_S[grade] + rng.uniform(-1.5, 1.5)
    zones = (
        (1 - hypoperfused, 1.0, arrival_s),
        (
            hypoperfused - core,
            _PENUMBRA_FLOW_FRACTIONS[grade] + rng.uniform(-0.06, 0.06),
            delayed_arrival_s,
        ),
        (core, rng.uniform(0.08, 0.22), delayed_arrival_s),
    )
    scalp = apply_scanner_resolution(1.0 * ((height > 6) & (height < 12)))
    frames = scalp * compute_tissue_curve(_SCALP_FLOW, arrival_s)[:, None, None, None]
    for zone, flow_fraction, time_s in zones:
        for tissue, flow in ((grey, _GREY_FLOW), (white, _WHITE_FLOW)):
            curve = compute_tissue_curve(flow * flow_fraction * scale, time_s)
            frames += apply_scanner_resolution(zone * tissue) * curve[:, None, None, None]
    # Healthy brains are not symmetric either.
    frames *= torch.exp(
        rng.uniform(0.02, 0.07) * sample_smooth_field(grid.shape, 35 / voxel_mm, rng)
    )

    regions = torch.where(height[::2, ::2, ::2] < 0, Region.BRAIN, 0)
    for region, mask in ((Region.PENUMBRA, hypoperfused), (Region.CORE, core)):
        regions[(mask[::2, ::2, ::2] > 0.5) & (regions > 0)] = region
    if rng.random() < 0.5:
        deep_voxels = torch.argwhere((height < -12) & (hypoperfused == 0))
        hot_spot = _create_sphere_mask(
            high_resolution_grid.shape,
            deep_voxels[rng.integers(len(deep_voxels))],
            rng.uniform(4, 9) * 2 / voxel_mm,
        )
        curve = compute_tissue_curve(_GREY_FLOW, arrival_s) * rng.uniform(0.6, 1.5)
        frames += apply_scanner_resolution(hot_spot.float()) * curve[:, None, None, None]
        regions[hot_spot[::2, ::2, ::2]] = Region.HOT_SPOT
    return frames, regions


def _create_sphere_mask(shape: Sequence[int], centre: Tensor, radius: float) -> Tensor:
    x, y, z = (
        (torch.arange(size) - coordinate) ** 2
        for size, coordinate in zip(shape, centre, strict=True)
    )
    return torch.lt(x[:, None, None] + y[:, None] + z, radius**2)
