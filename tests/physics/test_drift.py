import numpy as np
import pytest
import torch
from scipy import ndimage

from relumen.physics.fourier import fft_centred
from relumen.physics.mr import deconvolve_drift, estimate_drift
from relumen.physics.sampling import sample_variable_density_mask
from relumen.transforms.vessel_trees import VesselTreeSampler

SIZE = 64
NOISE_RMS = 0.03


@pytest.fixture(scope="module")
def vessels():
    sampler = VesselTreeSampler(volume_count=1, volume_size=SIZE)
    return 1 + 4 * sampler.sample_patch([SIZE] * 3, np.random.default_rng(0))


def average_over_drift(image, drift_voxels):
    """Average shifted copies, which shares no code with the sinc model."""
    fractions = (np.arange(15) + 0.5) / 15 - 0.5
    copies = [ndimage.shift(image, f * np.array(drift_voxels), mode="grid-wrap") for f in fractions]
    return torch.from_numpy(np.mean(copies, 0))


def estimate_from_scan(image):
    mask = sample_variable_density_mask((SIZE, SIZE), 3, np.random.default_rng(0), 12)
    generator = torch.Generator().manual_seed(0)
    noise = NOISE_RMS * torch.randn(2, *image.shape, dtype=torch.complex64, generator=generator)
    return estimate_drift((fft_centred(image) + noise) * mask, mask, NOISE_RMS, (1, 1, 1))


@pytest.mark.parametrize("drift_voxels", [(2.0, -1.5, 0.5), (0.0, 1.0, 3.0)])
def test_a_drift_is_estimated_and_its_blur_mostly_removed(vessels, drift_voxels):
    blurred = average_over_drift(vessels, drift_voxels)
    drift = estimate_from_scan(blurred)
    expected = torch.tensor(drift_voxels)
    assert min((drift - expected).norm(), (drift + expected).norm()) < 0.5
    sharpened = deconvolve_drift(blurred, drift)
    assert (sharpened - vessels).norm() < 0.7 * (blurred - vessels).norm()
    assert sharpened.mean().item() == pytest.approx(vessels.mean().item(), rel=1e-3)


def test_static_scan_and_single_slice_have_no_drift(vessels):
    assert estimate_from_scan(vessels) is None
    assert estimate_from_scan(average_over_drift(vessels, (0, 3, 0))[:1]) is None
