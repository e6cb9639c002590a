"""The shipped weights on public scans outside their training data."""

import numpy as np
import pytest
from scipy import ndimage

from relumen.flair.data.discovery import ScanFiles
from relumen.flair.data.scans import load_scan
from relumen.flair.evaluation.evaluator import add_seeded_noise
from relumen.flair.evaluation.metrics import FlairScorer
from relumen.io.nifti import read_nifti
from relumen.metrics.similarity import mse
from relumen.transforms.brain_mask import compute_brain_mask


@pytest.mark.parametrize("weights", ["smooth", "default"])
def test_3d_flair_beats_bm4d_mse_and_retains_lesion_contrast(request, brain_data, weights):
    directory = brain_data / "ljubljana_3d_flair"
    scan = load_scan(
        ScanFiles(
            "p26", "p26", directory / "p26_FLAIR.nii.gz", lesions=directory / "p26_lesion.nii.gz"
        )
    )
    predictor = request.getfixturevalue(f"{weights}_predictor")
    metrics = FlairScorer(scan)(predictor(add_seeded_noise(scan, "p26", 0.15)))
    assert metrics["mse"] < 0.00685  # BM4D's, from scripts/benchmark_flair.py
    assert metrics["lesion_contrast"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("weights", ["smooth", "default"])
def test_residual_of_noise_free_scan_is_below_one_percent(request, brain_data, weights):
    scan = read_nifti(brain_data / "templates/colin27.nii.gz")
    brain = read_nifti(brain_data / "templates/colin27_brain.nii.gz").as_tensor() > 0
    residual_rms = mse(request.getfixturevalue(f"{weights}_predictor")(scan), scan, brain) ** 0.5
    assert residual_rms < 0.01 * scan[brain].mean()


def test_residual_of_real_scan_is_uncorrelated_with_anatomy(default_predictor, brain_data):
    scan = read_nifti(brain_data / "ljubljana_2d_flair/p12_study1_FLAIR.nii.gz")
    before = scan.numpy()
    after = default_predictor(scan).numpy()
    brain = compute_brain_mask(before, (0.72, 0.72, 3))
    residual = (before - after)[brain]
    smoothed = ndimage.gaussian_filter(after, (1.5, 1.5, 0))
    anatomy = smoothed - ndimage.gaussian_filter(after, (5, 5, 0))
    assert 0.01 < residual.std() / before[brain].mean() < 0.06
    assert abs(np.corrcoef(residual, anatomy[brain])[0, 1]) < 0.1
