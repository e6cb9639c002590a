import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.networks.utils import pixelshuffle
from torch.utils.data import default_collate

from relumen.flow.data.references import load_reference
from relumen.flow.evaluation.metrics import compute_dice
from relumen.flow.inference.orientation import CanonicalOrientation
from relumen.flow.simulation import (
    FlowBatchSimulator,
    PaperAcquisitionSimulator,
    RandomAcquisitionSimulator,
)
from relumen.flow.simulation.lumen_prior import _warp
from relumen.flow.training import FlowPatchDataset
from relumen.transforms.batch_random import BatchRandom, use_seed
from relumen.transforms.symmetry import Symmetry

SHIFTS = np.vstack([np.eye(3), -np.eye(3)]).astype(int).tolist()
UNFILTERED = {"filter_probability": 0, "offset_probability": 0, "masked_probability": 0}


def load_batch(dataset, size=12):
    return default_collate([dataset[index] for index in range(size)])


@pytest.mark.parametrize(
    ("acquisition", "stored_scan_probability"),
    [(None, 0), (None, 1), (PaperAcquisitionSimulator(((12, 12),)), 0)],
)
def test_rotated_patches_have_lumen_and_align_with_their_scans(
    artery_pair, acquisition, stored_scan_probability
):
    dataset = FlowPatchDataset(
        [load_reference(artery_pair)], 8, 12, acquisition, 0, 0.05, stored_scan_probability
    )
    low_noise_acquisition = RandomAcquisitionSimulator(blood_snr=(200, 200), **UNFILTERED)
    simulator = FlowBatchSimulator(
        low_noise_acquisition,
        prior_probability=0,
        segmented_probability=(0, 0),
        plug_probability=(0, 0),
        empty_probability=0,
    )
    batch = simulator(load_batch(dataset))
    assert (batch["wall"] | batch["core"]).float().mean((1, 2, 3, 4)).min() >= 0.05

    def compute_errors(shift):
        target, core = (
            batch[key].roll(shift, (2, 3, 4))[..., ::2, ::2, ::2] for key in ("target", "core")
        )
        difference = (batch["velocity"] - target) * core
        return difference.flatten(1).norm(dim=1) / (target * core).flatten(1).norm(dim=1)

    aligned = compute_errors([0, 0, 0])
    shifted = torch.stack([compute_errors(shift) for shift in SHIFTS])
    assert (aligned < shifted.mean(0).clamp_max(0.3)).all()
    assert (aligned < 1.1 * shifted.amin(0)).all()


def test_batch_is_finite_and_independent_of_global_rng(artery_pair):
    dataset = FlowPatchDataset([load_reference(artery_pair)], 8, 8, None, 0, 0.01, 0.2, 0.5)
    simulator = FlowBatchSimulator(segmented_probability=(0.5, 0.5), empty_probability=0.2)
    state = torch.get_rng_state()
    batch = simulator(load_batch(dataset, 40))
    assert torch.get_rng_state().equal(state)
    assert all(value.isfinite().all() for value in batch.values())
    torch.rand(1)
    torch.testing.assert_close(simulator(load_batch(dataset, 40)), batch, rtol=0, atol=0)


def test_priors_approximate_the_lumen_or_are_zero(artery_pair):
    dataset = FlowPatchDataset([load_reference(artery_pair)], 8, 12)
    batch = FlowBatchSimulator(prior_probability=0.7)(load_batch(dataset, 24))
    priors = pixelshuffle(batch["prior"], 3, 2)[:, 0]
    lumens = batch["lumen_fraction"][:, 0] >= 0.5
    scores = [
        compute_dice(prior > 0, lumen)
        for prior, lumen in zip(priors, lumens, strict=True)
        if prior.any()
    ]
    assert 10 < len(scores) < 24
    assert 0.85 < np.median(scores) < 0.99


def test_velocity_noise_matches_phase_contrast_theory():
    """The standard deviation is √2 VENC / (π SNR) with a reference image."""
    lumen = torch.ones(16, 1, 24, 24, 24)
    simulator = RandomAcquisitionSimulator(
        blood_snr=(40, 40),
        clean_probability=0,
        dual_venc_probability=0,
        reference_probability=1,
        **UNFILTERED,
    )
    random = BatchRandom(len(lumen), lumen.shape[2:], lumen.device)
    with use_seed(0, lumen.device):
        velocity = torch.zeros(16, 3, 24, 24, 24)
        scan = simulator(velocity, lumen, torch.tensor(True), torch.tensor(False), random).scan
    expected = 2**0.5 / (np.pi * 40)
    assert (scan[:, :3] * scan[:, 3:]).std() == pytest.approx(expected, rel=0.03)


@given(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3))
def test_reoriented_prior_stays_aligned_with_reoriented_input(order, flipped):
    orientation = CanonicalOrientation(Symmetry(tuple(order), flipped), 1.0)
    prior = torch.arange(4.0 * 6 * 8).view(4, 6, 8)
    reoriented = orientation.transform_hr_volume(prior)
    assert reoriented[::2, ::2, ::2].equal(
        orientation.symmetry.transform_volume(prior[::2, ::2, ::2])
    )
    restored = orientation.restore_result(reoriented.expand(4, -1, -1, -1))[3]
    assert restored[:-1, :-1, :-1].equal(prior[:-1, :-1, :-1])


def test_prior_displacement_is_isotropic_in_a_non_cubic_patch():
    shape = (12, 24, 48)
    random = BatchRandom(64, shape, torch.device("cpu"))
    coordinates = torch.from_numpy(np.indices(shape)).float().expand(64, -1, -1, -1, -1)
    with use_seed(0, random.device):
        warped = _warp(coordinates, torch.full((64, 1, 1, 1, 1), 0.5), random)
    stds = (warped - coordinates)[..., 2:-2, 2:-2, 2:-2].std((0, 2, 3, 4))
    assert stds.tolist() == pytest.approx([0.5] * 3, rel=0.2)
