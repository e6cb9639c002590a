import numpy as np
import pytest
import torch

from relumen.flow.acquisition import Protocol, RandComplexNoised, simulate_acquisition

UNIT_MAGNITUDE = torch.ones(1, 40, 40, 40)
UNIFORM_VELOCITY = torch.tensor([0.2, 0.7, -0.9]).view(3, 1, 1, 1) * UNIT_MAGNITUDE


def test_complex_noise_rms_is_signal_rms_divided_by_tsnr():
    signal = 3 * UNIT_MAGNITUDE.to(torch.complex64)
    noise = RandComplexNoised([5]).set_random_state(0)({"signals": [signal]})["signals"][0] - signal
    assert [noise.real.std(), noise.imag.std()] == pytest.approx([0.6 / 2**0.5] * 2, rel=0.02)


@pytest.mark.parametrize(("reference", "image_count"), [(False, 1), (True, 2)])
def test_dual_venc_has_high_venc_range_and_low_venc_noise(reference, image_count):
    protocol = Protocol([0.5, 1.2], [10, 15], reference)
    velocity, magnitude = simulate_acquisition(
        UNIFORM_VELOCITY, UNIT_MAGNITUDE, protocol, np.random.default_rng(0)
    )
    assert velocity.shape == (3, 20, 20, 20) and magnitude.mean() == pytest.approx(1, abs=0.01)
    assert velocity.mean((1, 2, 3)).tolist() == pytest.approx([0.2, 0.7, -0.9], abs=0.002)
    expected_std = 0.5 / np.pi / (10 * 2**0.5) * image_count**0.5
    assert velocity.std((1, 2, 3)).tolist() == pytest.approx([expected_std] * 3, rel=0.05)


def test_single_venc_aliases_velocities_above_venc():
    velocity, _ = simulate_acquisition(
        UNIFORM_VELOCITY, UNIT_MAGNITUDE, Protocol([0.5], [100]), np.random.default_rng(0)
    )
    assert velocity.mean((1, 2, 3)).tolist() == pytest.approx([0.2, -0.3, 0.1], abs=0.002)
