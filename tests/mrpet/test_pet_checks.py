import json

import numpy as np
import pytest
import torch

from benchmarks.quality.geometric_phantoms import PhantomGrid, add_correlated_noise
from relumen.cli import main
from relumen.mrpet.data.pet_acquisition import PetImage
from relumen.mrpet.inference.pet_checks import check_pet_result
from relumen.mrpet.reconstruction.pet_frames import PetFrames

GRID = PhantomGrid((120, 120, 60), 4)
BODY = GRID.make_sphere((0, 0), 100)
HOT_SPOT = GRID.make_sphere((20, -12, 4), 9)


def get_warning_names(frames, images):
    return [warning.check for warning in check_pet_result(frames, images)]


@pytest.mark.parametrize(
    ("contrast_gain", "is_flagged"), [(1, False), (0.9, False), (0.7, True), (1.3, True)]
)
def test_hot_spot_check_fires_beyond_20_percent(contrast_gain, is_flagged):
    measured = add_correlated_noise(BODY + 20 * HOT_SPOT, 0.1, seed=0)
    frames = PetFrames.from_input(PetImage(GRID.to_volume(measured)), 3, "cpu")
    result = torch.from_numpy(BODY + contrast_gain * 20 * HOT_SPOT).float()[None]
    warnings = check_pet_result(frames, result)
    assert [warning.check for warning in warnings] == ["pet_hot_spot_changed"] * is_flagged
    assert all("(20, -12, 4) mm" in warning.message for warning in warnings)


@pytest.mark.parametrize("counts_per_voxel", [0.3, 3, 30, 3000])
def test_true_activity_passes_at_any_noise_level(counts_per_voxel):
    activity = GRID.blur(np.stack([0.05 * BODY, BODY]))
    frames = PetFrames.from_input(
        GRID.simulate_acquisition(activity, counts_per_voxel * activity.sum(), seed=0), 3, "cpu"
    )
    assert get_warning_names(frames, torch.from_numpy(activity).float() / frames.unit_factors) == []


@pytest.mark.parametrize("fault", ["scaled", "displaced"])
def test_warning_names_frame_inconsistent_with_its_counts(fault):
    activity = GRID.blur(np.stack([BODY, BODY + 6 * GRID.make_sphere((24, 0), 40)]))
    frames = PetFrames.from_input(
        GRID.simulate_acquisition(activity, 100 * activity.sum(), seed=0), 3, "cpu"
    )
    result = torch.from_numpy(activity).float() / frames.unit_factors
    result[1] = 1.25 * result[1] if fault == "scaled" else result[1].flip(0)
    messages = {warning.check: warning.message for warning in check_pet_result(frames, result)}
    assert "PET frame 2 of 2" in messages["pet_counts_unexplained"]


def test_image_frame_whose_total_changes_is_flagged():
    frames = PetFrames.from_input(PetImage(GRID.to_volume(BODY)), 3, "cpu")
    assert get_warning_names(frames, 1.05 * frames.images) == []
    assert get_warning_names(frames, 0.8 * frames.images) == ["pet_counts_unexplained"]


@pytest.mark.parametrize("corrections", [[], ["attenuation"], ["attenuation", "additive"]])
def test_record_lists_corrections_and_warns_of_absent_ones(
    tmp_path, write_sinogram, ball, corrections
):
    terms = {"sinogram": 50 * ball.chords + 1, "attenuation": 0 * ball.chords + 1.2}
    terms["additive"] = 0 * ball.chords + 1.2
    for name in ("sinogram", *corrections):
        write_sinogram(tmp_path / f"case/{name}.hs", [terms[name]])
    (tmp_path / "case/case.json").write_text('{"pet_calibration": 1, "frame_durations_s": [60]}')
    assert main(["mrpet", str(tmp_path / "case"), "-o", str(tmp_path / "out")]) == 0
    record = json.loads((tmp_path / "out/case/case.json").read_text())
    measurements = record["measurements"]
    assert measurements["pet_corrections"] == corrections
    assert measurements["pet_frame_durations_s"] == [60]
    assert (measurements["pet_unit"] == "Bq/ml") == ("attenuation" in corrections)
    checks = [warning["check"] for warning in record["warnings"]]
    assert ("pet_corrections_absent" in checks) == (len(corrections) < 2)
