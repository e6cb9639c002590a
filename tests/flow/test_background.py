import numpy as np
import pytest
import torch
from flow_scans import SHAPE, Vessel, get_checks, predict_cycle, simulate_scan
from monai.data import MetaTensor

from relumen.flow.acquisition import Protocol, simulate_acquisition
from relumen.flow.evaluation.metrics import compute_dice
from relumen.flow.inference.background import estimate_background
from relumen.flow.simulation.inflow_waveform import InflowWaveform
from relumen.flow.simulation.magnitude import simulate_head_magnitude
from relumen.flow.simulation.womersley_tube import WomersleyTube


def fit_offset(velocity):
    background = estimate_background(velocity, None, None, float(velocity.abs().max()), 1)
    return background.compute_offset(velocity)


def create_tube_flow(radius, speed):
    tube = WomersleyTube(56, np.full(3, 27.3), np.array([1, 0.4, 0.2]), radius)
    return tube.compute_flow(InflowWaveform(np.array([speed, 0j])), 0, 1)


def test_offset_is_excluded_from_lumen_and_flow(flow_predictor):
    reference, lumen = create_tube_flow(6, 0.15)
    rng = np.random.default_rng(0)
    x, y, z = torch.meshgrid(*[torch.linspace(-1, 1, 56)] * 3, indexing="ij")
    offset = 0.03 * torch.stack([1 + x * y, z - 0.5, y**2 - x])
    scan, _ = simulate_acquisition(
        reference + offset, simulate_head_magnitude(lumen, rng), Protocol([1.0], [12]), rng
    )
    assert (fit_offset(scan) - offset[:, ::2, ::2, ::2]).abs().mean() < 0.002
    volumes = flow_predictor.predict({"velocity": MetaTensor(scan)}).volumes
    lumen_mask = lumen[0] >= 0.5
    assert compute_dice(volumes["mask"].as_tensor(), lumen_mask) > 0.85
    assert (volumes["velocity"] - reference)[:, lumen_mask].mean(1).norm() < 0.008


@pytest.mark.parametrize("radius", [4, 14, 20])
@pytest.mark.parametrize("tissue", [0.0, 0.5])
def test_slow_flow_is_not_fitted_as_offset(radius, tissue):
    reference, lumen = create_tube_flow(radius, 0.05)
    rng = np.random.default_rng(0)
    scan, _ = simulate_acquisition(
        reference, lumen + tissue * (1 - lumen), Protocol([1.0], [12]), rng
    )
    assert fit_offset(scan) is None


def test_uniform_flow_filling_the_frame_is_not_fitted_as_offset():
    noise = 0.01 * torch.randn(3, 18, 18, 18)
    assert fit_offset(0.3 + noise) is None and fit_offset(0.05 + 0 * noise) is None


X, Y, Z = torch.meshgrid(*(torch.linspace(-1, 1, 2 * size) for size in SHAPE), indexing="ij")


@pytest.mark.parametrize(
    ("vessel", "tissue", "offset"),
    [
        (Vessel(3, (0.5,)), 0.6 * (X**2 + Y**2 < 0.65**2), 0.04),  # tissue fills a third
        (Vessel(3, (0.5,)), 0.6, 0.3),
        (Vessel(3, (0.5, 0.1)), 0.6, 0.1 + 0.05 * torch.stack([X, Z, Y])),
        (Vessel(3, (0.5, 0.1)), 0.6, torch.tensor([0.05, 0.01]).view(2, 1, 1, 1, 1)),  # per frame
        (Vessel(11, (0.1,), (11.5, 11.5)), 0.5, 0.0),  # a slow vessel fills the crop
    ],
)
def test_offset_does_not_bias_flow_rate_or_lumen_volume(flow_predictor, vessel, tissue, offset):
    velocity, _ = simulate_scan([vessel], noise_m_s=0.008, tissue=tissue, offset=offset)
    result, predictions = predict_cycle(flow_predictor, velocity)
    expected = vessel.flow_rates_ml_s
    assert vessel.measure_flow_rates(result) == pytest.approx(expected, rel=0.05, abs=0.1)
    expected_ml = vessel.rasterise()[1].sum().item() / 8000
    assert predictions[0].measurements["lumen_ml"] == pytest.approx(expected_ml, rel=0.2)
    assert not predictions[0].warnings


@pytest.mark.parametrize(
    ("tissue", "offset", "expected_check"),
    [
        (0.0, 0.0, "flow_background_unknown"),
        (0.6, 0.03 * torch.sin(3 * X) * torch.cos(3 * Y), "flow_background_irregular"),
    ],
)
def test_uncertain_offset_needs_review(flow_predictor, tissue, offset, expected_check):
    velocity, _ = simulate_scan([Vessel(3, (0.5,))], tissue=tissue, offset=offset)
    assert get_checks(predict_cycle(flow_predictor, velocity)[1][0]) == [expected_check]
