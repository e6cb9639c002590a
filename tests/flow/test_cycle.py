import csv
import json
import weakref

import h5py
import nibabel
import numpy as np
import pytest
import torch
from flow_scans import SHAPE, Vessel, predict_cycle, simulate_scan
from monai.data import MetaTensor
from monai.networks.utils import pixelunshuffle

from examples.flow import write_case
from relumen import RelumenError
from relumen.cli import main
from relumen.flow.evaluation.metrics import compute_dice
from relumen.flow.inference.data_consistency import apply_data_consistency
from relumen.flow.inference.scan import CycleInput
from relumen.flow.models.generators import LowResolutionBatch

ARTERY = Vessel(3.5, (0.04, 1.0, -0.08, 0.03), (7.3, 8.0), (0.1, 0.2, 1.0))
VEIN = Vessel(3, (-0.03,) * 4, (17.0, 16.5))


def assert_flow_rates(vessel, result):
    expected = vessel.flow_rates_ml_s
    assert vessel.measure_flow_rates(result) == pytest.approx(expected, rel=0.05, abs=0.25)


def test_diastole_and_backflow_are_preserved_with_one_lumen_mask(flow_predictor):
    velocity, _ = simulate_scan([ARTERY], venc_m_s=1.5, noise_m_s=0.03)
    result, predictions = predict_cycle(flow_predictor, velocity)
    assert_flow_rates(ARTERY, result)
    first, *others = (prediction.volumes["mask"].as_tensor() for prediction in predictions)
    assert compute_dice(first, ARTERY.rasterise()[1] >= 0.5) > 0.9
    assert all(mask.equal(first) for mask in others)


def test_wall_phase_noise_does_not_bias_slow_frames(flow_predictor):
    vessel = Vessel(3.5, (1.0, 0.4, 0.1, -0.06, 0.03, 0.015), direction=(0.1, 0.2, 1.0), exponent=4)
    velocity, _ = simulate_scan([vessel], venc_m_s=1.5, noise_m_s=0.08, tissue=0.0)
    flow_rates = vessel.measure_flow_rates(predict_cycle(flow_predictor, velocity)[0])
    assert flow_rates == pytest.approx(vessel.flow_rates_ml_s, rel=0.05, abs=0.3)


def test_network_detects_flow_below_noise_only_with_prior(flow_predictor):
    vessel = Vessel(5, (0.04,))
    velocity, _ = simulate_scan([vessel], venc_m_s=1.5, noise_m_s=0.05)
    lumen = vessel.rasterise()[1]
    prior = pixelunshuffle(2 * lumen[None, None] - 1, 3, 2)
    scales = torch.tensor([1.5]), torch.ones(1, 3), torch.zeros(1)
    with torch.no_grad():
        (unguided, _), (guided, logit) = (
            flow_predictor.network.super_resolve(
                LowResolutionBatch(velocity, 0 * velocity[:, :1], p, *scales)
            )
            for p in (0 * prior, prior)
        )
    assert compute_dice(logit[0, 0] > 0, lumen >= 0.5) > 0.93
    half_flow = vessel.flow_rates_ml_s / 2
    assert vessel.measure_flow_rates(unguided) < half_flow < vessel.measure_flow_rates(guided)


@pytest.fixture(scope="module")
def moving_wall_frames(flow_predictor):
    """Two frames of a vessel whose radius changes by a voxel, each with its predicted volumes."""
    vessels = Vessel(5, (0.9,)), Vessel(4, (0.8,))
    velocity = torch.cat([simulate_scan([vessel])[0] for vessel in vessels])
    _, predictions = predict_cycle(flow_predictor, velocity)
    return [(v, prediction.volumes) for v, prediction in zip(vessels, predictions, strict=True)]


def test_moving_wall_preserves_flow_rate_per_frame(moving_wall_frames):
    for vessel, volumes in moving_wall_frames:
        flow_rates = vessel.measure_flow_rates(volumes["velocity"].as_tensor()[None])
        assert flow_rates == pytest.approx(vessel.flow_rates_ml_s, rel=0.02)


@pytest.mark.xfail(reason="the shipped weights follow under half of a wall's motion", strict=True)
def test_lumen_fraction_tracks_wall_motion(moving_wall_frames):
    for vessel, volumes in moving_wall_frames:
        voxel_count = (volumes["lumen_fraction"] > 0.5).sum().item()
        radius = (voxel_count / 8 / SHAPE[2] / np.pi) ** 0.5
        assert radius == pytest.approx(vessel.radius, abs=0.3)


@pytest.mark.parametrize("noise_m_s", [0, 0.02])
def test_masked_cycle_preserves_lumen_and_flow_rate(flow_predictor, noise_m_s):
    vessel = Vessel(3.5, (0.0, 0.2, 0.6, 0.3))
    velocity, _ = simulate_scan([vessel], noise_m_s=noise_m_s)
    lumen = vessel.rasterise()[1]
    velocity *= lumen[::2, ::2, ::2] > 0
    if not noise_m_s:
        velocity[:, :2] = 0  # without the simulation's rounding errors
    result, predictions = predict_cycle(flow_predictor, velocity)
    assert compute_dice(predictions[0].volumes["mask"].as_tensor(), lumen >= 0.5) > 0.9
    assert_flow_rates(vessel, result)


def test_vein_slower_than_the_noise_is_lumen_and_bright_fat_is_not(flow_predictor):
    tissue = torch.full([2 * size for size in SHAPE], 0.65)
    tissue[32:46, 2:16] = 1.05
    velocity, magnitude = simulate_scan([ARTERY, VEIN], noise_m_s=0.04, venc_m_s=1.5, tissue=tissue)
    result, predictions = predict_cycle(flow_predictor, velocity, magnitude=magnitude)
    mask = predictions[0].volumes["mask"]
    assert mask[VEIN.rasterise()[1] >= 0.5].float().mean() > 0.8
    assert not mask[32:46, 2:16].any()
    assert VEIN.measure_flow_rates(result).mean() == pytest.approx(VEIN.flow_rates_ml_s[0], rel=0.3)


@pytest.mark.parametrize("tissue_radius", [6, 10])
def test_edge_of_static_tissue_in_air_is_not_lumen(flow_predictor, tissue_radius):
    vessel = Vessel(2.5, (0.5,))
    tissue = 0.55 * Vessel(tissue_radius, ()).rasterise()[1]
    velocity, magnitude = simulate_scan([vessel], noise_m_s=0.012, tissue=tissue)
    _, (prediction,) = predict_cycle(flow_predictor, velocity, magnitude=magnitude)
    expected_ml = vessel.rasterise()[1].sum().item() / 8000
    assert prediction.measurements["lumen_ml"] == pytest.approx(expected_ml, rel=0.15)


@pytest.mark.parametrize(("radius", "peak_m_s", "noise_m_s"), [(11, 0.8, 0.06), (8, 0.1, 0.008)])
def test_wide_noisy_vessel_preserves_flow_rate(flow_predictor, radius, peak_m_s, noise_m_s):
    vessel = Vessel(radius, (peak_m_s,), (11.5, 11.5))
    result = flow_predictor(simulate_scan([vessel], noise_m_s=noise_m_s)[0]).as_tensor()
    assert vessel.measure_flow_rates(result) == pytest.approx(vessel.flow_rates_ml_s, rel=0.03)


def test_data_consistency_corrects_a_smooth_error_and_adds_no_noise():
    field, lumen = Vessel(9, ()).rasterise()
    noise = 0.05 * torch.randn(3, *SHAPE, generator=torch.Generator().manual_seed(0))
    measured = field[:, ::2, ::2, ::2] + noise
    logit = 20 * lumen[None] - 10
    interior = Vessel(7, ()).rasterise()[1] > 0.5
    for gain, max_error in ((1.0, 0.002), (0.7, 0.05)):
        result = apply_data_consistency(torch.cat([gain * field, logit]), measured)
        assert (result[:3] - field)[:, interior].norm() < max_error * field[:, interior].norm()


def test_sac_visible_in_magnitude_is_lumen(flow_predictor):
    artery = Vessel(2.5, (0.7,), (5.0, 12.0))
    x, y, z = torch.meshgrid(*(torch.arange(2 * size) / 2 for size in SHAPE), indexing="ij")
    sac = (x - 12) ** 2 + (y - 12) ** 2 + (z - 6) ** 2 < 5**2
    swirl = 0.03 / 5 * torch.stack([12 - y, x - 12, 0 * z]) * sac
    velocity, magnitude = simulate_scan(
        [artery], noise_m_s=0.05, tissue=0.7 + 0.3 * sac, offset=swirl
    )
    _, (prediction,) = predict_cycle(flow_predictor, velocity, magnitude=magnitude)
    mask = prediction.volumes["mask"]
    assert mask[sac].float().mean() > 0.8
    assert mask[~sac & (artery.rasterise()[1] == 0)].sum() < 0.1 * sac.sum()


@pytest.mark.parametrize(("tissue", "outlier"), [(4.0, 1.0), (0.5, 1000.0)])
def test_dark_blood_and_magnitude_outliers_preserve_flow_rate(flow_predictor, tissue, outlier):
    vessel = Vessel(3, (0.4,))
    velocity, magnitude = simulate_scan([vessel], tissue=tissue)
    magnitude[2, 2, 2] *= outlier
    assert_flow_rates(vessel, flow_predictor(velocity, magnitude).as_tensor())


def test_frames_are_released_from_memory(flow_predictor):
    references = []

    def read_frame(index):
        assert sum(reference() is not None for reference in references) <= 3
        velocity = np.random.default_rng(index).normal(0, 0.1, (3, 6, 6, 6)).astype(np.float32)
        references.append(weakref.ref(velocity))
        return {"velocity": MetaTensor(torch.from_numpy(velocity))}

    assert sum(1 for _ in flow_predictor.predict_cycle(CycleInput(read_frame, 8))) == 8


def test_per_frame_mask_on_output_grid_bounds_flow(flow_predictor):
    vessel = Vessel(4, (0.8, 0.05))
    masks = torch.stack([vessel.rasterise()[1] > 0] * 2)
    masks[1, ..., :4] = False
    result = flow_predictor(simulate_scan([vessel])[0], mask=masks).as_tensor()
    assert_flow_rates(vessel, result)
    assert result.any(1).equal(masks)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (torch.ones(3, 3, 3), "must be on the input's grid"),
        (torch.zeros(4, 4, 4), "is empty"),
        (torch.full((4, 4, 4), 2.5), "whole-number labels"),
        (torch.ones(3, 4, 4, 4), "must be one volume or 2"),
    ],
)
def test_invalid_mask_raises(flow_predictor, mask, message):
    with pytest.raises(RelumenError, match=f"^mask: .*{message}"):
        flow_predictor(torch.zeros(2, 3, 4, 4, 4), mask=mask)


def test_labelled_mask_file_is_reoriented_and_names_the_vessels(tmp_path, capsys):
    vessels = {3: Vessel(3, (0.6,), (7.0, 8.0)), 7: Vessel(3, (-0.3,), (17.0, 15.0))}
    velocity, _ = simulate_scan(list(vessels.values()))
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.update(dict(zip("uvw", velocity[0].numpy(), strict=True)), dx=1.0, affine=np.eye(4))
    labels = sum(label * (vessel.rasterise()[1] >= 0.5) for label, vessel in vessels.items())
    labels = labels[::2, ::2, ::2].numpy().astype(np.uint8)
    image = nibabel.Nifti1Image(labels, np.eye(4)).as_reoriented([[2, -1], [0, 1], [1, -1]])
    (tmp_path / "masks").mkdir()
    image.to_filename(tmp_path / "masks/scan_mask.nii.gz")
    command = ["flow", str(tmp_path / "scan.h5"), "-o", str(tmp_path), "--formats", "hdf5"]
    command += ["--mask", str(tmp_path / "masks")]
    assert main(command) == 0
    with h5py.File(tmp_path / "scan/scan_sr.h5") as file:
        np.testing.assert_array_equal(file["mask"][0, ::2, ::2, ::2], labels > 0)
    with (tmp_path / "scan/scan_flow.csv").open() as file:
        flows = {row["plane"]: abs(float(row["flow_ml_s"])) for row in csv.DictReader(file)}
    expected = {f"Label {label}": abs(v.flow_rates_ml_s[0]) for label, v in vessels.items()}
    assert flows == pytest.approx(expected, rel=0.05)

    # A changed mask causes the case to be processed again.
    assert json.loads((tmp_path / "scan/scan.json").read_text())["settings"]["mask"]
    shifted = nibabel.affines.from_matvec(np.eye(3), [2, 0, 0])
    nibabel.Nifti1Image(labels, shifted).to_filename(tmp_path / "masks/scan_mask.nii.gz")
    assert main(command) == 1
    assert "scan_mask.nii.gz: its affine puts the mask up to 2.0 voxels" in capsys.readouterr().err


def test_phase_noise_of_signal_voids_does_not_become_flow(flow_predictor, tmp_path):
    case = write_case(tmp_path)  # a fifth of its tissue gives no signal
    with h5py.File(case.scan_path) as scan, h5py.File(case.reference_path) as reference:
        velocity, expected = (np.stack([f[key] for key in "uvw"], 1) for f in (scan, reference))
        result = flow_predictor(velocity, scan["mag"][()]).numpy()
    peaks, expected_peaks = (np.linalg.norm(v, axis=1).max((1, 2, 3)) for v in (result, expected))
    assert peaks == pytest.approx(expected_peaks, rel=0.15)
