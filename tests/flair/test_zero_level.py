"""Scans with an intensity offset, such as z-scored scans."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import NormalizeIntensity

from relumen.flair.simulation.phantom import generate_phantom
from relumen.physics.noise import add_rician_noise
from relumen.transforms.zero_level import estimate_zero_level

PHANTOM = generate_phantom((32, 36, 30), seed=1, lesion_count=0)
NOISE_SIGMA = 0.1
NOISY = add_rician_noise(PHANTOM.reference, NOISE_SIGMA, np.random.default_rng(0)).numpy()
SCANS = {
    "unmasked": NOISY,
    "stripped": NOISY * PHANTOM.brain.numpy(),
    "padded": np.pad(NOISY, 2),
    "integer": np.floor(100 * NOISY),
}


@given(
    layout=st.sampled_from(list(SCANS)),
    scale=st.floats(1e-3, 1e3),
    offset=st.floats(-100, 100),
)
def test_zero_level_follows_scale_and_offset(layout, scale, offset):
    voxels = SCANS[layout]
    finite_mask = np.ones(voxels.shape, bool)
    assert estimate_zero_level(voxels, finite_mask).offset == 0
    zero_level = estimate_zero_level(scale * (voxels + offset), finite_mask)
    assert zero_level.offset / scale == pytest.approx(offset, abs=0.005)
    assert np.mean(zero_level.background_mask != (voxels == 0)) < 1e-4


@pytest.mark.parametrize(
    ("layout", "nonzero"),
    [("unmasked", False), ("stripped", False), ("stripped", True), ("padded", True)],
)
def test_z_scored_scan_is_denoised_like_the_original(smooth_predictor, layout, nonzero):
    voxels = SCANS[layout]
    sample = voxels[voxels != 0] if nonzero else voxels
    normalised = NormalizeIntensity(nonzero=nonzero)(torch.tensor(voxels)).numpy()
    result = smooth_predictor(normalised).numpy()
    np.testing.assert_array_equal(result[voxels == 0], normalised[voxels == 0])
    difference = result * sample.std() + sample.mean() - smooth_predictor(voxels).numpy()
    assert np.sqrt(np.mean(difference[voxels != 0] ** 2)) < 0.05 * NOISE_SIGMA


@pytest.mark.parametrize("mean", [-50, 0, 100])
def test_gaussian_noise_is_removed_without_rician_correction(smooth_predictor, mean):
    noisy = np.random.default_rng(0).normal(mean, 1, (16, 16, 16))
    result = smooth_predictor(noisy).numpy()
    assert result.std() < 0.3
    assert result.mean() == pytest.approx(mean, abs=0.15)


def test_interpolation_undershoot_keeps_the_background_as_zero_level():
    voxels = SCANS["stripped"].copy()
    voxels[16, 12:17, 12:17] = np.linspace(-0.3, -0.01, 25).reshape(5, 5)
    assert estimate_zero_level(voxels, np.isfinite(voxels)).offset == 0
