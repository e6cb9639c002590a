import pytest
import torch
from flow_scans import Vessel, get_checks, predict_cycle, simulate_scan

import relumen
from relumen import RelumenError
from relumen.flow.inference.phase_unwrapping import PhaseUnwrapper


@pytest.mark.parametrize(
    "vessel",
    [
        Vessel(2, (2.0,)),
        Vessel(7, (-1.9,)),
        Vessel(3, (2.8,), direction=(1.0, -0.8, 1.0)),
        # The jump at the wall exceeds the venc, so only the earlier frames show the wraps.
        Vessel(5, (0.2, 0.7, 1.2, 1.7, 2.0, 1.5, 0.8), exponent=10),
    ],
)
def test_wrap_counts_match_ground_truth(vessel):
    field, lumen = (volume[..., ::2, ::2, ::2] for volume in vessel.rasterise())
    unwrapper = PhaseUnwrapper()
    error_count = 0
    wrap_count = 0
    for wrapped, peak in zip(simulate_scan([vessel])[0], vessel.peaks_m_s, strict=True):
        expected = ((peak * field - wrapped) / 2).round()[:, lumen > 0.5]
        error_count += (unwrapper.find_wraps(wrapped)[:, lumen > 0.5] != expected).sum()
        wrap_count += expected.count_nonzero()
    assert wrap_count > 30 and error_count <= 0.01 * wrap_count


@pytest.mark.parametrize(("tissue", "noise_m_s"), [(0.5, 0.02), (0.5, 0.1), (0.0, 0.03)])
def test_data_without_wraps_is_unchanged(tissue, noise_m_s):
    vessels = [Vessel(4, (0.3, 0.7), (8, 12)), Vessel(3, (-0.7, -0.7), (15, 12))]
    velocity, magnitude = simulate_scan(vessels, tissue=tissue, noise_m_s=noise_m_s)
    for unwrapper in (PhaseUnwrapper(), PhaseUnwrapper(magnitude)):
        assert not any(unwrapper.find_wraps(frame).any() for frame in velocity)
        assert not unwrapper.is_ambiguous


@pytest.mark.parametrize("volumes", [{}, {"venc_m_s": torch.full((3,), 1.2)}])
def test_aliased_jet_preserves_flow_rate_and_peak(flow_predictor, volumes):
    jet = Vessel(2.5, (2.3,))
    result, (prediction,) = predict_cycle(
        flow_predictor, simulate_scan([jet], venc_m_s=1.2)[0], **volumes
    )
    assert jet.measure_flow_rates(result) == pytest.approx(jet.flow_rates_ml_s, rel=0.05)
    assert prediction.measurements["peak_speed_m_s"] == pytest.approx(2.3, rel=0.15)
    assert prediction.measurements["unwrapped_voxels"] > 0 and not prediction.warnings


def test_blunt_jet_at_twice_the_venc_in_one_frame_needs_review(flow_predictor):
    velocity, _ = simulate_scan([Vessel(4, (2.0,), exponent=8)])
    _, (prediction,) = predict_cycle(flow_predictor, velocity, venc_m_s=torch.ones(3))
    assert "flow_aliasing_suspected" in get_checks(prediction)


def test_values_above_venc_require_unit(flow_predictor):
    phase = torch.pi * simulate_scan([Vessel(4, (0.6,))])[0]
    with pytest.raises(RelumenError, match="give velocity_unit=rad"):
        predict_cycle(flow_predictor, phase, venc_m_s=torch.ones(3))
    for unit, expected in (("rad", 0.6), ("m/s", 0.6 * torch.pi)):
        result = relumen.load("4dflow_wgan", velocity_unit=unit, venc_m_s=1)(phase)
        assert result.max().item() == pytest.approx(expected, rel=0.1)
