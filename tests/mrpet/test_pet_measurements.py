"""The default PET method preserves maxima, regional means and time-activity curves."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import ndimage

import relumen
from benchmarks.quality.geometric_phantoms import (
    PhantomGrid,
    add_correlated_noise,
    make_sphere_phantom,
)
from relumen.data.volume import create_volume
from relumen.inference.tiling import HaloInferer
from relumen.mrpet.data.pet_acquisition import PetImage
from relumen.mrpet.data.references import find_references
from relumen.mrpet.reconstruction import MrResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames

CURVE_GRID = PhantomGrid((90, 90, 45), 2.5)


@pytest.fixture
def denoise(mrpet_predictor):
    def denoise_pet(grid, pet):
        pet = grid.to_volume(pet) if isinstance(pet, np.ndarray) else pet
        return grid.crop(mrpet_predictor.predict({"pet": pet}).volumes["pet"].numpy())

    return denoise_pet


def make_dynamic_phantom(centre_mm, diameter_mm, curve):
    lesion = CURVE_GRID.make_sphere(centre_mm, diameter_mm)
    body = CURVE_GRID.make_sphere((0, 0), 76)
    frames = CURVE_GRID.blur(np.stack([body + (value - 1) * lesion for value in curve]))
    return frames, (lesion > 0.5) & (CURVE_GRID.make_sphere((*centre_mm[:2], 0), 30) > 0)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("voxel_mm", [3.0, 5.5])
def test_sphere_maxima_are_within_10_percent_at_clinical_noise(denoise, voxel_mm):
    grid = PhantomGrid((220, 220, 62), voxel_mm)
    activity, spheres = make_sphere_phantom(grid, contrast=4)
    background = ndimage.binary_erosion(activity == 1, iterations=2)
    image, expected = grid.simulate_clinical_image(grid.blur(activity), background, 0.1, seed=7)
    (result,) = denoise(grid, image)
    for sphere in spheres:
        assert result[sphere > 0].max() == pytest.approx(expected[sphere > 0].max(), rel=0.1)
    assert result[background].std() < 0.6 * image[background].std()


@pytest.mark.parametrize("voxel_mm", [3.0, 5.5])
@pytest.mark.parametrize("is_blurred", [False, True])
def test_noise_free_means_and_maxima_are_preserved(denoise, voxel_mm, is_blurred):
    grid = PhantomGrid((220, 220, 62), voxel_mm)
    activity, spheres = make_sphere_phantom(grid, contrast=8)
    image = grid.blur(activity) if is_blurred else activity
    (result,) = denoise(grid, image)
    for region in (activity == 1, *(sphere > 0.5 for sphere in spheres)):
        assert result[region].mean() == pytest.approx(image[region].mean(), rel=0.02)
    for sphere in spheres:
        assert result[sphere > 0].max() == pytest.approx(image[sphere > 0].max(), rel=0.05)


@pytest.mark.parametrize("source", ["images", "sinograms"])
@pytest.mark.parametrize(
    ("centre_mm", "diameter_mm", "curve"),
    [((12, -9), 7, (14, 3.5, 1.4, 1)), ((12, -9, 1), 15, (1, 1.8, 3, 4.2))],
    ids=["artery", "rising lesion"],
)
def test_curves_have_half_the_error_of_a_gaussian_filter(
    denoise, source, centre_mm, diameter_mm, curve
):
    activity, region = make_dynamic_phantom(centre_mm, diameter_mm, curve)
    if source == "images":
        pet = images = add_correlated_noise(activity, 0.15, seed=7)
    else:
        pet = CURVE_GRID.simulate_acquisition(activity, 60 * activity.sum(), seed=7)
        images = CURVE_GRID.reconstruct(pet)
    errors = (denoise(CURVE_GRID, pet) - activity)[:, region].mean(1)
    filter_errors = (CURVE_GRID.blur(images, 4) - activity)[:, region].mean(1)
    assert compute_rms(errors) < 0.5 * compute_rms(filter_errors)
    assert abs(errors[curve.index(1)]) < 0.1


def test_frame_before_the_injection_stays_empty(denoise):
    activity, _ = make_dynamic_phantom((12, -9, 1), 15, (1, 3, 6))
    images = add_correlated_noise(activity, 0.15, seed=7)
    images[0] = 0
    result = denoise(CURVE_GRID, images)
    assert not result[0].any()
    assert result[1:].any((1, 2, 3)).all()


def test_gates_do_not_influence_each_other(denoise):
    activity, _ = make_dynamic_phantom((12, -9, 1), 15, (2, 6))
    images = add_correlated_noise(activity, 0.15, seed=7)
    gated = denoise(CURVE_GRID, PetImage(CURVE_GRID.to_volume(images), is_gated=True))
    np.testing.assert_allclose(gated[0], denoise(CURVE_GRID, images[0])[0], atol=1e-5)


@pytest.mark.parametrize("voxel_mm", [3.0, 5.5])
def test_hot_organ_10_cm_away_changes_a_lesion_by_under_3_percent(denoise, voxel_mm):
    grid = PhantomGrid((100, 100, 220), voxel_mm)
    lesion = grid.make_sphere((5, 0, -55), 12)
    body = grid.make_sphere((0, 0), 90) + 3 * lesion
    organ = grid.make_sphere((0, 0, 45), 60)
    images = (add_correlated_noise(grid.blur(body + gain * organ), 0.1, 7) for gain in (0, 149))
    without_organ, with_organ = (denoise(grid, image)[0, lesion > 0.5].max() for image in images)
    assert with_organ == pytest.approx(without_organ, rel=0.03)


@settings(max_examples=5)
@given(st.integers(-25, 25))
@example(exponent=-25)
@example(exponent=25)
def test_result_scales_with_the_unit(mrpet_predictor, exponent):
    grid = PhantomGrid((60, 60, 30), 3)
    image = grid.to_volume(add_correlated_noise(grid.make_sphere((0, 0), 50), 0.3, seed=7))
    expected, scaled = (
        mrpet_predictor.predict({"pet": image * gain}).volumes["pet"] / gain
        for gain in (1, 10.0**exponent)
    )
    assert (scaled - expected).norm() < 0.005 * expected.norm()


@torch.inference_mode()
def test_tiled_result_matches_untiled_result(mrpet_predictor):
    grid = PhantomGrid((300, 90, 60), 3)
    activity = grid.make_sphere((0, 0), 400) + 3 * grid.make_sphere((8, 0, 0), 20)
    frames = PetFrames.from_input(
        PetImage(grid.to_volume(add_correlated_noise(activity, 0.3, 7))), 3, "cpu"
    )
    untiled = mrpet_predictor.method.pet
    tiled = replace(untiled, tiler=HaloInferer(52_000, untiled.tiler.halo, untiled.tiler.step))
    expected, result = (method.reconstruct(frames).images for method in (untiled, tiled))
    assert 0 < ((result - expected) / expected).abs().max() < 0.03


@torch.inference_mode()
@pytest.mark.parametrize("gain", [0.5, 1.5])
def test_change_of_the_mr_alone_changes_the_pet_by_under_2_percent(
    mrpet_predictor, stroke_cohort, gain
):
    reference = find_references(stroke_cohort / "test")[0].read()
    activity = reference.pet.numpy().sum(0, keepdims=True)
    noisy = add_correlated_noise(activity / activity.max(), 0.3, seed=7)
    frames = PetFrames.from_input(
        PetImage(create_volume(noisy, reference.pet.affine.numpy())), 3, "cpu"
    )

    def compute_sphere_mask(volume):
        voxels = np.moveaxis(np.indices(volume.shape[-3:]), 0, -1)
        positions_mm = voxels @ volume.affine.numpy()[:3, :3].T + volume.affine.numpy()[:3, 3]
        return torch.from_numpy(np.linalg.norm(positions_mm - [-28, 0, 18], axis=-1) < 10)

    changed_mr = reference.mra * (1 + (gain - 1) * compute_sphere_mask(reference.mra))
    before, after = (
        mrpet_predictor.method.pet.reconstruct(frames, MrResult(mr)).images[
            0, compute_sphere_mask(reference.pet)
        ]
        for mr in (reference.mra, changed_mr)
    )
    assert not torch.equal(after, before)
    assert after.mean().item() == pytest.approx(before.mean().item(), rel=0.02)


@pytest.mark.parametrize(
    ("metadata", "has_map"),
    [
        ({"tracer": "15O-water"}, True),
        ({}, False),
        ({"tracer": "18F-FDG"}, False),
        ({"tracer": "15O-water", "is_gated": True}, False),
    ],
)
def test_hypoperfusion_map_needs_a_dynamic_scan_of_a_perfusion_tracer(
    mrpet_predictor, metadata, has_map
):
    grid = PhantomGrid((90, 90, 45), 5)
    frames = grid.to_volume(np.stack([grid.make_sphere((0, 0), 70) * gain for gain in (1, 2, 3)]))
    volumes = mrpet_predictor.predict({"pet": PetImage(frames, **metadata)}).volumes
    assert ("hypoperfusion" in volumes) == has_map


def test_classical_method_loads_no_weights(tmp_path):
    predictor = relumen.load("mrpet_vascular", method="sense", weights=tmp_path / "absent.pt")
    grid = PhantomGrid((60, 60, 30), 3)
    prediction = predictor.predict({"pet": grid.to_volume(np.ones(grid.shape))})
    assert prediction.volumes["pet"].mean().item() == pytest.approx(1)
    assert predictor.weights_sha256 is None
    assert "weights" not in predictor.settings


@pytest.mark.parametrize("step", [1, 2])
def test_noise_free_brain_uptake_is_preserved(mrpet_predictor, stroke_cohort, step):
    reference = find_references(stroke_cohort / "test")[0].read(mra=False)
    # At a step of 2, the voxels are 5 mm and the resolution is about 7 mm.
    total = ndimage.gaussian_filter(reference.pet.numpy().sum(0), 0.9 * (step - 1))
    image = total[::step, ::step, ::step] / total.max()
    hot_spot_index = tuple(size // 2 for size in image.shape)
    image[hot_spot_index] = 1.2
    result = (
        mrpet_predictor.predict({"pet": create_volume(image[None], np.eye(4))})
        .volumes["pet"]
        .numpy()[0]
    )
    for region in (image > 0.6, (image > 0.2) & (image < 0.4)):
        assert result[region].mean() == pytest.approx(image[region].mean(), rel=0.02)
    assert result[hot_spot_index] == pytest.approx(image[hot_spot_index], rel=0.05)
