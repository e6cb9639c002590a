"""Write solved test flows whose lumens come from a generator that training never uses.

Training lumens are unions of spheres along centrelines. These are implicit surfaces: twisted tubes
with lobed cross-sections, and warped gyroid networks.

    .venv/bin/python benchmarks/quality/implicit_flows.py OUT
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from relumen.data.types import Float64Array
from relumen.flow.simulation.cohort import write_references
from relumen.flow.simulation.flows import solve_periodic_flow
from relumen.transforms.spheres import MAX_DISTANCE_VOXELS

SIZE = 56
GYROID_RADIUS_CELLS = 6.5


def sample_coordinates(rng: Generator) -> Float64Array:
    """Return angles from 0 to 2π along each axis, warped smoothly and periodically."""
    angles = 2 * np.pi * np.indices((SIZE,) * 3) / SIZE
    phases = rng.uniform(0, 2 * np.pi, (3, 1, 1, 1))
    amplitudes = rng.uniform(0.1, 0.35, (3, 1, 1, 1))
    return np.asarray(angles + amplitudes * np.sin(np.roll(angles, 1, 0) + phases))


def sample_lobed_tube(rng: Generator) -> tuple[Float64Array, float]:
    """Return a level set that is positive in the lumen, and the lumen's radius in cells."""
    x, y, z = sample_coordinates(rng)
    helix_radius = rng.uniform(0.2, 0.7)
    offset = y - np.pi + 1j * (z - np.pi) - helix_radius * np.exp(1j * x)
    radius = rng.uniform(0.9, 1.15)
    lobes = rng.uniform(0.12, 0.25) * np.cos(rng.integers(2, 4) * np.angle(offset) - x)
    taper = rng.uniform(0.1, 0.25) * np.cos(x + rng.uniform(0, 2 * np.pi))
    return radius * (1 + lobes + taper) - np.abs(offset), radius * SIZE / (2 * np.pi)


def sample_gyroid(rng: Generator) -> tuple[Float64Array, float]:
    """Return the level set of a warped gyroid network, and the lumen's radius in cells."""
    angles = sample_coordinates(rng)
    level_set = (np.sin(angles) * np.cos(np.roll(angles, -1, 0))).sum(0)
    return level_set - rng.uniform(0.95, 1.1), GYROID_RADIUS_CELLS


def compute_depth(level_set: Float64Array) -> NDArray[np.float32]:
    """Return the first-order distance to the zero of `level_set`, up to `MAX_DISTANCE_VOXELS`."""
    gradient = [
        (np.roll(level_set, -1, axis) - np.roll(level_set, 1, axis)) / 2 for axis in range(3)
    ]
    depth = level_set / np.linalg.norm(gradient, axis=0).clip(1e-6)
    return np.asarray(depth.clip(-MAX_DISTANCE_VOXELS, MAX_DISTANCE_VOXELS), np.float32)


def main(output_directory: Path, count: int, seed: int) -> None:
    """Solve and write `count` flows, alternating between lobed tubes and gyroids."""
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        level_set, radius = (sample_lobed_tube, sample_gyroid)[index % 2](rng)
        flow = solve_periodic_flow(compute_depth(level_set), radius, rng)
        write_references(flow, output_directory / f"implicit{index:04d}", rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int, default=4)
    parser.add_argument("--seed", type=int, default=2027)
    main(**vars(parser.parse_args()))
