from dataclasses import replace

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st

from relumen.physics.coils import apply_coil_matrix, compute_whitening_matrix
from relumen.physics.emission import EmissionModel, thin
from relumen.physics.fourier import double_by_padding, fft_centred
from relumen.physics.hankel import shrink_hankel
from relumen.physics.optimisation.wavelets import shrink_wavelets
from relumen.physics.pet_projector import PetProjector, RayTracingProjector
from relumen.physics.sampling import find_calibration_shape, sample_variable_density_mask
from relumen.physics.sense import SenseOperator


def create_random_sense_operator(shape, mask_shape):
    maps = torch.randn(3, *shape, dtype=torch.complex64)
    return SenseOperator(maps / maps.norm(dim=0), torch.rand(mask_shape) < 0.5)


@pytest.mark.parametrize("size", [8, 9])
@pytest.mark.parametrize(
    "kind", ["volume", "slice", "partial echo", "pet", "arc-corrected pet", "ray-traced pet"]
)
def test_adjoint_and_gradient_are_exact(scanner, kind, size):
    torch.manual_seed(0)
    if "pet" in kind:
        scanner = replace(
            scanner, bin_count=3 * size, view_count=size, bin_mm=3.5 if "arc" in kind else None
        )
        operator = (RayTracingProjector if "ray" in kind else PetProjector)(scanner)
        image = torch.rand(scanner.image_shape)
    else:
        shape = (size, size + 2, 1 if kind == "slice" else size - 2)
        operator = create_random_sense_operator(
            shape, shape if kind == "partial echo" else (1, *shape[1:])
        )
        image = torch.randn(shape, dtype=torch.complex64)
        torch.testing.assert_close(
            operator.apply_normal(image), operator.adjoint(operator.forward(image))
        )
    data = operator.forward(image.requires_grad_())
    probe = torch.rand_like(data) + data.detach()
    forward_product = (data * probe.conj()).sum()
    adjoint_product = (image * operator.adjoint(probe).conj()).sum()
    assert abs(forward_product - adjoint_product) < 1e-5 * abs(forward_product)
    torch.testing.assert_close(
        torch.autograd.grad(forward_product.real, image)[0], operator.adjoint(probe)
    )


@given(st.tuples(*[st.integers(1, 7)] * 3))
def test_fft_origin_is_centred_and_upsampling_preserves_voxels(shape):
    point = torch.zeros(shape)
    image = torch.randn(shape, dtype=torch.complex64)
    point[*(size // 2 for size in shape)] = np.prod(shape) ** 0.5
    torch.testing.assert_close(fft_centred(point), torch.ones_like(image))
    torch.testing.assert_close(fft_centred(torch.ones(shape)).abs(), point)
    torch.testing.assert_close(double_by_padding(image)[::2, ::2, ::2], image)


def test_single_coil_data_consistency_matches_equation_8():
    mask = torch.rand(1, 6, 7) < 0.5
    image, kspace = torch.randn(2, 5, 6, 7, dtype=torch.complex64)
    result = SenseOperator(torch.ones(1, 5, 6, 7), mask).consistent(image, kspace[None])
    torch.testing.assert_close(fft_centred(result), mask * kspace + ~mask * fft_centred(image))


@given(st.integers(4, 10), st.integers(100, 130))
def test_mask_has_expected_acceleration_calibration_and_density(acceleration, size):
    mask = sample_variable_density_mask((size, 110), acceleration, np.random.default_rng(size))
    assert 1 / mask.float().mean() == pytest.approx(acceleration, rel=1e-3)
    assert find_calibration_shape(mask, (50, size, 110)) == [24] * 3
    assert mask[0, :, 30:40].sum() > 1.3 * mask[0, :, :10].sum()


def test_whitening_decorrelates_noise_and_preserves_power():
    noise = torch.randn(4, 4, dtype=torch.complex128) @ torch.randn(4, 500, dtype=torch.complex128)
    white = apply_coil_matrix(compute_whitening_matrix(noise), noise)
    torch.testing.assert_close(white @ white.mH, torch.eye(4).to(white) * noise.norm() ** 2 / 4)


@pytest.mark.filterwarnings("ignore:Level value")
def test_wavelet_shrinkage_matches_pywavelets():
    image = torch.randn(16, 24, 32, dtype=torch.complex128)
    approximation, *details = pywt.wavedecn(image.numpy(), "db2", "periodization", 3)
    shrunk = [{key: pywt.threshold(band, 0.7) for key, band in d.items()} for d in details]
    expected = pywt.waverecn([approximation, *shrunk], "db2", "periodization")
    np.testing.assert_allclose(shrink_wavelets(image, 0.7, [0, 0, 0]), expected, atol=1e-9)
    torch.testing.assert_close(shrink_wavelets(image[:1, :19], 0, [1, 6, 3]), image[:1, :19])


def test_the_joint_hankel_step_is_singular_value_thresholding():
    images = torch.randn(2, 8, 8, 8, dtype=torch.complex128)
    taps = list(np.ndindex(2, 2, 2))
    matrix = torch.cat([images.roll(tap, (1, 2, 3)) for tap in taps]).flatten(1)
    left, values, right = np.linalg.svd(matrix.numpy(), full_matrices=False)
    rows = ((left * (values - 0.9 * 512**0.5).clip(0)) @ right).reshape(8, 2, 8, 8, 8)
    expected = np.mean(
        [np.roll(r, np.negative(t), (1, 2, 3)) for r, t in zip(rows, taps, strict=True)], 0
    )
    np.testing.assert_allclose(shrink_hankel(images, 0.9), expected, atol=1e-9)
    odd = torch.randn(1, 11, 9, 1, dtype=torch.float64)
    torch.testing.assert_close(shrink_hankel(odd, 0, [3, 5, 1]), odd)


@pytest.mark.parametrize("projector_class", [PetProjector, RayTracingProjector])
def test_an_off_centre_ball_projects_to_its_chords(scanner, ball, projector_class):
    image = torch.from_numpy((0.5 + (ball.radius_mm - ball.distances_mm) / 3).clip(0, 1)).float()
    projection = projector_class(scanner).forward(image).numpy()
    assert projection.sum() == pytest.approx(ball.chords.sum(), rel=0.02)
    assert np.linalg.norm(projection - ball.chords) < 0.1 * np.linalg.norm(ball.chords)


def test_emission_model_uses_the_length_of_each_line_inside_a_voxel(scanner):
    scanner = replace(scanner, bin_mm=1.3, segments=scanner.segments[1:2])
    image = torch.zeros(scanner.image_shape)
    centre = scanner.image_shape[0] // 2
    image[centre + 3, centre - 2] = 1
    # Count the points inside that voxel, every 0.01 mm along each line.
    angles, offsets, depths = np.ix_(
        scanner.angles_rad, scanner.offsets_mm, np.arange(-14, 14, 0.01)
    )
    x = offsets * np.cos(angles) + depths * np.sin(angles)
    y = offsets * np.sin(angles) - depths * np.cos(angles)
    expected_mm = 0.01 * ((np.abs(x - 9) < 1.5) & (np.abs(y + 6) < 1.5)).sum(-1)
    model = EmissionModel(scanner, torch.ones(scanner.shape))
    actual_mm = (
        scanner.voxel_mm * model.compute_expected_counts(image, torch.zeros(scanner.shape))[7]
    )
    np.testing.assert_allclose(actual_mm, expected_mm, atol=0.02)


@pytest.mark.parametrize("bin_mm", [None, 6.0])
def test_every_view_covers_every_voxel_with_wide_bins(scanner, bin_mm):
    scanner = replace(scanner, voxel_mm=1.5, bin_mm=bin_mm, bin_count=16)
    centre = scanner.image_shape[0] // 2
    for view in (0, 5, 16):
        projector = RayTracingProjector(scanner, [view])
        sensitivity = projector.adjoint(torch.ones(scanner.shape[0], 1, scanner.bin_count))
        central = sensitivity[centre - 8 : centre + 8, centre - 8 : centre + 8, 7]
        assert central.min() > 0


def test_data_consistency_steps_minimise_their_objectives(scanner, ball):
    counts = torch.from_numpy(ball.chords).float()
    projector = RayTracingProjector(scanner)
    model = EmissionModel(scanner, torch.full_like(counts, 0.5))
    additive = torch.ones_like(counts)
    prior = torch.full(scanner.image_shape, 0.3)
    weight = 3000.0

    def compute_gradient_norm(data_loss, image):
        image = image.clone().requires_grad_()
        mean = 0.5 * (projector.forward(image) + additive)
        return torch.autograd.grad(
            data_loss(mean) + weight / 2 * (image - prior).square().sum(), image
        )[0].norm()

    for solver, data_loss in (
        (model.apply_poisson_consistency, lambda mean: (mean - counts * mean.log()).sum()),
        (model.apply_least_squares_consistency, lambda mean: (mean - counts).square().sum() / 2),
    ):
        result = solver(prior, counts, weight, additive)
        initial_norm = compute_gradient_norm(data_loss, prior)
        assert compute_gradient_norm(data_loss, result) < 0.01 * initial_norm


def test_thinned_counts_are_poisson():
    generator = torch.Generator().manual_seed(0)
    thinned = thin(torch.poisson(torch.full((50_000,), 32.0), generator), 0.0625, generator)
    assert [thinned.mean(), thinned.var()] == pytest.approx([2, 2], rel=0.03)
