"""Classical MR reconstructions. Each returns complex (coils, x, y, z) or (1, x, y, z) images."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from relumen.mrpet.reconstruction.kspace_preprocessing import PreprocessedKSpace
from relumen.physics.fourier import ifft_centred
from relumen.physics.hankel import shrink_hankel
from relumen.physics.mr.grappa import fill_by_grappa
from relumen.physics.optimisation.conjugate_gradient import solve_conjugate_gradient
from relumen.physics.optimisation.wavelets import shrink_wavelets
from relumen.physics.sense import SenseOperator, apply_multi_set_normal
from relumen.transforms.filters import apply_gaussian_blur

_FISTA_ITERATIONS = 40
_SHIFT_PERIOD = 8
LEAST_SQUARES_ITERATIONS = 12
SENSE_ITERATIONS = 25
G_FACTOR_ITERATIONS = 8
MIN_TIKHONOV_WEIGHT = 1e-5
SENSE_UNIT_GAIN_G = 1.7  # the g-factor at which the weights are those of a Wiener filter
SENSE_GAIN_RANGE = (0.25, 5.0)


def reconstruct_zero_filling(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Return the coil images of the zero-filled k-space. `strength` has no effect."""
    return ifft_centred(problem.kspace)


def reconstruct_grappa(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Return the coil images of the k-space that GRAPPA completes."""
    noise = math.sqrt(strength) * problem.noise
    return ifft_centred(
        fill_by_grappa(problem.kspace, problem.operator.mask, problem.calibration, noise)
    )


def reconstruct_sense(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Solve least squares with a Tikhonov weight of noise power / local signal power per voxel.

    One weight for all voxels would leave ghosts of bright structures. The weights also scale with
    the g-factor, so that a well-conditioned problem is left almost unregularised.
    """
    normal = problem.operator.apply_normal
    noise_power = problem.noise**2
    initial = solve_least_squares(problem, strength)
    gain = _estimate_g_squared(problem.operator) ** 2 / SENSE_UNIT_GAIN_G**4
    gain = strength * np.clip(gain, *SENSE_GAIN_RANGE).item()
    signal_power = apply_gaussian_blur(initial.abs().square(), 1.0) + noise_power
    weights = strength * MIN_TIKHONOV_WEIGHT + gain * noise_power / signal_power.clamp_min(1e-20)
    residual = problem.aliased - normal(initial) - weights * initial
    update = solve_conjugate_gradient(lambda x: normal(x) + weights * x, residual, SENSE_ITERATIONS)
    # The factor restores the intensity of what is fully sampled.
    image: Tensor = (1 + weights) * (initial + update)
    return image[None]


def solve_least_squares(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Return the (x, y, z) image of a short, lightly regularised SENSE solve."""
    weight = strength * (MIN_TIKHONOV_WEIGHT + problem.noise**2)
    normal = problem.operator.apply_normal
    return solve_conjugate_gradient(
        lambda x: normal(x) + weight * x, problem.aliased, LEAST_SQUARES_ITERATIONS
    )


def _estimate_g_squared(operator: SenseOperator) -> float:
    """Estimate the mean squared g-factor from below, by Hutchinson's trace estimator."""
    support = operator.maps[0] != 0
    generator = torch.Generator().manual_seed(0)
    probe = torch.randn(support.shape, dtype=torch.complex64, generator=generator)
    probe = probe.to(support.device) * support
    solution = solve_conjugate_gradient(
        lambda x: operator.apply_normal(x) + MIN_TIKHONOV_WEIGHT * x, probe, G_FACTOR_ITERATIONS
    )
    amplification = (probe.conj() * solution).real.sum() / probe.abs().square().sum().clamp_min(1)
    return (amplification * operator.mask.float().mean()).item()


def reconstruct_wavelet_cs(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Minimise the squared residual plus the noise-weighted L1 norm of wavelet coefficients."""
    weight = strength * _compute_sparsity_weight(problem)
    return _solve_compressed_sensing(
        problem, lambda image, shift: shrink_wavelets(image, weight, shift)
    )


def reconstruct_hankel_cs(problem: PreprocessedKSpace, strength: float = 1.0) -> Tensor:
    """Minimise the squared residual plus noise-weighted nuclear norms of patch Hankel matrices."""
    weight = strength * _compute_sparsity_weight(problem)
    return _solve_compressed_sensing(
        problem, lambda image, shift: shrink_hankel(image[None], weight, shift)[0]
    )


def solve_two_sets(problem: PreprocessedKSpace, second_maps: Tensor) -> Tensor:
    """Return the (2, x, y, z) images of both sets of coil maps, by wavelet CS (soft SENSE)."""
    mask = problem.operator.mask
    map_sets = torch.stack([problem.operator.maps, second_maps])
    aliased = torch.stack(
        [problem.aliased, SenseOperator(second_maps, mask).adjoint(problem.kspace)]
    )
    weight = _compute_sparsity_weight(problem)

    def shrink(images: Tensor, shift: list[int]) -> Tensor:
        return torch.stack([shrink_wavelets(image, weight, shift) for image in images])

    images = _run_fista(aliased, partial(apply_multi_set_normal, map_sets, mask), shrink)
    return images * (map_sets[:, 0] != 0)


def _compute_sparsity_weight(problem: PreprocessedKSpace) -> float:
    return 0.0002 + 0.14 * problem.noise


def _solve_compressed_sensing(
    problem: PreprocessedKSpace, shrink: Callable[[Tensor, list[int]], Tensor]
) -> Tensor:
    image = _run_fista(problem.aliased, problem.operator.apply_normal, shrink)
    return image * (problem.operator.maps[:1] != 0)


def _run_fista(
    aliased: Tensor,
    normal: Callable[[Tensor], Tensor],
    shrink: Callable[[Tensor, list[int]], Tensor],
) -> Tensor:
    """Run FISTA with cycle spinning: `shrink` gets a random shift in each iteration."""
    image = extrapolated = aliased
    momentum = 1.0
    shifts = np.random.default_rng(0).integers(_SHIFT_PERIOD, size=(_FISTA_ITERATIONS, 3))
    for shift in shifts.tolist():
        gradient_step = extrapolated - normal(extrapolated) + aliased
        previous_image = image
        image = shrink(gradient_step, shift)
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        extrapolated = previous_image.lerp(image, 1 + (momentum - 1) / next_momentum)
        momentum = next_momentum
    return image


MR_METHODS: dict[str, Callable[[PreprocessedKSpace, float], Tensor]] = {
    "zero_filling": reconstruct_zero_filling,
    "sense": reconstruct_sense,
    "grappa": reconstruct_grappa,
    "wavelet_cs": reconstruct_wavelet_cs,
    "hankel_cs": reconstruct_hankel_cs,
}
