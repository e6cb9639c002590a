import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from relumen.data.volume import create_volume
from relumen.flair.simulation.phantom import generate_phantom
from relumen.io.nifti import read_nifti
from relumen.transforms.brain_mask import compute_brain_mask
from relumen.transforms.contrast import limit_overshoot, refit_contrast
from relumen.transforms.filters import apply_gaussian_blur, downsample_gaussian, upsample_gaussian
from relumen.transforms.registration import coregister


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@given(st.tuples(*[st.floats(0.5, 2)] * 3))
def test_blur_matches_scipy_away_from_borders(sigmas):
    volume = torch.rand(24, 25, 26)
    inner = (slice(8, -8),) * 3
    expected = ndimage.gaussian_filter(volume.numpy(), sigmas)
    np.testing.assert_allclose(
        apply_gaussian_blur(volume, sigmas)[inner], expected[inner], atol=1e-3
    )


def test_downsampling_round_trip_does_not_shift_ramp():
    ramp = torch.arange(70.0)[:, None, None].expand(70, 5, 1)
    restored = upsample_gaussian(downsample_gaussian(ramp, 2.8), ramp.shape, 2.8)
    torch.testing.assert_close(restored[22:-22], ramp[22:-22], atol=0.02, rtol=0)


def test_brain_mask_excludes_scalp():
    phantom = generate_phantom(seed=5)
    mask = compute_brain_mask(phantom.reference.numpy(), (1, 1, 1))
    assert compute_dice(mask, phantom.brain.numpy()) > 0.9


def test_brain_mask_of_skull_stripped_scan_is_its_support(flair_phantom):
    stripped = (flair_phantom.reference * flair_phantom.brain).numpy()
    np.testing.assert_array_equal(compute_brain_mask(stripped, (2, 2, 2)), flair_phantom.brain)


def test_brain_mask_matches_published_colin27_mask(brain_data):
    scan, brain = (
        read_nifti(brain_data / f"templates/colin27{n}.nii.gz").numpy() for n in ("", "_brain")
    )
    assert compute_dice(compute_brain_mask(scan, (1, 1, 1)), brain > 0) > 0.9


@pytest.mark.parametrize("warp_voxels", [0, 1.2])
def test_registration_undoes_motion_and_distortion(flair_phantom, oblique_affine, warp_voxels):
    fixed = ndimage.gaussian_filter(flair_phantom.reference.numpy(), 0.7)
    grid = np.indices(fixed.shape, float)
    grid[0] += 2 + 0.05 * (grid[1] - 32) + warp_voxels * np.cos((grid[2] - 26) / 9)
    grid[1] -= 1.5
    moving = 3 * ndimage.map_coordinates(fixed, grid)
    affine = oblique_affine @ np.diag([2, 2, 2, 1])
    aligned = coregister(
        *(create_volume(v, affine) for v in (moving, fixed, flair_phantom.brain.numpy()))
    )
    error_before, error_after = (
        (v / 3 - fixed)[flair_phantom.brain.numpy()].std() for v in (moving, aligned.numpy())
    )
    assert error_after < 0.1 * error_before
    np.testing.assert_allclose(aligned.affine, affine)


def test_refit_restores_lesion_contrast_without_background_noise():
    distances = torch.from_numpy(np.indices((25, 25, 25)) - 12.0).norm(dim=0).float()
    lesion = 3 * torch.exp(-0.5 * distances**2)
    noise = 0.05 * torch.randn(lesion.shape, generator=torch.Generator().manual_seed(0))
    result = refit_contrast(1 + 0.5 * lesion, 1 + lesion + noise)
    assert result.max().item() == pytest.approx(4, rel=0.05)
    assert result[distances > 8].std() < 0.005


@pytest.mark.parametrize("shape", [(6, 7, 8), (1, 5, 2)])
def test_overshoot_is_limited_to_the_neighbours_range(shape):
    measured = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    upper = torch.from_numpy(ndimage.maximum_filter(measured.numpy(), 3, mode="nearest"))
    torch.testing.assert_close(limit_overshoot(upper, measured), upper)
    spiked = measured.clone()
    spiked[0, 3, 1] = 3
    noise = apply_gaussian_blur(spiked - measured, 4.0)
    assert limit_overshoot(spiked, measured)[0, 3, 1] == pytest.approx((upper + noise)[0, 3, 1])
