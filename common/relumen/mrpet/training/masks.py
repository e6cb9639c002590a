"""Random Cartesian k-space sampling patterns, of the kinds that scanners use."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.physics.fourier import centre_crop
from relumen.transforms.random import sample_choice

_PLASTIC_NUMBER = 1.324718  # its powers spread points as evenly as a Poisson disc does
_STEPS_WITHOUT_CENTRE = ((2, 1), (3, 1), (4, 1), (2, 2), (3, 2))


def sample_kspace_mask(
    shape: tuple[int, ...], acceleration: float, rng: Generator, has_centre: bool = True
) -> Tensor:
    """Sample points or lines, at random or on a lattice, as a mask (1, *shape).

    Without a fully sampled centre, the pattern is a lattice that coils alone can unfold.
    """
    indices = np.indices(shape) - np.array(shape)[:, None, None] // 2
    coordinates = 2 * indices / np.array(shape)[:, None, None]
    centre = [max(2, round(size * rng.uniform(0.1, 0.26))) for size in shape]
    kind = rng.choice(["random", "even", "lattice", "lines"], p=[0.45, 0.25, 0.12, 0.18])
    if not has_centre:
        steps = sample_choice(
            rng,
            [steps for steps in _STEPS_WITHOUT_CENTRE if steps[0] * steps[1] <= acceleration + 0.5],
        )
        shift = rng.integers(2) * indices[1] // steps[1]
        mask = (indices[1] % steps[1] == 0) & ((indices[0] + shift) % steps[0] == 0)
        return torch.from_numpy(mask)[None]
    if kind == "lines":
        lines = _sample_lines(coordinates[0, :, 0], acceleration, rng)
        mask = np.tile(lines[:, None], shape[1])
        centre = [max(2, centre[0] * 2 // 3), shape[1]]
    elif kind == "lattice":
        mask = _sample_lattice(indices, acceleration, rng)
    else:
        # A low-discrepancy sequence with jitter.
        sequence = np.tensordot(_PLASTIC_NUMBER ** -np.array([1.0, 2]), indices, 1)
        even = (sequence + 0.15 * rng.random(shape)) % 1
        order = rng.exponential(size=shape) if kind == "random" else even
        mask = _sample_points(order, np.hypot(*coordinates), centre, acceleration, rng)
    if rng.random() < 0.12:  # partial Fourier
        mask &= coordinates[rng.integers(2)] * rng.choice([-1, 1]) < rng.uniform(0.4, 0.8)
    sampled = torch.from_numpy(mask)[None]
    centre_crop(sampled, [1, *centre]).fill_(True)
    return sampled


def _sample_lines(coordinates: np.ndarray, max_acceleration: float, rng: Generator) -> np.ndarray:
    acceleration = 2 + (max_acceleration - 2) * rng.random()
    if rng.random() < 0.5:
        return np.asarray(np.arange(len(coordinates)) % round(acceleration) == 0)
    ranks = rng.exponential(size=len(coordinates)) * _sample_inverse_density(coordinates, rng)
    return _select_lowest_ranks(ranks, acceleration)


def _sample_lattice(indices: np.ndarray, acceleration: float, rng: Generator) -> np.ndarray:
    slice_step = rng.choice([step for step in (1, 2, 3) if step * step <= acceleration + 1])
    phase_step = max(1, round(acceleration / slice_step))
    shift = rng.integers(2) * indices[1] // slice_step
    return np.asarray((indices[1] % slice_step == 0) & ((indices[0] + shift) % phase_step == 0))


def _sample_points(
    order: np.ndarray, radius: np.ndarray, centre: list[int], acceleration: float, rng: Generator
) -> np.ndarray:
    ranks = order * _sample_inverse_density(radius, rng)
    centre_crop(torch.from_numpy(ranks)[None], [1, *centre]).fill_(-1)
    if rng.random() < 0.3:  # elliptical scanning omits the corners
        ranks = ranks + 1e6 * (radius > 1)
    return _select_lowest_ranks(ranks, acceleration)


def _sample_inverse_density(radius: np.ndarray, rng: Generator) -> np.ndarray:
    return np.asarray((1 + (radius / rng.uniform(0.15, 0.45)) ** 2) ** rng.uniform(0.3, 1.4))


def _select_lowest_ranks(ranks: np.ndarray, acceleration: float) -> np.ndarray:
    return np.asarray(ranks <= np.quantile(ranks, 1 / acceleration))
