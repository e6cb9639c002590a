import dataclasses

import numpy as np
import pytest
import torch

from relumen.flair.simulation import FlairBatchSimulator, NoiseSimulator
from relumen.flair.simulation.batch_simulator import measure_high_frequency_detail
from relumen.flair.training.critic_inputs import ThreePlaneSlices
from relumen.flair.training.dataset import RandomPatchDataset
from relumen.flair.training.grid_patches import GridPatchDataset, compute_block_centres
from relumen.flair.training.losses import (
    compute_lesion_loss,
    compute_masked_mse,
    compute_texture_loss,
)
from relumen.transforms.batch_random import BatchRandom, use_seed
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.random_patches import PatchGeometrySampler

CPU = torch.device("cpu")


def simulate_uniform_scans(simulator, intensity, sample_count=96):
    random = BatchRandom(sample_count, (24, 24, 24), CPU)
    source = torch.full((sample_count, 1, *random.shape), intensity)
    with use_seed(0, CPU):
        return simulator.simulate(source, source, simulator.sample_noise_level(random), random)


def simulate_batch(dataset, sample_count, **settings):
    patches = torch.utils.data.default_collate([dataset[index] for index in range(sample_count)])
    return FlairBatchSimulator(**settings)(patches)


def test_simulated_noise_matches_its_labels_and_covers_its_ranges():
    batch = simulate_uniform_scans(NoiseSimulator(multi_coil_probability=0), 20.0)
    noise = (batch["image"] - batch["target"]) / batch["noise_std"]
    np.testing.assert_allclose(noise.std((1, 2, 3, 4)), 1, atol=0.08)
    correlations = (noise[:, :, 1:] * noise[:, :, :-1]).mean((1, 2, 3, 4))
    np.testing.assert_allclose(correlations, batch["correlation"][:, 0], atol=0.1)
    assert correlations.max() > 0.6 and abs(correlations.median()) < 0.05
    maps = batch["noise_std"].flatten(1)
    assert maps.mean(1).min() < 0.02 and maps.mean(1).max() > 0.22
    assert (maps.amax(1) / maps.amin(1)).max() > 1.5


def test_noise_in_air_is_rayleigh_unless_coils_raise_its_floor():
    simulator = NoiseSimulator(signed_probability=0, multi_coil_probability=0)
    batch = simulate_uniform_scans(simulator, 1e-9, 8)
    mean = (batch["image"] / batch["noise_std"]).mean()
    assert mean == pytest.approx(np.sqrt(np.pi / 2), rel=0.02)
    batch = simulate_uniform_scans(dataclasses.replace(simulator, multi_coil_probability=1), 1e-9)
    assert (batch["image"] / batch["noise_std"]).mean() > 1.5 * mean


def test_batch_depends_only_on_its_indices(flair_phantom):
    first, second = (RandomPatchDataset([flair_phantom], 8, 16) for _ in range(2))
    forward = [first[index] for index in range(40)]
    backward = [second[index] for index in reversed(range(40))]
    torch.testing.assert_close(backward[::-1], forward, rtol=0, atol=0)
    assert not torch.equal(forward[0]["scan"], forward[8]["scan"])
    torch.testing.assert_close(simulate_batch(first, 4), simulate_batch(second, 4), rtol=0, atol=0)


def test_measured_pair_is_not_augmented_or_misaligned(flair_phantom):
    pair = dataclasses.replace(flair_phantom, fast=1.01 * flair_phantom.reference)
    batch = simulate_batch(RandomPatchDataset([pair], 8, 16), 12)
    assert batch["image"].mean() > 0.3
    torch.testing.assert_close(batch["image"], 1.01 * batch["target"], rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize(("noise_level", "retained_fraction"), [(0.02, 0.0), (0.2, 1.0)])
def test_target_retains_intrinsic_noise_only_if_added_noise_dominates(
    flair_phantom, noise_level, retained_fraction
):
    noise = 0.05 * torch.randn(
        flair_phantom.reference.shape, generator=torch.Generator().manual_seed(0)
    )
    scan = dataclasses.replace(
        flair_phantom, reference=1 + noise, lesions=flair_phantom.lesions & False
    )
    geometry = PatchGeometrySampler(resampled_probability=0)
    dataset = RandomPatchDataset([scan], 8, 16, geometry=geometry, preclean=torch.ones_like)
    batch = simulate_batch(
        dataset,
        4,
        noise=NoiseSimulator(levels=(noise_level, noise_level), correlated_probability=0),
        remapped_probability=0,
        lesion_probability=0,
        max_log_bias_field=0,
        precleaned_probability=0,
        thin_probability=0,
    )
    assert batch["target"].std() == pytest.approx(0.05 * retained_fraction, abs=0.003)


@pytest.mark.parametrize("noise_level", [0.02, 0.15])
def test_loss_mask_excludes_artefact_but_not_noise(flair_phantom, noise_level):
    fast = flair_phantom.reference + noise_level * torch.randn(flair_phantom.reference.shape)
    fast[20:32, 24:36, 20:32] += 0.6
    mask = dataclasses.replace(flair_phantom, fast=fast).loss_mask
    assert not mask[22:30, 26:34, 22:30].any()
    assert mask[38:].sum() > 0.97 * flair_phantom.brain[38:].sum()


def test_adult_brain_is_covered_by_18_blocks():
    brain = torch.zeros(182, 218, 182, dtype=torch.bool)
    brain[20:160, 20:195, 30:155] = True
    centres = compute_block_centres(brain, 64)
    for x, y, z in centres:
        brain[x - 32 : x + 32, y - 32 : y + 32, z - 32 : z + 32] = False
    assert len(centres) == 18  # the paper reports 18 to 27
    assert not brain.any()


def test_blocks_are_standardised_by_the_fast_scan_and_mirrored_left_to_right(
    flair_phantom, noisy_flair_phantom
):
    blocks = GridPatchDataset(
        [dataclasses.replace(flair_phantom, fast=noisy_flair_phantom)], 64, NoiseSimulator()
    )
    assert len(blocks) == 2
    first = blocks[0]
    second = blocks[1]
    assert torch.equal(first["image"], second["image"].flip(1))
    std, mean = torch.std_mean(noisy_flair_phantom[flair_phantom.brain])
    for key, volume in (("image", noisy_flair_phantom), ("target", flair_phantom.reference)):
        expected = ((volume[flair_phantom.brain] - mean) / std).sort().values
        torch.testing.assert_close(first[key][first["brain"] > 0].sort().values, expected)


def test_critic_input_has_brain_slices_of_all_three_planes():
    target = torch.rand(1, 1, 32, 32, 32)
    brain = torch.zeros(1, 1, 32, 32, 32)
    brain[..., :25, :20, :] = 1
    real, fake = ThreePlaneSlices()({"pred": 2 * target}, {"target": target, "brain": brain})
    assert real.shape == (25 + 20 + 32, 1, 32, 32)
    assert torch.equal(fake, 2 * real)
    assert torch.equal(real[25 + 7, 0], (target * brain)[0, 0, :, 7])


def test_mse_respects_mask_and_texture_loss_penalises_only_blur(flair_phantom):
    noise = NoiseSimulator(levels=(0.02, 0.02))
    batch = simulate_batch(
        RandomPatchDataset([flair_phantom], 8, 24), 4, noise=noise, lesion_probability=1
    )
    target = batch["target"]
    masked_error = 0.1 + 9 * (batch["loss_mask"] == 0)
    assert compute_masked_mse({"pred": target + masked_error}, batch) == pytest.approx(0.01, 1e-3)
    assert compute_texture_loss({"pred": target + 0.1}, batch) < 1e-6
    assert compute_texture_loss({"pred": apply_gaussian_blur(target, 1.5)}, batch) > 0.05


@pytest.mark.parametrize(("contrast", "expected"), [(0.5, np.log(2)), (0.1, 0)])
def test_lesion_loss_is_the_bias_in_z_scores_of_visible_lesions(contrast, expected):
    lesions = torch.zeros(1, 1, 8, 8, 8)
    lesions[..., 2:4, 2:4, 2] = contrast  # z-scores of 10 and 2
    batch = {"lesions": lesions, "target": 1 + lesions, "noise_std": torch.tensor(0.1)}
    loss = compute_lesion_loss({"pred": 1 + 0.8 * lesions}, batch)
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_detail_is_median_second_difference_along_each_axis():
    waves = 1 + 0.05 * (-1) ** torch.arange(12.0)[:, None].expand(10, 12, 14)
    np.testing.assert_allclose(
        measure_high_frequency_detail(waves[None, None])[0] - 0.005, [0, 0.2, 0], atol=1e-6
    )
