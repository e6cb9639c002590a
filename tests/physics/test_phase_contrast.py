import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from relumen.physics.fourier import halve_by_cropping
from relumen.physics.phase_contrast import decode_velocity, encode_velocity, unwrap_dual_venc


@given(st.floats(0.1, 3), st.integers(0, 1000))
def test_unwrapping_restores_all_six_wraps_despite_a_noisy_high_venc(venc, seed):
    reference = venc * torch.linspace(-6.2, 6.2, 2001, dtype=torch.float64)
    low = decode_velocity(encode_velocity(reference, torch.ones_like(reference), venc), venc)
    high = reference + venc * torch.from_numpy(
        np.random.default_rng(seed).uniform(-0.75, 0.75, 2001)
    )
    assert ((reference - low) / venc).round().unique().tolist() == [-6, -4, -2, 0, 2, 4, 6]
    torch.testing.assert_close(unwrap_dual_venc(low, high, venc), reference)


def test_the_thresholds_are_those_of_equation_3():
    differences = torch.tensor([1.2, 1.21, 2.99, 3, 4.99, 5, 6.99, 7], dtype=torch.float64)
    for sign in (1, -1):
        correction = unwrap_dual_venc(torch.zeros(8).double(), sign * differences, 1.0)
        assert (sign * correction).tolist() == [0, 2, 2, 4, 4, 6, 6, 0]


@given(st.tuples(*[st.integers(3, 9)] * 3))
def test_cropping_preserves_low_frequencies_and_voxel_alignment(shape):
    grids = torch.meshgrid(*(torch.arange(2 * n) / (2 * n) for n in shape), indexing="ij")
    wave = torch.exp(2j * torch.pi * (grids[0] - grids[1] + grids[2])) + 3
    high_frequency_wave = torch.cos(2 * torch.pi * (shape[0] - 1) * grids[0]) * (shape[0] > 3)
    torch.testing.assert_close(halve_by_cropping(wave + high_frequency_wave), wave[::2, ::2, ::2])
