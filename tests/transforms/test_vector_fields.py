import itertools

import numpy as np
import pytest
import torch
from scipy import ndimage

from relumen.transforms.symmetry import Symmetry
from relumen.transforms.upsampling import upsample_cubic, upsample_linear


def compute_divergence(field):
    return sum(torch.gradient(field[axis], dim=axis)[0] for axis in range(3))


def test_all_48_symmetries_preserve_divergence():
    field = torch.randn(3, 4, 5, 6)
    for order in itertools.permutations(range(3)):
        for flipped in itertools.product([False, True], repeat=3):
            symmetry = Symmetry(order, flipped)
            transformed = compute_divergence(symmetry.transform_vector_field(field))
            torch.testing.assert_close(
                transformed, symmetry.transform_volume(compute_divergence(field))
            )


@pytest.mark.parametrize(("upsample", "order"), [(upsample_linear, 1), (upsample_cubic, 3)])
def test_upsampling_matches_scipy_with_output_voxel_2i_on_input_voxel_i(upsample, order):
    volume = torch.randn(5, 6, 7)
    points = np.indices((10, 12, 14)) / 2
    expected = ndimage.map_coordinates(volume.numpy(), points, order=order, mode="nearest")
    np.testing.assert_allclose(upsample(volume), expected, atol=1e-4)
