import re

import numpy as np
import pytest
import torch
from scipy import stats

from relumen.errors import RelumenError
from relumen.flair.data.discovery import find_noisy_scans, find_scans
from relumen.flair.data.noise_measurement import MAX_LAG_VOXELS, measure_noise
from relumen.flair.data.noisy_scans import NoisyScan, load_noisy_scan
from relumen.flair.data.references import load_checked_scan, require_clean_references
from relumen.flair.models import NoiseScaledDenoiser
from relumen.flair.simulation.phantom import generate_phantom
from relumen.flair.simulation.recorruption import (
    RecorruptionSimulator,
    compute_rician_mean,
    compute_rician_variance,
)
from relumen.flair.training.self_supervised import (
    NoisyPatchDataset,
    UnlabelledTrainingModel,
    estimate_mse_ratio,
)
from relumen.io.nifti import write_nifti
from relumen.transforms.filters import apply_gaussian_blur

LAG = MAX_LAG_VOXELS


def add_diagonal_noise(image, noise_std):
    """Add Rician noise whose only correlation is 0.5, at the lags ±(1, 1, 0)."""
    real, imaginary = torch.randn(2, *image.shape, generator=torch.Generator().manual_seed(0))
    white_noise = torch.complex(real, imaginary)
    noise = (white_noise + white_noise.roll((1, 1), (-3, -2))) / 2**0.5
    return (image + noise_std * noise).abs()


def create_diagonal_correlation():
    correlation = torch.zeros([2 * LAG + 1] * 3)
    correlation[LAG, LAG, LAG] = 1
    correlation[LAG + 1, LAG + 1, LAG] = correlation[LAG - 1, LAG - 1, LAG] = 0.5
    return correlation


def recorrupt(clean, noise_std):
    batch = {
        "scan": add_diagonal_noise(clean, noise_std),
        "noise_std": torch.full_like(clean, noise_std),
        "correlation": create_diagonal_correlation()[None, None],
        "loss_mask": torch.ones_like(clean),
        "seed": torch.tensor([1]),
    }
    return RecorruptionSimulator()(batch)


def test_measured_noise_matches_true_map_and_correlation():
    scan = generate_phantom((72, 80, 72), seed=1)
    true_std = torch.linspace(0.06, 0.18, 80)[:, None].expand_as(scan.reference)
    noise = measure_noise(add_diagonal_noise(scan.reference, true_std), scan.brain, (1, 1, 1))
    ratios = (noise.std / true_std)[scan.brain]
    assert 0.8 < ratios.quantile(0.05) < ratios.quantile(0.95) < 1.2
    assert (noise.correlation - create_diagonal_correlation()).abs().max() < 0.1


def test_thick_slices_have_independent_noise(flair_phantom):
    noisy = add_diagonal_noise(flair_phantom.reference, 0.1)
    correlation = measure_noise(noisy, flair_phantom.brain, (1, 1, 5)).correlation
    assert correlation[:, :, LAG + 1 :].abs().max() < 1e-5
    assert correlation[LAG + 1, LAG + 1, LAG] > 0.3


def test_rician_moments_match_scipy():
    snr = torch.tensor([0.0, 0.5, 1.5, 4.0, 15.0])
    mean, variance = stats.rice.stats(snr.numpy().astype(float))
    assert compute_rician_mean(snr).numpy() == pytest.approx(mean, rel=1e-4)
    assert compute_rician_variance(snr).numpy() == pytest.approx(variance, rel=1e-3)
    assert compute_rician_variance(torch.tensor(1e4)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("sigma_voxels", [0.01, 0.6, 2.0])
def test_loss_estimates_true_mse_of_a_filter(sigma_voxels):
    clean = (2 + 0.3 * torch.sin(torch.arange(48) * torch.pi / 6)).expand(1, 1, 48, 48, 48)
    batch = recorrupt(clean, 0.1)
    prediction = apply_gaussian_blur(batch["image"], sigma_voxels)
    expected = (prediction - clean).square().mean().item() / 0.1**2
    estimate = estimate_mse_ratio({"pred": prediction}, batch).item()
    assert estimate == pytest.approx(expected, abs=0.04)


def test_loss_is_lowest_without_the_rician_bias():
    batch = recorrupt(torch.full((1, 1, 32, 32, 32), 0.1), 0.1)
    assert batch["target"].mean() > 0.15
    candidates = np.linspace(0.05, 0.2, 16)
    losses = [
        estimate_mse_ratio({"pred": torch.full_like(batch["image"], value)}, batch)
        for value in candidates
    ]
    assert candidates[np.argmin(losses)] == pytest.approx(0.1)


@pytest.mark.parametrize("unet", [False, True])
def test_both_bodies_get_finite_gradients_from_a_scan_smaller_than_a_patch(unet):
    voxels = add_diagonal_noise(torch.ones(12, 12, 5), 0.1)
    volumes = {"scan": voxels, "noise_std": torch.full_like(voxels, 0.1), "loss_mask": voxels > 0}
    scan = NoisyScan("a", volumes, create_diagonal_correlation(), np.array([[6, 6, 2]]))
    batch = RecorruptionSimulator()(
        torch.utils.data.default_collate([NoisyPatchDataset([scan], 1, 8)[0]])
    )
    assert batch["image"].count_nonzero() == 2 * 8 * 8 * 5
    network = NoiseScaledDenoiser(unet)
    network.estimator.requires_grad_(False)
    estimate_mse_ratio(UnlabelledTrainingModel(network)(batch), batch).backward()
    gradient = network.body.head.weight.grad
    assert gradient.isfinite().all() and gradient.any()


def test_fast_scan_is_loaded_without_its_reference(flair_phantom, noisy_flair_phantom, tmp_path):
    for subject in ("a", "b"):
        volume = flair_phantom.to_meta_tensor(500 * noisy_flair_phantom)
        write_nifti(tmp_path / subject / "fast.nii", volume)
    (tmp_path / "b/standard.nii").write_text("never read")
    scans = [load_noisy_scan(files) for files in find_noisy_scans(tmp_path)]
    assert [scan.subject for scan in scans] == ["a", "b"]
    volumes = scans[1].volumes
    assert volumes["noise_std"][volumes["loss_mask"]].median() == pytest.approx(0.1, rel=0.15)


def test_scan_too_small_to_measure_is_named_in_error(flair_phantom, tmp_path):
    write_nifti(tmp_path / "tiny.nii", flair_phantom.to_meta_tensor(torch.ones(8, 8, 8)))
    with pytest.raises(RelumenError, match=r"tiny\.nii: measuring the noise needs 500 voxels"):
        load_noisy_scan(find_noisy_scans(tmp_path)[0])


def test_reference_of_a_pair_is_checked(flair_phantom, noisy_flair_phantom, tmp_path, caplog):
    noisy = flair_phantom.to_meta_tensor(noisy_flair_phantom)
    write_nifti(tmp_path / "a/fast.nii", noisy)
    write_nifti(tmp_path / "a/standard.nii", flair_phantom.to_meta_tensor(flair_phantom.reference))
    write_nifti(tmp_path / "b/fast.nii", noisy)
    write_nifti(tmp_path / "b/standard.nii", noisy)
    clean_pair, noisy_pair = find_scans(tmp_path)
    assert load_checked_scan(clean_pair, False, 0.07).fast is not None
    assert not caplog.messages
    assert load_checked_scan(noisy_pair, False, 0.07).fast is not None
    assert re.search(r"this reference has noise of 0\.(09|10)", caplog.text)
    caplog.clear()
    for limit in (0.12, None):
        assert load_checked_scan(noisy_pair, False, limit).fast is not None
    assert not caplog.messages


def test_unreadable_reference_is_left_to_the_evaluator(
    flair_phantom, noisy_flair_phantom, tmp_path
):
    (tmp_path / "a.nii").write_text("damaged")
    write_nifti(tmp_path / "b.nii", flair_phantom.to_meta_tensor(noisy_flair_phantom))
    with pytest.raises(RelumenError, match=r"b\.nii: too noisy"):
        require_clean_references(tmp_path, 0.07)
