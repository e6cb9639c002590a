import math

import pytest
import torch
from scipy import stats

from relumen.metrics.velocity import compute_velocity_errors


def test_errors_of_field_scaled_by_110_percent():
    reference = torch.tensor([[3.0, 0], [4, 6], [0, 8]])
    metrics = compute_velocity_errors(1.1 * reference, reference, peak_speed=10)
    assert metrics["mre"] == pytest.approx(math.tanh(0.1), rel=1e-4)
    assert metrics["mae_m_s"] == pytest.approx(0.75, rel=1e-4)
    assert metrics["vnrmse"] == pytest.approx(math.sqrt(0.625) / 10, rel=1e-4)
    assert metrics["signed_direction_error"] == pytest.approx(0, abs=1e-6)


def test_only_signed_direction_error_detects_reversed_flow():
    reference = torch.randn(3, 50, generator=torch.Generator().manual_seed(0))
    metrics = compute_velocity_errors(-reference, reference, 1)
    assert metrics["direction_error"] == pytest.approx(0, abs=1e-4)
    assert metrics["signed_direction_error"] == pytest.approx(2, abs=1e-4)


def test_slope_and_r2_match_scipy_and_omit_constant_component():
    reference, noise = torch.randn(2, 3, 50, generator=torch.Generator().manual_seed(0))
    reference[2] = 0
    metrics = compute_velocity_errors(reference + noise, reference, 1)
    regression = stats.linregress(reference[1], (reference + noise)[1])
    assert (metrics["slope_v"], metrics["r2_v"]) == pytest.approx(
        (regression.slope, regression.rvalue**2), 1e-4
    )
    assert "slope_w" not in metrics
