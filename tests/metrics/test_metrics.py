import numpy as np
import pytest
import torch
from skimage import metrics

from relumen.metrics.lesion import find_lesions
from relumen.metrics.perceptual import VggDistance
from relumen.metrics.similarity import psnr_db, ssim


def test_psnr_and_ssim_agree_with_scikit_image(flair_phantom, noisy_flair_phantom):
    reference, noisy = (
        (volume * flair_phantom.brain).numpy()
        for volume in (flair_phantom.reference, noisy_flair_phantom)
    )
    brain = flair_phantom.brain.numpy()
    _, ssim_map = metrics.structural_similarity(
        reference,
        noisy,
        data_range=2,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    psnr = metrics.peak_signal_noise_ratio(reference[brain], noisy[brain], data_range=2)
    assert ssim(
        noisy_flair_phantom, flair_phantom.reference, flair_phantom.brain, 2
    ) == pytest.approx(ssim_map[brain].mean(), abs=1e-3)
    assert psnr_db(
        noisy_flair_phantom, flair_phantom.reference, flair_phantom.brain, 2
    ) == pytest.approx(psnr)


def test_background_shell_is_two_to_three_voxels_away_and_excludes_lesions():
    distances = np.abs(np.indices((15, 15, 15)) - 7).sum(0)
    image = np.select([distances == 0, distances == 1, distances <= 3], [9, 100, 2], -100).astype(
        np.float32
    )
    mask = distances == 0
    mask[7, 7, 10] = True
    image[7, 7, 10] = 1000
    first, _ = find_lesions(mask, np.ones_like(mask))
    assert (first.voxel_count, first.compute_contrast(image)) == (1, 7)


class PixelSum(torch.nn.Linear):
    def forward(self, images):
        assert images.shape[1:] == (1, 224, 224)
        return images.sum((2, 3))


def test_vgg_distance_averages_the_slices_of_three_planes():
    brain = torch.zeros(40, 50, 60, dtype=torch.bool)
    brain[:25, :30, :40] = True
    distance = VggDistance(PixelSum(1, 1), torch.full(brain.shape, 0.5), brain)
    # Each plane's slices add up to the whole brain, and nothing outside it counts.
    assert distance(torch.full(brain.shape, 0.75)) == pytest.approx(3 * 0.25 * 30_000 / 95)
