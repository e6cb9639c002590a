"""Random periodic vessel networks with branches, confluences, stenoses and sacs."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.types import Float64Array
from relumen.flow.simulation.vessel_geometry import normalise_vectors
from relumen.transforms.spheres import rasterise_spheres

MIN_RADIUS_CELLS = 2.5
MAX_RADIUS_FRACTION = 0.23  # of the lattice's size
TRUNK_POINT_COUNT = 260
BRANCH_POINT_COUNT = 160
# The probability, the range of the radius's factor, and that of the width in radii.
STENOSIS = (0.4, (0.4, 0.8), (0.6, 2.0))
DILATION = (0.35, (1.2, 2.0), (1.2, 3.0))
SAC_COUNT_PROBABILITIES = (0.45, 0.35, 0.2)
MAX_ROUGHNESS_CELLS = 0.5


def sample_network(size: int, radius: float, rng: Generator) -> NDArray[np.float32]:
    """Return the distance to the wall on a periodic cube of `size` cells, positive in the lumen.

    One or two trunks of about `radius` cells cross the cube along x.
    """
    is_narrow = radius < 0.09 * size
    trunk_count = 1 + (is_narrow and rng.random() < 0.5)
    vessels = [_sample_trunk(size, radius, rng) for _ in range(trunk_count)]
    for _ in range(rng.integers(5 if is_narrow else 3)):
        vessels.append(_sample_branch(vessels, size, radius, rng))
    for _ in range(rng.choice(len(SAC_COUNT_PROBABILITIES), p=SAC_COUNT_PROBABILITIES)):
        vessels.append(_sample_sac(vessels[rng.integers(len(vessels))], rng))
    spheres = np.concatenate(vessels)
    spheres[:, 3] = spheres[:, 3].clip(MIN_RADIUS_CELLS, MAX_RADIUS_FRACTION * size)
    depth = rasterise_spheres(spheres, size)
    noise = rng.standard_normal(depth.shape, np.float32)
    roughness = ndimage.gaussian_filter(noise, rng.uniform(3, 9), mode="wrap")
    depth += roughness * float(rng.uniform(0, MAX_ROUGHNESS_CELLS) / roughness.std())
    return np.asarray(ndimage.gaussian_filter(depth, 1.0, mode="wrap"))  # rounds the junctions


def _sample_trunk(size: int, radius: float, rng: Generator) -> Float64Array:
    positions = np.linspace(0, 1, TRUNK_POINT_COUNT, endpoint=False)[:, None]
    winding_numbers = [1, *(rng.random(2) < 0.25)]
    points = size * (positions * winding_numbers + rng.random(3))
    tortuosity = 0.2 * size * rng.random() ** 0.7
    for harmonic in range(1, 4 if radius < 0.07 * size else 3):
        amplitudes = rng.normal(0, tortuosity / harmonic**1.5, 3) * [0.8, 1, 1]
        points += amplitudes * np.sin(2 * np.pi * (harmonic * positions + rng.random(3)))
    radii = _sample_radii(positions[:, 0], radius * rng.uniform(0.85, 1), 1.4 * size, rng)
    return np.column_stack([points, radii])


def _sample_branch(
    vessels: list[Float64Array], size: int, radius: float, rng: Generator
) -> Float64Array:
    """Connect two points of `vessels` that lie apart along x, so that a pressure drop drives it."""
    start, end = (rng.choice(vessels[index]) for index in rng.integers(len(vessels), size=2))
    displacement = (end[:3] - start[:3] + size / 2) % size - size / 2
    min_length = 0.3 * size
    displacement[0] = (displacement[0] - min_length) % size + min_length
    positions = np.linspace(0, 1, BRANCH_POINT_COUNT)[:, None]
    points = start[:3] + positions * displacement
    for harmonic, amplitude in enumerate((0.18, 0.06, 0.02), start=1):
        amplitudes = rng.normal(0, amplitude * size, 3) * [0.5, 1, 1]
        points += amplitudes * np.sin(np.pi * harmonic * positions)
    branch_radius = min(start[3], radius) * rng.uniform(0.4, 0.9)
    return np.column_stack([points, _sample_radii(positions[:, 0], branch_radius, size, rng)])


def _sample_sac(parent: Float64Array, rng: Generator) -> Float64Array:
    index = rng.integers(1, len(parent) - 1)
    normal = normalise_vectors(
        np.cross(parent[index + 1, :3] - parent[index - 1, :3], rng.normal(size=3))
    )
    radius = parent[index, 3] * rng.uniform(0.9, 2.2)
    offset = rng.uniform(0, 0.85) ** 0.4 * (radius + parent[index, 3] / 2)
    lobes = np.linspace(0, 1, 8)[:, None] * rng.normal(0, 0.3 * radius, 3)
    radii = radius * np.linspace(1, rng.uniform(0.6, 1), len(lobes))
    return np.column_stack([parent[index, :3] + offset * normal + lobes, radii])


def _sample_radii(
    positions: Float64Array, radius: float, length: float, rng: Generator
) -> Float64Array:
    """Return radii at `positions` from 0 to 1, with undulation, a stenosis and a dilation."""
    harmonics = np.array([1, 2, 3, 5])
    waves = np.sin(2 * np.pi * (positions[:, None] * harmonics + rng.random(len(harmonics))))
    radii: Float64Array = radius * np.exp(waves @ rng.normal(0, 0.08 / np.sqrt(harmonics)))
    for probability, factors, widths in (STENOSIS, DILATION):
        if rng.random() < probability:
            distance = ((positions - rng.random() + 0.5) % 1 - 0.5) * length
            profile = np.exp(-((distance / (radius * rng.uniform(*widths))) ** 2))
            radii *= 1 + (rng.uniform(*factors) - 1) * profile
    return radii
