import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from relumen.physics.noise import KSpaceWindow, add_rician_noise, sample_complex_noise


@pytest.mark.parametrize("signal", [0.0, 2.0, 20.0])
def test_magnitudes_follow_the_rice_distribution(signal):
    noisy = add_rician_noise(torch.full((30, 30, 30), signal), 2.0, np.random.default_rng(0))
    assert stats.kstest(noisy.flatten(), stats.rice(signal / 2, scale=2).cdf).pvalue > 0.01


@given(st.tuples(*[st.floats(0.5, 1)] * 3), st.tuples(*[st.floats(0, 0.7)] * 3))
def test_filtered_noise_has_unit_std_and_predicted_correlation(cutoff, blur):
    window = KSpaceWindow(cutoff, blur)
    shape = torch.Size((96, 81, 80))
    noise = sample_complex_noise(shape, np.random.default_rng(0), window).real
    measured = [(noise * noise.roll(1, axis)).mean() for axis in range(3)]
    assert noise.std() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(window.compute_neighbour_correlation(shape), measured, atol=0.03)
