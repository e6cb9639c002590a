import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel import aff2axcodes
from nibabel.affines import apply_affine

from relumen.data.volume import create_volume, reorient_like, reorient_to_ras


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1.5, 0.8])] * 3))
def test_reorientation_preserves_world_coordinates(order, spacing_mm):
    affine = np.eye(4)
    affine[:3] = np.c_[np.diag(spacing_mm)[list(order)], [5, 6, 7]]
    volume = create_volume(np.arange(60).reshape(3, 4, 5), affine)
    ras_volume = reorient_to_ras(volume)
    assert aff2axcodes(ras_volume.affine.numpy()) == ("R", "A", "S")
    for value in (0, 17, 59):
        expected, actual = (
            apply_affine(v.affine.numpy(), np.argwhere(v.numpy() == value))
            for v in (volume, ras_volume)
        )
        np.testing.assert_allclose(expected, actual)
    np.testing.assert_array_equal(reorient_like(ras_volume, volume), volume)
