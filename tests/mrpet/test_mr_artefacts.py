"""Faulty samples, wrap-around and ghosts in simulated k-space."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from raw_mr_files import Acquisition, compute_nrmse, transform_centred

import relumen
from relumen.data.kspace import RawMr
from relumen.physics.coils import simulate_coil_maps
from relumen.physics.mr import find_dead_coils, repair_gridded_spikes


@functools.cache
def load_predictor(method):
    return relumen.load("mrpet_vascular", method=method)


def simulate_skull_phantom(coil_count, size):
    """Return the coil images of a slice with brain at 0.2 and skull at 1."""
    x, y = np.indices((size, size, 1))[:2] * 2 / size - 1
    radii = np.hypot(x / 0.9, y / 0.8)
    maps = simulate_coil_maps((1, size, size), coil_count).permute(0, 3, 2, 1).numpy()
    return maps * np.select([radii < 0.9, radii < 1], [0.2, 1])


def reconstruct_kspace(kspace, method="network", calibration_size=12):
    """Reconstruct every second line and the centre."""
    offsets = np.arange(kspace.shape[2]) - kspace.shape[2] // 2
    mask = (offsets % 2 == 0) | (abs(offsets + 0.5) < calibration_size / 2)
    raw = RawMr(kspace * mask[:, None], kspace.shape[1:], np.eye(4), in_scanner=True)
    return load_predictor(method).predict({"mr": raw})


@pytest.mark.parametrize(
    "fault", ["zero", "weak noise", "strong noise", "attenuated", "duplicated"]
)
def test_error_with_faulty_coils_is_close_to_error_without_them(fault):
    scan = Acquisition(coil_count=8, noise_std=0.04)
    kspace = scan.simulate_kspace()
    coil_images = scan.simulate_coil_images()
    is_faulty = np.isin(np.arange(8), [1, 4])
    control = reconstruct_kspace(kspace[~is_faulty]).volumes["mra"]
    control_error = compute_nrmse(control, np.linalg.norm(coil_images[~is_faulty], axis=0))
    for array in (kspace, coil_images):
        array[is_faulty] *= 0.05 * (fault == "attenuated")
        array[is_faulty] += array[[0, 3]] * (fault == "duplicated")
    noise_gain = {"weak noise": 0.01, "strong noise": 30}.get(fault, 0)
    kspace[is_faulty] += noise_gain * scan.sample_noise(kspace[is_faulty].shape)
    result = reconstruct_kspace(kspace).volumes["mra"]
    assert compute_nrmse(result, np.linalg.norm(coil_images, axis=0)) < 1.25 * control_error


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10_000), st.integers(1, 8), st.booleans(), st.floats(0.2, 30))
def test_spike_repair_removes_spikes_without_false_positives(seed, coil_count, is_3d, amplitude):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(24, 40, 2).tolist(), 12 if is_3d else 1)
    scan = Acquisition(shape, coil_count=coil_count, noise_std=10 ** rng.uniform(-4, -1.5), rng=rng)
    kspace = scan.simulate_kspace(rng.uniform(-15, 15, 3))
    assert repair_gridded_spikes(kspace)[1] == 0
    assert not find_dead_coils(kspace).any()
    spiked = kspace.copy()
    for line in (2, 5, shape[1] - 4):
        start = rng.integers(shape[0] - 2)
        spike = (
            slice(None),
            slice(start, start + rng.integers(1, 3)),
            line,
            rng.integers(shape[2]),
        )
        spiked[spike] += amplitude * abs(kspace).max()
    repaired = repair_gridded_spikes(spiked)[0]
    assert np.linalg.norm(repaired - kspace) < 0.02 * np.linalg.norm(kspace)


@pytest.mark.parametrize("pattern", ["box", "grating", "uniform"])
def test_peaks_of_regular_objects_are_not_spikes(pattern):
    image = np.ones((1, 32, 32, 8))
    if pattern == "box":
        image[:, :, :9] = 0
    if pattern == "grating":
        image += np.cos(np.pi / 2 * np.indices(image.shape).sum(0))
    kspace = np.roll(transform_centred(image), 5, 2) + Acquisition().sample_noise(image.shape)
    assert repair_gridded_spikes(kspace)[1] == 0


@pytest.mark.parametrize("method", ["network", "sense"])
def test_object_that_wraps_around_leaves_no_ghost(method):
    wrapped = np.zeros((8, 64, 44, 1), complex)
    np.add.at(
        wrapped,
        (slice(None), slice(None), (np.arange(64) - 10) % 44),
        simulate_skull_phantom(8, 64),
    )
    kspace = transform_centred(wrapped) + Acquisition().sample_noise(wrapped.shape)
    prediction = reconstruct_kspace(kspace, method, 20)
    assert compute_nrmse(prediction.volumes["mra"], np.linalg.norm(wrapped, axis=0)) < 0.04
    assert [warning.check for warning in prediction.warnings] == ["mr_wrap_around"]


@pytest.mark.parametrize("method", ["network", "grappa"])
def test_motion_needs_review_and_correlated_noise_does_not(method):
    scan = Acquisition(noise_std=0.03)
    kspace = transform_centred(simulate_skull_phantom(8, 64)) + scan.sample_noise((8, 64, 64, 1))
    common_noise = scan.sample_noise(kspace.shape[1:])
    assert not reconstruct_kspace(kspace + common_noise, method, 20).warnings
    kspace *= np.exp(1j * scan.rng.normal(size=(64, 1))).astype(np.complex64)
    assert reconstruct_kspace(kspace, method, 20).warnings


@pytest.mark.parametrize("method", ["network", "zero_filling"])
def test_samples_that_no_image_explains_need_review(method):
    scan = Acquisition(coil_count=8)
    kspace = scan.simulate_kspace()
    kspace[:, 8:20, 6:10] += 60 * scan.sample_noise((8, 12, 4, 1))
    (warning,) = reconstruct_kspace(kspace, method).warnings
    assert warning.check == "mr_data_unexplained"


@pytest.mark.parametrize("method", ["sense", "grappa"])
def test_baselines_leave_no_ghost_of_a_bright_skull(method):
    coil_images = simulate_skull_phantom(4, 96)
    image = np.linalg.norm(coil_images, axis=0)
    kspace = transform_centred(coil_images)
    kspace += Acquisition(noise_std=0.04).sample_noise(kspace.shape)
    result = reconstruct_kspace(kspace, method).volumes["mra"].numpy()
    is_brain = np.isclose(image, 0.2)
    alias = np.roll(image, 48, 1)
    ghost, tissue = (result[is_brain & np.isclose(alias, value)].mean() for value in (1, 0.2))
    assert ghost / tissue == pytest.approx(1, abs=0.06)
