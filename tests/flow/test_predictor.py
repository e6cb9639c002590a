import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

import relumen
from relumen import RelumenError
from relumen.flow.evaluation.metrics import compute_dice, compute_interpolations, score_frame
from relumen.inference.tiling import HaloInferer
from relumen.io.weights import read_tensors
from relumen.transforms.symmetry import Symmetry


@pytest.fixture(scope="module")
def velocity(systole_sample):
    return systole_sample.inputs["velocity"].as_tensor()


def compute_relative_error(actual, expected):
    return ((torch.as_tensor(actual) - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("weights", ["default", "smooth"])
@pytest.mark.parametrize("use_magnitude", [False, True])
def test_predictor_outperforms_interpolation_and_segments_lumen(
    systole_sample, velocity, weights, use_magnitude
):
    predictor = relumen.load("4dflow_wgan", weights=weights, use_magnitude=use_magnitude)
    volumes = predictor.predict(systole_sample.inputs).volumes
    scores = score_frame(
        volumes["velocity"].as_tensor(), systole_sample.reference, systole_sample.lumen_mask
    )
    baseline_scores = [
        score_frame(interpolated, systole_sample.reference, systole_sample.lumen_mask)
        for _, interpolated in compute_interpolations(velocity)
    ]
    for region in ("wall", "core"):
        assert scores[region]["vnrmse"] < 0.8 * min(
            baseline[region]["vnrmse"] for baseline in baseline_scores
        )
    assert scores["outside"]["mean_speed_m_s"] < 0.01 * systole_sample.venc_m_s
    assert compute_dice(volumes["mask"].as_tensor(), systole_sample.lumen_mask) > 0.85


@given(st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from([(), (1,), (2,)]))
def test_any_shape_is_doubled(flow_predictor, shape, frames):
    result = flow_predictor(np.random.default_rng(0).normal(0, 0.1, (*frames, 3, *shape)))
    assert result.shape == (*frames, 3, *(2 * size for size in shape)) and result.isfinite().all()


def test_output_voxel_2i_is_centred_on_input_voxel_i(flow_predictor, oblique_affine):
    result = flow_predictor(MetaTensor(torch.zeros(3, 4, 5, 6), affine=oblique_affine))
    np.testing.assert_allclose(result.affine.numpy() @ [6, 2, 4, 1], oblique_affine @ [3, 1, 2, 1])
    assert not result.any()


def test_result_is_scale_equivariant_and_in_m_s_for_any_unit(flow_predictor, velocity):
    expected = flow_predictor(velocity)
    torch.testing.assert_close(flow_predictor(velocity / 8) * 8, expected)
    in_cm_s = relumen.load("4dflow_wgan", velocity_unit="cm/s")(100 * velocity)
    as_phase = relumen.load("4dflow_wgan", velocity_unit="rad", venc_m_s=2)(velocity * np.pi / 2)
    assert (
        max(compute_relative_error(in_cm_s, expected), compute_relative_error(as_phase, expected))
        < 0.01
    )
    with pytest.raises(RelumenError, match="give the right velocity_unit"):
        flow_predictor(100 * velocity)


def test_lps_vectors_are_converted_to_array_axes(flow_predictor, velocity, oblique_affine):
    affine = oblique_affine / [*np.linalg.norm(oblique_affine[:3, :3], axis=0), 1]
    to_lps = torch.from_numpy(np.diag([-1, -1, 1]) @ affine[:3, :3]).float()
    stored = MetaTensor(torch.tensordot(to_lps, velocity, 1), affine=affine)
    result = relumen.load("4dflow_wgan", vector_frame="LPS")(stored)
    assert compute_relative_error(result, flow_predictor(velocity)) < 0.01
    with pytest.raises(RelumenError, match="components=u,v,w and vector_frame=LPS"):
        flow_predictor(stored)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1), (0, 2, 1)])
def test_result_is_equivariant_to_axis_order_and_flow_reversal(flow_predictor, velocity, order):
    permute = Symmetry(order, (False,) * 3).transform_vector_field
    expected = permute(flow_predictor(velocity).as_tensor())
    assert compute_relative_error(-flow_predictor(-permute(velocity)), expected) < 1e-6


def test_tiled_result_matches_untiled_result(velocity):
    predictor = relumen.load("4dflow_wgan", amp=False)
    repeated = velocity.repeat(1, 3, 1, 1)
    untiled = predictor(repeated)
    halo = predictor.inferer.halo
    predictor.inferer = HaloInferer(repeated[0].numel() * 3 // 4, halo, predictor.inferer.step)
    assert compute_relative_error(predictor(repeated), untiled) < 1e-3


def test_alpha_interpolates_smooth_and_default_weights(flow_bundle):
    smooth, default = (read_tensors(flow_bundle / f"models/{n}.pt") for n in ("smooth", "model"))
    expected = {name: 0.75 * smooth[name] + 0.25 * default[name] for name in smooth}
    assert any(not torch.equal(smooth[name], default[name]) for name in smooth)
    blended = relumen.load("4dflow_wgan", alpha=0.25, device="cpu").network.state_dict()
    torch.testing.assert_close(dict(blended), expected)


@pytest.mark.parametrize("magnitude", [0.0, 1.0])
def test_constant_magnitude_is_ignored(flow_predictor, velocity, magnitude):
    result = flow_predictor(velocity, torch.full(velocity.shape[1:], magnitude))
    torch.testing.assert_close(result, flow_predictor(velocity))


@pytest.mark.parametrize(
    "setting",
    [
        {"components": "u,u,w"},
        {"alpha": 2},
        {"velocity_unit": "rad"},
        {"venc_m_s": [1, 2]},
        {"skip_checks": "all"},
        {"use_magnitude": "perhaps"},
    ],
)
def test_invalid_setting_is_rejected(setting):
    with pytest.raises(
        RelumenError, match=r"^(components|alpha|venc_m_s|skip_checks|use_magnitude): "
    ):
        relumen.load("4dflow_wgan", **setting)(torch.ones(3, 2, 2, 2))
