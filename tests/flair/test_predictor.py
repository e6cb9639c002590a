import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import relumen
from relumen import RelumenError
from relumen.data.volume import create_volume
from relumen.flair.models.local_statistics import LocalStatistics
from relumen.metrics.similarity import mse
from relumen.physics.noise import KSpaceWindow, add_rician_noise


def compute_mse_ratio(result, noisy, phantom):
    return mse(result, phantom.reference, phantom.brain) / mse(
        noisy, phantom.reference, phantom.brain
    )


@pytest.mark.parametrize("weights", ["smooth", "default"])
@pytest.mark.parametrize("stripped", [False, True])
def test_denoising_reduces_mse_by_70_percent(
    request, weights, stripped, flair_phantom, noisy_flair_phantom
):
    noisy = noisy_flair_phantom * flair_phantom.brain if stripped else noisy_flair_phantom
    result = request.getfixturevalue(f"{weights}_predictor")(noisy)
    assert compute_mse_ratio(result, noisy, flair_phantom) < 0.3
    assert not result[noisy == 0].any() and result.min() >= 0


def test_noise_estimate_matches_spatially_varying_correlated_noise(smooth_predictor, flair_phantom):
    sigma = torch.linspace(0.05, 0.15, 64)[:, None].expand_as(flair_phantom.reference)
    window = KSpaceWindow(cutoff=(0.6, 0.6, 1))
    noisy = add_rician_noise(flair_phantom.reference, sigma, np.random.default_rng(0), window)
    with torch.no_grad():
        estimate = smooth_predictor.network.estimator(
            LocalStatistics(noisy[None, None].to(smooth_predictor.device))
        )
    assert (estimate.sigma[0, 0].cpu() / sigma - 1)[flair_phantom.brain].abs().mean() < 0.08
    np.testing.assert_allclose(
        estimate.correlation[0].cpu(), window.compute_neighbour_correlation(sigma.shape), atol=0.15
    )
    assert compute_mse_ratio(smooth_predictor(noisy), noisy, flair_phantom) < 0.5


@pytest.mark.parametrize("scale", [1e-5, 1e6])
def test_result_is_equivariant_to_intensity_scale(smooth_predictor, noisy_flair_phantom, scale):
    actual = smooth_predictor(noisy_flair_phantom * scale) / scale
    assert (actual - smooth_predictor(noisy_flair_phantom)).abs().mean() < 1e-3


@pytest.mark.parametrize("axes", ["LPS", "SAL", "PIR"])
def test_result_is_independent_of_stored_orientation(smooth_predictor, noisy_flair_phantom, axes):
    orientation_transform = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("RAS", axes))
    )
    stored = nibabel.Nifti1Image(noisy_flair_phantom.numpy(), np.eye(4)).as_reoriented(
        orientation_transform
    )
    result = smooth_predictor(create_volume(stored.get_fdata(), stored.affine))
    ras_result = nibabel.as_closest_canonical(
        nibabel.Nifti1Image(result.numpy(), result.affine.numpy())
    )
    np.testing.assert_array_equal(
        ras_result.get_fdata(), smooth_predictor(noisy_flair_phantom).numpy()
    )


@given(st.tuples(*[st.integers(1, 20)] * 3))
def test_any_shape_is_preserved_without_amplifying_noise(smooth_predictor, shape):
    noisy = np.random.default_rng(0).normal(100, 5, shape)
    result = smooth_predictor(noisy).numpy()
    assert result.shape == shape and result.dtype == np.float32
    assert np.abs(result - 100).mean() <= np.abs(noisy - 100).mean() + 1


def test_slab_inference_matches_full_volume_inference(noisy_flair_phantom):
    predictor = relumen.load("hdngan_flair", amp=False, device="cpu")
    slab_result = predictor(noisy_flair_phantom)
    assert predictor.network.body.slab_voxels < noisy_flair_phantom.numel() / 1.5
    predictor.network.body.slab_voxels = noisy_flair_phantom.numel()
    assert (predictor(noisy_flair_phantom) - slab_result).abs().max() < 1e-4


def test_residual_is_zero_at_strength_0_and_increases_with_strength(noisy_flair_phantom):
    patch = noisy_flair_phantom[12:44, 16:48, 10:42]
    residual_stds = [
        (relumen.load("hdngan_flair", strength=strength)(patch) - patch).std()
        for strength in (0, 0.5, 1, 1.5)
    ]
    assert (
        residual_stds[0] < 1e-6
        and residual_stds == sorted(residual_stds)
        and residual_stds[1] < 0.6 * residual_stds[2]
    )
    with pytest.raises(RelumenError, match=r"strength: should be greater .* to 0, got -1"):
        relumen.load("hdngan_flair", strength=-1)


def test_signal_mask_excludes_air_and_includes_small_marker(smooth_predictor, flair_phantom):
    clean = torch.nn.functional.pad(flair_phantom.reference, (0, 0, 0, 0, 0, 60))
    clean[-30:-27, 30:33, 25:28] = 1
    result = smooth_predictor(add_rician_noise(clean, 0.1, np.random.default_rng(0)))
    assert result[-30:-27, 30:33, 25:28].mean() == pytest.approx(1, abs=0.15)
    assert not result[-15:].any()
    assert result[-50:-35].mean() < 0.03  # otherwise the mask's edge would be visible


def test_float32_matches_reduced_precision_mse(
    smooth_predictor, flair_phantom, noisy_flair_phantom
):
    float32_predictor = relumen.load("hdngan_flair", weights="smooth", amp=False, device="cpu")
    ratios = [
        compute_mse_ratio(predictor(noisy_flair_phantom), noisy_flair_phantom, flair_phantom)
        for predictor in (smooth_predictor, float32_predictor)
    ]
    assert ratios[0] == pytest.approx(ratios[1], rel=0.01)


def test_non_finite_voxels_are_counted_and_do_not_propagate(
    smooth_predictor, flair_phantom, noisy_flair_phantom
):
    non_finite_scan = noisy_flair_phantom.clone()
    non_finite_scan[20, 30, 25] = torch.nan
    non_finite_scan[30, 20, 25] = torch.inf
    prediction = smooth_predictor.predict({"image": flair_phantom.to_meta_tensor(non_finite_scan)})
    assert prediction.measurements["non_finite_voxels"] == 2
    assert prediction.measurements["noise_sigma"] == pytest.approx(0.1, rel=0.08)
    expected = smooth_predictor(noisy_flair_phantom)
    assert (prediction.volumes["denoised"] - expected).abs().mean() < 2e-3
    assert non_finite_scan[20, 30, 25].isnan()  # the caller's scan is not modified


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (np.zeros((8, 8, 8)), "no signal"),
        (np.ones((2, 8, 8, 8)), "one 3D volume"),
        ("a.nii", "a str"),
    ],
)
def test_invalid_input_is_rejected(smooth_predictor, scan, message):
    with pytest.raises(RelumenError, match=message):
        smooth_predictor(scan)
