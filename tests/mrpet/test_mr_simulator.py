import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.unrolled_mr import MultiScaleContext, UnrolledMr
from relumen.mrpet.simulation.mr_simulator import MrSimulator
from relumen.mrpet.training.masks import sample_kspace_mask
from relumen.mrpet.training.mr_patches import MrPatchSampler, MrSource
from relumen.physics.sense import SenseOperator
from relumen.transforms.vessel_trees import VesselTreeSampler


def sample_patches(phantom, seed, **settings):
    vessels = VesselTreeSampler(volume_count=1, volume_size=24)
    sampler = MrPatchSampler(shape=(8, 24, 24), vessels=vessels, **settings)
    sources = [
        MrSource.from_image(phantom.reference, (1, 1, 1), is_high_resolution)
        for is_high_resolution in (False, True)
    ]
    samples = [
        sampler.sample_example(
            sources, np.random.default_rng(seed), np.random.default_rng([seed, index])
        )
        for index in range(2)
    ]
    return torch.utils.data.default_collate(samples)


@given(st.integers(0, 10**6))
def test_batch_is_finite_and_determined_by_seed(flair_phantom, seed):
    patches = sample_patches(flair_phantom, seed, blur_probability=0.3, image_probability=0.2)
    batch = MrSimulator()(patches)
    assert all(values.isfinite().all() for values in batch.values())
    torch.testing.assert_close(MrSimulator()(patches), batch, rtol=0, atol=0)


def test_fully_sampled_kspace_matches_target_at_specified_snr(flair_phantom):
    simulator = MrSimulator(tissue_snr=(20, 20), map_error=(1e-6, 1e-6), correlated_probability=0)
    settings = {"coil_counts": [6], "image_probability": 0, "shape_factors": [(2, 2, 2)]}
    batch = simulator(sample_patches(flair_phantom, 0, **settings))
    operator = SenseOperator(batch["maps"][0], torch.tensor(True))
    errors = operator.adjoint(batch["kspace"][0]) - batch["mr_target"][0]
    expected_rms = np.sqrt(2) / 20
    assert errors[batch["maps"][0, 0] != 0].std() == pytest.approx(expected_rms, rel=0.03)
    assert batch["mr_noise"][0] == pytest.approx(expected_rms, rel=0.15)


@given(st.floats(2, 11), st.integers(0, 1000))
def test_mask_without_centre_is_lattice_within_acceleration_limit(acceleration, seed):
    mask = sample_kspace_mask((48, 36), acceleration, np.random.default_rng(seed), has_centre=False)
    assert 2 <= 1 / mask.float().mean() <= acceleration + 0.51
    assert mask[0, 24, 18] and not mask[0, 25, 18]


def test_missing_multi_scale_weights_load_with_zero_output(flair_phantom):
    batch = MrSimulator()(sample_patches(flair_phantom, 0))
    operators = list(map(SenseOperator, batch["maps"], batch["mask"]))
    aliased = torch.stack(list(map(SenseOperator.adjoint, operators, batch["kspace"])))
    data = MrData.from_aliased(operators, aliased, batch["mr_noise"])
    single_scale = UnrolledMr(stages=2)
    multi_scale = UnrolledMr(stages=2)
    single_scale.context = None
    for parameter in (
        single_scale.stages[1].head.weight,
        multi_scale.context.levels.upsample.weight,
    ):
        torch.nn.init.normal_(parameter, std=0.1)
    multi_scale.load_state_dict(single_scale.state_dict())
    result = multi_scale(data)
    torch.testing.assert_close(result, single_scale(data))
    result.abs().square().mean().backward()
    assert multi_scale.context.levels.upsample.weight.grad.any()


def test_multi_scale_receptive_field_is_wide_and_limited_to_one_plane():
    context = MultiScaleContext(4, 1)
    for level in (context.levels, context.levels.inner):
        torch.nn.init.normal_(level.upsample.weight)
    state = torch.zeros(1, 4, 3, 33, 31)
    state[0, :, 1, 16, 16] = 1
    result = context(state, 0)
    assert result[0, :, 1, 6].any() and not result[0, :, ::2].any()
