import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from relumen.transforms.batch_random import BatchRandom, use_seed
from relumen.transforms.random_contrast import remap_contrast
from relumen.transforms.random_patches import PatchGeometrySampler, crop_patch
from relumen.transforms.vessel_trees import VesselTreeSampler

CPU = torch.device("cpu")
shapes = st.tuples(*[st.integers(1, 12)] * 3) | st.just((10, 10, 10))


@given(shapes, st.integers(0, 10**6), st.sampled_from([(1, 1, 1), (0.6, 0.6, 4)]))
def test_a_patch_keeps_uniform_intensities_and_has_its_shape(shape, seed, spacing_mm):
    volumes = torch.tensor([1.0, 3.0]).view(2, 1, 1, 1).expand(2, 80, 80, 80)
    sampler = PatchGeometrySampler(resampled_probability=0.9)
    patch = sampler.sample_patch(
        volumes, spacing_mm, (3, 40, 77), shape, np.random.default_rng(seed)
    )
    assert patch.shape == (2, *shape)
    torch.testing.assert_close(patch[1], 3 * patch[0], atol=1e-5, rtol=1e-5)
    assert patch[0].median() == pytest.approx(1, abs=1e-4)


def test_a_crop_stays_inside_the_volume_where_it_fits_and_is_padded_elsewhere():
    volumes = torch.ones(1, 20, 20, 4)
    patch = crop_patch(volumes, (0, 19, 2), (8, 8, 8))
    assert patch.sum() == 8 * 8 * 4


def test_remapping_preserves_masks_tissue_mean_and_unselected_samples(flair_phantom):
    patches = flair_phantom.reference[None, None].expand(16, 1, -1, -1, -1)
    is_selected = (torch.arange(16) > 0).view(-1, 1, 1, 1, 1)
    with use_seed(0, CPU):
        remapped = remap_contrast(
            patches, is_selected, BatchRandom(16, flair_phantom.reference.shape, CPU)
        )
    assert torch.equal(remapped[0], patches[0])
    assert not remapped[patches == 0].any()
    np.testing.assert_allclose(remapped[1:, 0, flair_phantom.reference > 0.4].mean(1), 1, rtol=1e-3)
    assert (remapped - patches).abs().mean() > 0.02


def test_vessels_are_sparse_and_tile_a_larger_patch():
    sampler = VesselTreeSampler(volume_count=1, volume_size=40)
    patch = sampler.sample_patch((3, 80, 40), np.random.default_rng(0))
    assert torch.equal(patch[:, :40], patch[:, 40:])
    volume = sampler.sample_patch((40, 40, 40), np.random.default_rng(0))
    assert 0.001 < (volume > 0.3).float().mean() < 0.2 and 0.6 < volume.max() < 1.3
