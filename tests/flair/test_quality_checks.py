"""The FLAIR quality checks and the noise map."""

import json

import nibabel
import numpy as np
import pytest
from scipy import fft, ndimage

from relumen.cli import main
from relumen.data.volume import create_volume
from relumen.flair.inference.ghosting import measure_air_ghost_ratio, measure_replica_amplitude
from relumen.flair.inference.quality_checks import check_quality, measure_quality
from relumen.inference.predictor import Prediction
from relumen.io.nifti import read_nifti

SPACING_MM = (3.0, 2.0, 3.0)


def add_noise(image, std):
    real, imaginary = std * np.random.default_rng(0).standard_normal((2, *image.shape))
    return np.abs(image + real + 1j * imaginary).astype(np.float32)


@pytest.fixture(scope="module")
def head(flair_phantom):
    return np.pad(flair_phantom.reference.numpy(), [(4, 4), (24, 24), (4, 4)])


def run_flair_command(directory, voxels, *options):
    affine = np.diag([*SPACING_MM, 1])
    nibabel.Nifti1Image(500 * voxels, affine).to_filename(directory / "a.nii")
    assert main(["flair", str(directory / "a.nii"), "-o", str(directory), *options]) == 0
    record = json.loads((directory / "a/a.json").read_text())
    return [warning["check"] for warning in record["warnings"]], record["measurements"]


def test_ordinary_scan_passes_and_its_noise_map_follows_the_noise(flair_phantom, tmp_path):
    reference = flair_phantom.reference.numpy()
    std = np.broadcast_to(np.linspace(0.06, 0.12, len(reference))[:, None, None], reference.shape)
    checks, measurements = run_flair_command(tmp_path, add_noise(reference, std))
    assert checks == []
    assert measurements["relative_noise"] == pytest.approx(0.09, rel=0.15)
    noise_map = nibabel.load(tmp_path / "a/a_noise.nii.gz")
    np.testing.assert_array_equal(noise_map.affine, np.diag([*SPACING_MM, 1]))
    relative_error = noise_map.get_fdata() / (500 * std) - 1
    assert np.abs(relative_error[flair_phantom.brain.numpy()]).mean() < 0.08


def test_noise_beyond_the_trained_range_is_flagged(flair_phantom, tmp_path):
    checks, _ = run_flair_command(tmp_path, add_noise(flair_phantom.reference.numpy(), 0.5))
    assert checks == ["flair_noise_out_of_range"]


def test_relative_noise_is_not_inflated_by_noisy_air(head, tmp_path):
    checks, measurements = run_flair_command(tmp_path, add_noise(np.pad(head, 8), 0.2))
    assert checks == []
    assert measurements["relative_noise"] == pytest.approx(0.2, rel=0.2)


def test_ghosted_scan_is_flagged(head, tmp_path):
    checks, _ = run_flair_command(tmp_path, add_noise(head + 0.3 * np.roll(head, 37, 1), 0.05))
    assert checks == ["flair_ghosting"]


@pytest.mark.parametrize("amplitude", [0.0, 0.1, 0.3])
def test_replica_amplitude_is_that_of_the_ghost(head, amplitude):
    voxels = head + amplitude * np.roll(head, 29, 1)
    assert measure_replica_amplitude(voxels, SPACING_MM) == pytest.approx(amplitude, abs=0.04)


def test_motion_puts_signal_in_the_air_and_amplified_noise_does_not(head):
    shifts_voxels = np.random.default_rng(0).normal(0, 2, head.shape[1])
    phase = np.exp(2j * np.pi * fft.fftfreq(head.shape[1]) * shifts_voxels)[:, None]
    moved = fft.ifft(phase * fft.fft(head, axis=1), axis=1)
    assert measure_air_ghost_ratio(add_noise(moved, 0.03), SPACING_MM) > 0.1
    noise_std = np.where(head.any(1, keepdims=True), 0.2, 0.15)
    assert measure_air_ghost_ratio(add_noise(head, noise_std), SPACING_MM) == 0


@pytest.mark.parametrize("is_blurred", [False, True])
def test_blurred_result_has_structure_in_its_residual(flair_phantom, is_blurred):
    reference = flair_phantom.reference.numpy()
    volumes = {
        "denoised": ndimage.gaussian_filter(reference, 1) if is_blurred else reference,
        "noise": np.full_like(reference, 0.05),
    }
    prediction = Prediction(
        {name: create_volume(voxels, np.eye(4)) for name, voxels in volumes.items()},
        {"tissue_intensity": 1, "intensity_offset": 0, "noise_sigma": 0.05},
    )
    measurements = measure_quality(create_volume(add_noise(reference, 0.05), np.eye(4)), prediction)
    checks = [warning.check for warning in check_quality(measurements)]
    assert checks == (["flair_residual_structure"] if is_blurred else [])


@pytest.mark.parametrize(
    "name", ["ljubljana_3d_flair/p26_FLAIR", "mslesseg/P18_T1_FLAIR", "uih_t1/sub2_T1w_brain"]
)
def test_real_scan_has_no_ghosting_until_a_ghost_is_added(brain_data, name):
    voxels = read_nifti(brain_data / f"{name}.nii.gz").numpy()
    ghosted = (voxels + 0.2 * np.roll(voxels, 50, 1)) * (voxels != 0)
    assert measure_replica_amplitude(voxels, (1, 1, 1)) < 0.07
    assert measure_replica_amplitude(ghosted, (1, 1, 1)) > 0.07
