import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from relumen.mrpet.simulation.pet_images import OsemSimulator
from relumen.mrpet.simulation.pet_phantoms import compute_radius
from relumen.mrpet.simulation.pet_simulator import PetSimulator
from relumen.mrpet.training import pet_losses
from relumen.networks.unet import LevelSize, UNetLevel
from relumen.runtime.device import use_mixed_precision
from relumen.transforms.batch_random import BatchRandom
from relumen.transforms.filters import apply_gaussian_blur, blur_samples

CPU = torch.device("cpu")
SEEDS = st.integers(0, 999)


def make_batch(seed, shape=(20, 20, 8)):
    volumes = torch.ones(2, 2, *shape)
    return {"uptake": volumes, "guide": volumes, "pet_seed": torch.tensor([seed, 0])}


@settings(max_examples=10)
@given(SEEDS)
def test_back_projection_is_adjoint_of_projection(seed):
    scanner = OsemSimulator().sample_scanner(12, np.random.default_rng(seed), CPU)
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(144, 2, 5, generator=generator)
    projections = scanner.project(images, 1)
    sinograms = torch.rand(projections.shape, generator=generator)
    expected = (projections * sinograms).sum().item()
    assert (images * scanner.back_project(sinograms, 1)).sum().item() == pytest.approx(
        expected, rel=1e-4
    )


@settings(max_examples=6)
@given(SEEDS)
def test_osem_recovers_frame_activity_and_noise_decreases_with_counts(seed):
    torch.manual_seed(seed)
    activity = torch.ones(2, 2, 24, 24, 6) * torch.tensor([0.75, 0.25]).view(2, 1, 1, 1)
    radius = compute_radius(activity).expand(-1, -1, 6)
    counts_per_voxel = torch.tensor([100.0, 10_000.0]).view(2, 1, 1, 1, 1)
    noisy, noise_free = OsemSimulator().simulate(
        activity * (radius < 0.7),
        counts_per_voxel,
        np.random.default_rng(seed),
        BatchRandom(2, (24, 24, 6), CPU),
    )
    for images in (noisy, noise_free):
        means = images[..., radius < 0.5].mean(-1)
        torch.testing.assert_close(means, torch.tensor([[1, 0.25]] * 2), rtol=0.08, atol=0)
    low_count_std, high_count_std = (noisy - noise_free)[:, 0, radius < 0.5].std(-1)
    assert 7 < low_count_std / high_count_std < 14


@settings(max_examples=15)
@given(SEEDS)
def test_batch_is_finite_and_determined_by_seed(seed):
    state = torch.get_rng_state()
    batch = PetSimulator()(make_batch(seed))
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    repeated = PetSimulator()(make_batch(seed))
    assert all(torch.equal(value, repeated[name]) for name, value in batch.items())
    assert all(value.isfinite().all() for value in batch.values())
    assert not torch.equal(batch["pet_image"], PetSimulator()(make_batch(seed + 1))["pet_image"])


def test_per_sample_blur_matches_gaussian_blur():
    volumes = torch.rand(2, 3, 7, 8, 9, generator=torch.Generator().manual_seed(0))
    result = blur_samples(volumes, torch.tensor([[0.5, 1.0, 2.0], [0.0, 0.0, 0.0]]))
    torch.testing.assert_close(result[0], apply_gaussian_blur(volumes[0], [0.5, 1.0, 2.0]))
    torch.testing.assert_close(result[1], volumes[1])


def test_losses_match_injected_errors():
    target = torch.ones(1, 2, 12, 12, 12)
    lesions = torch.zeros(1, 1, 12, 12, 12)
    lesions[..., 4:8, 4:8, 4:8] = 1
    noise = 0.1 * torch.randn(target.shape, generator=torch.Generator().manual_seed(0))
    batch = {
        "pet_target": target + 3 * lesions,
        "pet_image": target + 3 * lesions + noise,
        "lesions": lesions,
        "lesion_uptake": torch.full((1, 2, 1), 3.0),
        "guide": target,
        "perturbations": lesions,
    }

    def make_outputs(images, perturbed_gain=1.0):
        perturbed = perturbed_gain * images[:, :1]
        return {"pet": images, "pet_unguided": images, "pet_perturbed": perturbed}

    unchanged = make_outputs(batch["pet_image"])
    assert pet_losses.compute_content_loss(unchanged, batch).item() == pytest.approx(0, abs=1e-5)
    # The floor adds 0.115 of this noise's power to both terms of the ratio.
    half_noise = make_outputs(batch["pet_target"] + noise / 2)
    assert pet_losses.compute_content_loss(half_noise, batch).item() == pytest.approx(
        np.log((0.25 + 0.115) / (1 + 0.115)), abs=0.03
    )
    shrunk = make_outputs(target + 2 * lesions)
    assert pet_losses.compute_lesion_loss(shrunk, batch).item() == pytest.approx(0.25, abs=0.01)
    leaking = make_outputs(batch["pet_target"], perturbed_gain=0.9)
    assert pet_losses.compute_mr_leakage_loss(leaking, batch).item() == pytest.approx(
        0.4 / 4.1 - 0.01, abs=0.001
    )


@pytest.mark.parametrize("shape", [(4, 12, 12), (12, 12, 1)])
def test_mixed_precision_gradients_match_float32_on_thin_volumes(shape):
    torch.manual_seed(0)
    level = UNetLevel(96, [LevelSize(96, 1, 0)])
    torch.nn.init.normal_(level.upsample.weight, std=0.05)
    features = torch.randn(2, 96, *shape).contiguous(memory_format=torch.channels_last_3d)
    gradients = []
    for use_amp in (False, True):
        with use_mixed_precision(CPU, use_amp):
            loss = level(features).float().square().sum()
        gradients.append(
            torch.cat(
                [
                    gradient.flatten()
                    for gradient in torch.autograd.grad(loss, list(level.parameters()))
                ]
            )
        )
    assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()
