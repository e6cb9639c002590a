import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses.cldice import soft_skel

from relumen.data.volume import create_volume
from relumen.losses import vessels
from relumen.mrpet.data.labels import STENOSIS_SITES, Findings
from relumen.mrpet.data.references import Labels
from relumen.mrpet.evaluation.metrics import MraScorer, compute_task_metrics
from relumen.mrpet.inference.task_inputs import ARTERY_SHAPE
from relumen.mrpet.training.masks import sample_kspace_mask
from relumen.mrpet.training.sampling import LearnedSampling
from relumen.mrpet.training.task_samples import TaskSampler, TaskSource
from relumen.networks.cross_attention import CrossAttention


@pytest.fixture
def tube():
    volume = torch.ones(1, 1, 24, 17, 17)
    volume[..., 2:-2, 7:10, 7:10] = 4
    return volume


def insert_gap(tube):
    broken = tube.clone()
    broken[:, :, 9:15] = 1
    return broken


@pytest.mark.parametrize(
    "loss", [vessels.compute_soft_cldice_loss, vessels.compute_vesselness_loss]
)
def test_topology_loss_penalises_gap_but_not_tissue_intensity(tube, loss):
    assert loss(insert_gap(tube), tube) > loss(tube, tube) + 0.05
    assert loss(torch.where(tube > 1, tube, 1.05), tube) < loss(tube, tube) + 0.03


def test_soft_skeleton_matches_monai():
    mask = torch.rand(1, 1, 9, 10, 11, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(vessels._compute_soft_skeleton(mask), soft_skel(mask, 2))


def test_false_recanalisation_and_false_occlusion_are_counted(tube):
    line = [[x, 8, 8] for x in range(3, 21)]
    intact = tube[0, 0]
    broken = insert_gap(tube)[0, 0]
    patent, occluded = (
        MraScorer(create_volume(volume.numpy(), np.eye(4))) for volume in (intact, broken)
    )
    for image, gap in ((intact, 0), (broken, 1)):
        assert patent.compute_hallucination_metrics(
            image, Labels(patent_arteries={"BA": line})
        ) == {"gained_gaps": gap}
        assert occluded.compute_hallucination_metrics(image, Labels(clot=line)) == {
            "bridged": 1 - gap
        }


def test_task_metrics_match_known_values():
    rows = [
        (0.9, "BA", "BA", "BA"),
        (0.4, "BA", "M1_L", "BA"),
        (0.5, None, None, None),
        (0.1, None, None, None),
    ]
    cases = [
        (
            {"occlusion_score": score, "stenosis": predicted_stenosis},
            Findings(clot, stenosis, None, False),
        )
        for score, clot, predicted_stenosis, stenosis in rows
    ]
    expected = {"occlusion_auroc": 0.75, "occlusion_accuracy": 0.75, "stenosis_named": 0.5}
    assert compute_task_metrics(cases) == expected | {"stenosis_ruled_out": 1}


@given(st.integers(0, 999), st.floats(2, 10))
def test_training_mask_is_undersampled_with_full_centre(seed, acceleration):
    mask = sample_kspace_mask((48, 40), acceleration, np.random.default_rng(seed))
    assert mask[0, 23:25, 19:21].all() and 0.04 < mask.float().mean() < 0.65


def test_learned_masks_are_binary_with_fixed_count_and_follow_gradient():
    torch.manual_seed(0)
    sampling = LearnedSampling(acceleration=8, view_share=0.25)
    optimizer = torch.optim.Adam(sampling.parameters(), 0.3)
    for _ in range(30):
        mask = sampling.sample_kspace_mask((40, 48))
        views = sampling.sample_view_mask(64)
        assert set(mask.unique().tolist()) == {0, 1} and (mask.sum(), views.sum()) == (240, 16)
        optimizer.zero_grad()
        (-mask[:, :10].sum() - views[:16].sum()).backward()
        optimizer.step()
    assert mask[:, :10].sum() > 120 and views[:16].sum() > 12 and mask[0, 16:24, 20:28].all()


def test_attention_receptive_field_equals_its_window():
    torch.manual_seed(0)
    query, context = torch.randn(2, 1, 6, 9, 7, 5)
    changed = context.clone()
    changed[0, 0, 5, 2, 0] += 3
    layer = CrossAttention(6, 8, 2, 12, shift=2)
    differs = (layer(query, context) != layer(query, changed))[0].any(0)
    assert differs[2:6, 2:6, :2].all() and differs.sum() == 32


def test_random_affine_transforms_labels_and_mirroring_swaps_laterality():
    arteries = torch.zeros(1, *ARTERY_SHAPE)
    centreline = np.array([[20.0, 40, 25]])
    arteries[0, 19:22, 39:42, 24:27] = 1
    source = TaskSource(
        None,
        arteries,
        {"narrow": centreline, "M1_L": centreline},
        Findings(None, "M1_L", None, False),
        False,
        True,
    )
    stenosis_sites = set()
    for seed in range(6):
        sample = TaskSampler().sample_example([source], None, np.random.default_rng(seed))
        centroid = (sample["arteries"][0] > 0.3).argwhere().float().mean(0)
        assert (2 * (sample["narrow"][0] == 1).argwhere()[0] + 0.5 - centroid).abs().max() < 1.5
        name = STENOSIS_SITES[sample["stenosis"]]
        assert (
            name
            == STENOSIS_SITES[sample["sites"].min()]
            == ("M1_L" if centroid[0] < 48 else "M1_R")
        )
        stenosis_sites.add(name)
    assert len(stenosis_sites) == 2


def test_task_metrics_do_not_gather_across_ranks(monkeypatch):
    monkeypatch.setattr("monai.metrics.metric.evenly_divisible_all_gather", None)
    cases = [
        ({"collateral_grade_if_occluded": grade}, Findings("BA", None, grade, True))
        for grade in (0, 1)
    ]
    assert compute_task_metrics(cases)["collateral_kappa"] == 1
