"""Receive coils: noise whitening, compression and ESPIRiT sensitivity maps.

Arrays are shaped (coils, x, y, z).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MAX_KERNEL_SIZE = 6
_MAX_UNKNOWN_COUNT = 1100
_SIGNAL_THRESHOLD_RANGE = (0.02, 0.1)  # relative to the largest singular value
_NOISE_MARGIN = 1.4
_MIN_RANK_GAP_RATIO = 1e8
_MIN_EIGENVALUE = 0.8  # a voxel with a lower eigenvalue is outside the object
_MIN_WRAP_FRACTION = 0.055  # of the calibration image's RMS
_MAX_MAP_SIZE = 41  # maps are smooth, so they are estimated on a small grid
_MAX_NOISE_SAMPLE_COUNT = 400_000


def apply_coil_matrix(matrix: Tensor, coils: Tensor) -> Tensor:
    """Combine `coils` linearly, into one virtual coil per row of `matrix`."""
    return torch.einsum("vc,c...->v...", matrix.to(coils), coils)


def compute_whitening_matrix(noise: Tensor) -> Tensor:
    """Compute the matrix that whitens `noise` (coils, samples) and preserves its mean power."""
    eigenvalues, eigenvectors = torch.linalg.eigh(_compute_covariance(noise))
    valid_mask = eigenvalues > 1e-6 * eigenvalues.max()  # a dead channel gets zero gain
    gains = torch.where(valid_mask, (eigenvalues.mean() / eigenvalues).sqrt(), 0)
    matrix: Tensor = (eigenvectors * gains) @ eigenvectors.mH
    return matrix


def compute_compression_matrix(calibration: Tensor, coil_count: int) -> Tensor:
    """Compute the projection onto `coil_count` principal components, in descending order."""
    eigenvectors: Tensor = torch.linalg.eigh(_compute_covariance(calibration)).eigenvectors
    return eigenvectors.flip(1)[:, :coil_count].mH


def estimate_noise_std(kspace: Tensor, mask: Tensor) -> float:
    """Estimate a sample's RMS noise from the weakest virtual coil of the outermost samples."""
    return estimate_noise_range(kspace, mask)[0]


def estimate_noise_range(kspace: Tensor, mask: Tensor) -> tuple[float, float]:
    """Return the RMS of the outermost samples in the weakest virtual coil, and over all coils.

    The first is the noise if that is white. The second bounds it if the coils' noise correlates.
    """
    shape = torch.tensor(kspace.shape[1:], device=kspace.device)
    coordinates = mask.expand(kspace.shape[1:]).nonzero()
    coordinates = coordinates[:: len(coordinates) // _MAX_NOISE_SAMPLE_COUNT + 1]
    radii = ((coordinates - shape // 2) / shape).norm(dim=1)
    outer_samples = kspace[:, *coordinates[radii >= radii.quantile(0.75)].T]
    eigenvalues = torch.linalg.eigvalsh(_compute_covariance(outer_samples)).clamp_min(0)
    return math.sqrt(_find_noise_floor(eigenvalues.tolist())), math.sqrt(eigenvalues.mean().item())


def _find_noise_floor(eigenvalues: list[float]) -> float:
    """Return the lowest of ascending `eigenvalues`, except duplicated channels' null space."""
    for index in range(len(eigenvalues) // 2, 0, -1):
        if eigenvalues[index] > _MIN_RANK_GAP_RATIO * eigenvalues[index - 1]:
            return eigenvalues[index]
    return eigenvalues[0]


def simulate_coil_maps(
    shape: Sequence[int], coil_count: int, offsets: Tensor | float = 0.0
) -> Tensor:
    """Simulate unit-norm maps of loop coils around the readout axis, at alternating ends.

    Args:
        shape: The image's shape.
        coil_count: The number of coils.
        offsets: Coil displacements (3, coil_count), in units of half the field of view.
    """
    coordinates = torch.stack(
        torch.meshgrid(*((torch.arange(n) - n // 2) * 2 / n for n in shape), indexing="ij")
    )
    angles = 2 * torch.pi * torch.arange(coil_count) / coil_count
    centres = torch.stack(
        [0.5 * (-1) ** torch.arange(coil_count), 1.6 * angles.cos(), 1.6 * angles.sin()]
    )
    x, y, z = coordinates[:, None] - (centres + offsets).view(3, coil_count, 1, 1, 1)
    maps = torch.polar((x**2 + y**2 + z**2) ** -0.75, torch.atan2(y, z))
    return functional.normalize(maps, dim=0)


def estimate_espirit_maps(calibration: Tensor, shape: Sequence[int], noise: float = 0.0) -> Tensor:
    """Estimate ESPIRiT maps (Uecker et al., 2014): unit norm over coils, zero outside the object.

    Args:
        calibration: The fully sampled centre of k-space.
        shape: The image's shape.
        noise: The RMS noise of a sample.
    """
    return estimate_map_sets(calibration, shape, noise, max_set_count=1)[0]


def estimate_map_sets(
    calibration: Tensor,
    shape: Sequence[int],
    noise: float = 0.0,
    max_noise: float = 0.0,
    max_set_count: int = 2,
) -> list[Tensor]:
    """Estimate ESPIRiT maps, with a second set if the object appears to wrap around.

    The second set is orthogonal to the first, and zero where one set suffices. `max_noise` bounds a
    sample's RMS noise in any virtual coil, so that correlated noise does not count as its signal.
    """
    if len(calibration) == 1:
        return [calibration.new_ones(1, *shape)]
    max_abs_value = calibration.abs().max().item()
    calibration = calibration / max_abs_value
    grid_shape = [min(size, _MAX_MAP_SIZE) for size in shape]
    lags = _compute_projection_lags(calibration, noise / max_abs_value)
    operator = _evaluate_fourier_series(lags, grid_shape, shape).movedim((0, 1), (-2, -1))
    # A set's phase is that of a strong virtual coil, so that it is smooth enough to interpolate.
    references = compute_compression_matrix(calibration, 2).conj().to(operator)
    maps, eigenvalues = _find_leading_eigenvectors(operator, references[0])
    map_sets = [_interpolate_maps(maps, eigenvalues, shape)]
    if max_set_count == 1:
        return map_sets
    deflated = operator - eigenvalues[..., None, None] * maps[..., None] * maps[..., None, :].conj()
    # The Frobenius norm bounds the eigenvalues, so most voxels skip the iteration.
    is_candidate = torch.view_as_real(deflated).square().sum((-3, -2, -1)) > _MIN_EIGENVALUE**2 / 4
    if not is_candidate.any():
        return map_sets
    maps = torch.zeros_like(maps)
    eigenvalues = torch.zeros_like(eigenvalues)
    maps[is_candidate], eigenvalues[is_candidate] = _find_leading_eigenvectors(
        deflated[is_candidate], references[1]
    )
    # A tight field of view has a second eigenvalue near 1 too, but little signal in that set.
    images = _evaluate_fourier_series(calibration[None], grid_shape, shape)[0].movedim(0, -1)
    second_image = torch.linalg.vecdot(maps, images) * (eigenvalues > _MIN_EIGENVALUE)
    # Nothing wraps along the readout, but an object that fills it has two sets at its ends.
    planes = slice(len(images) // 4, len(images) - len(images) // 4)
    noise_power = calibration[0].numel() * (max_noise / max_abs_value) ** 2
    noise_power = noise_power * int((eigenvalues[planes] > _MIN_EIGENVALUE).sum())
    signal_power = second_image[planes].norm() ** 2 - noise_power
    if signal_power > (_MIN_WRAP_FRACTION * images[planes].norm()) ** 2:
        map_sets.append(_interpolate_maps(maps, eigenvalues, shape))
    return map_sets


def _find_leading_eigenvectors(operator: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Return eigenvectors of (..., coils, coils), in phase with `reference`, and eigenvalues."""
    power = operator
    for _ in range(6):  # repeated squaring isolates the leading eigenvector
        power = power @ power
        trace = power.diagonal(dim1=-2, dim2=-1).real.sum(-1)
        power = power * trace.clamp_min(1e-30).reciprocal()[..., None, None]
    vectors = functional.normalize(power @ reference, dim=-1)
    return vectors, torch.linalg.vecdot(vectors, (operator @ vectors[..., None])[..., 0]).real


def _interpolate_maps(maps: Tensor, eigenvalues: Tensor, shape: Sequence[int]) -> Tensor:
    """Interpolate (x, y, z, coils) to (coils, *shape), with zeros where the eigenvalue is low."""
    channels = torch.cat([maps.real, maps.imag, eigenvalues[..., None]], -1)
    channels = channels.movedim(-1, 0).contiguous()
    for count, size in zip(reversed(eigenvalues.shape), reversed(shape), strict=True):
        # Trilinear, as a matrix product for each axis, which is several times faster.
        weights = 1 - (torch.linspace(0, count - 1, size) - torch.arange(count)[:, None]).abs()
        interpolated = weights.relu().T.to(channels) @ channels.flatten(1, 2).mT
        channels = interpolated.unflatten(2, channels.shape[1:3])
    power = sum((channel.square() for channel in channels[:-1]), torch.tensor(1e-12))
    scale = (channels[-1] > _MIN_EIGENVALUE) * power.rsqrt()
    return torch.complex(*channels[:-1].mul_(scale).chunk(2))


def _compute_projection_lags(calibration: Tensor, noise: float) -> Tensor:
    """Compute the convolution that projects k-space patches onto the calibration's signal space."""
    coil_count, *sizes = calibration.shape
    for kernel_size in range(_MAX_KERNEL_SIZE, 1, -1):
        kernel_shape = [min(kernel_size, (size + 1) // 2) for size in sizes]
        if coil_count * math.prod(kernel_shape) <= _MAX_UNKNOWN_COUNT:
            break
    patches = calibration
    for axis, width in enumerate(kernel_shape, start=1):
        patches = patches.unfold(axis, width, 1)
    rows = patches.permute(0, 4, 5, 6, 1, 2, 3).reshape(coil_count * math.prod(kernel_shape), -1)
    eigenvalues, eigenvectors = torch.linalg.eigh(rows @ rows.mH)
    # The largest singular value of noise alone, after Marchenko and Pastur, with a margin.
    noise_singular_value = _NOISE_MARGIN * noise * sum(map(math.sqrt, rows.shape))
    threshold = np.clip(
        noise_singular_value / eigenvalues.max().sqrt().item(), *_SIGNAL_THRESHOLD_RANGE
    )
    signal_basis = eigenvectors[:, eigenvalues > threshold**2 * eigenvalues.max()]
    projection = (signal_basis @ signal_basis.mH).view(coil_count, *kernel_shape, coil_count, -1)
    projection = projection / math.prod(kernel_shape)
    lags = calibration.new_zeros(coil_count, coil_count, *(2 * width - 1 for width in kernel_shape))
    for index, tap in enumerate(torch.cartesian_prod(*map(torch.arange, kernel_shape)).tolist()):
        region = (
            slice(width - 1 - offset, 2 * width - 1 - offset)
            for width, offset in zip(kernel_shape, tap, strict=True)
        )
        lags[:, :, *region] += projection[..., index].movedim(-1, 1)
    return lags


def _evaluate_fourier_series(
    coefficients: Tensor, grid_shape: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Evaluate the Fourier series of the last three axes on a grid that spans `shape`."""
    for point_count, size in zip(grid_shape, shape, strict=True):
        frequencies = torch.arange(coefficients.shape[2]) - coefficients.shape[2] // 2
        positions = (torch.linspace(0, size - 1, point_count) - size // 2) / size
        basis = torch.exp(2j * torch.pi * frequencies[:, None] * positions)
        coefficients = coefficients.movedim(2, -1) @ basis.to(coefficients)
    return coefficients


def _compute_covariance(coils: Tensor) -> Tensor:
    samples = coils.flatten(1).to(torch.complex128)
    return samples @ samples.mH / samples.shape[1]
