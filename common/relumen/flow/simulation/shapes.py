"""Random vessel shapes, in units of the inlet's radius. The first branch has the inlet."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from relumen.data.types import Float64Array
from relumen.flow.simulation.vessel_geometry import (
    Branch,
    Sac,
    VesselGeometry,
    normalise_vectors,
)

_STEP = 0.25  # between centreline points


def sample_bend(rng: Generator, length: float | None = None) -> VesselGeometry:
    """Sample a single curved vessel, of random length unless `length` is given."""
    trunk = _sample_curved_branch(
        np.zeros(3), _sample_direction(rng), length or rng.uniform(13, 20), 1.0, rng
    )
    return VesselGeometry([replace(trunk, open_start=True)])


def sample_arch(rng: Generator) -> VesselGeometry:
    """Sample an aortic arch with up to three branches on its outer curve."""
    span = rng.uniform(1.8, 3.5)
    twist = rng.uniform(-0.5, 0.5)
    angles = np.linspace(0, rng.uniform(0.7, 1.1) * np.pi, 9)
    curve = np.stack([-span * np.cos(angles), span * np.sin(angles), twist * angles**2 / 2], 1)
    exit_direction = normalise_vectors(curve[-1] - curve[-2])
    points = np.vstack(
        [curve[0] - [0, rng.uniform(1.5, 3), 0], curve, curve[-1] + 6 * exit_direction]
    )
    radii = np.linspace(1, rng.uniform(0.7, 1.1), len(points))
    branches = [Branch(points, radii, open_start=True).resample(_STEP)]
    for index in rng.choice([2, 4, 6], rng.integers(4), replace=False):
        outward = normalise_vectors(curve[index] * [1, 1, 0] + rng.normal(0, 0.6, 3))
        branches.append(
            _sample_curved_branch(curve[index], outward, 4.0, rng.uniform(0.3, 0.45), rng)
        )
    return VesselGeometry(branches)


def sample_bifurcation(rng: Generator, generations: int | None = None) -> VesselGeometry:
    """Sample a binary tree, of one or two generations unless `generations` is given."""
    trunk = sample_bend(rng, rng.uniform(5, 9)).branches[0]
    return VesselGeometry(_bifurcate(trunk, generations or int(rng.integers(1, 3)), rng))


def sample_stenosis(rng: Generator) -> VesselGeometry:
    """Sample a bend or a bifurcation with a concentric or eccentric stenosis."""
    vessels = sample_bend(rng) if rng.random() < 0.6 else sample_bifurcation(rng, 1)
    inlet_branch, *other_branches = vessels.branches
    narrowing = rng.uniform(0.2, 0.55) * _compute_gaussian_profile(
        inlet_branch, rng.uniform(3, 5), rng.uniform(0.6, 1.6)
    )
    lateral_direction = _sample_perpendicular(
        inlet_branch.tangents[narrowing.argmax()], rng
    ) * rng.choice([0, 0.5, 1])
    points = inlet_branch.points + (narrowing * inlet_branch.radii)[:, None] * lateral_direction
    return VesselGeometry(
        [
            replace(inlet_branch, points=points, radii=inlet_branch.radii * (1 - narrowing)),
            *other_branches,
        ]
    )


def sample_aneurysm(rng: Generator) -> VesselGeometry:
    """Sample a fusiform aneurysm, or a saccular one on a lateral wall or a bifurcation apex."""
    kind = rng.choice(["fusiform", "lateral", "tip"])
    size = rng.uniform(1.0, 2.3)
    vessels = sample_bifurcation(rng, 1) if kind == "tip" else sample_bend(rng, rng.uniform(12, 16))
    inlet_branch = vessels.branches[0]
    if kind == "fusiform":
        dilation = (size - 0.6) * _compute_gaussian_profile(inlet_branch, 6, rng.uniform(1.2, 2.5))
        return VesselGeometry([replace(inlet_branch, radii=inlet_branch.radii * (1 + dilation))])
    index = -1 if kind == "tip" else len(inlet_branch.points) // 2
    outward = (
        inlet_branch.tangents[index]
        if kind == "tip"
        else _sample_perpendicular(inlet_branch.tangents[index], rng)
    )
    centre = inlet_branch.points[index] + outward * size * rng.uniform(0.8, 1.1)
    return replace(vessels, sacs=[Sac(centre, size * rng.uniform(0.8, 1.2, 3))])


SHAPES: dict[str, Callable[[Generator], VesselGeometry]] = {
    "bend": sample_bend,
    "arch": sample_arch,
    "bifurcation": sample_bifurcation,
    "stenosis": sample_stenosis,
    "aneurysm": sample_aneurysm,
}


def _bifurcate(parent: Branch, generations: int, rng: Generator) -> list[Branch]:
    if generations == 0 or parent.radii[-1] < 0.6:
        return [parent]
    branches = [replace(parent, open_end=False)]
    smaller_flow_fraction = rng.uniform(0.15, 0.5)
    lateral_direction = _sample_perpendicular(parent.tangents[-1], rng)
    for flow_fraction, sign in ((smaller_flow_fraction, 1), (1 - smaller_flow_fraction, -1)):
        radius = parent.radii[-1] * flow_fraction ** (
            1 / 2.7
        )  # between Murray's law and constant area
        angle = sign * rng.uniform(0.6, 1.8) * (1 - flow_fraction)
        direction = np.cos(angle) * parent.tangents[-1] + np.sin(angle) * lateral_direction
        child = _sample_curved_branch(
            parent.points[-1], direction, rng.uniform(5, 8), radius, rng, 0.2
        )
        branches += _bifurcate(child, generations - 1, rng)
    return branches


def _sample_curved_branch(
    start: Float64Array,
    direction: Float64Array,
    length: float,
    radius: float,
    rng: Generator,
    max_curvature: float = 0.4,
) -> Branch:
    step_count = round(length / _STEP)
    rotations = ndimage.gaussian_filter1d(rng.standard_normal((step_count, 3)), 2.5 / _STEP, axis=0)
    rotations *= _STEP * rng.uniform(0.1, 1) * max_curvature / np.sqrt(np.mean(rotations**2) * 2)
    points = [start]
    for rotation in rotations:
        direction = normalise_vectors(direction + np.cross(rotation, direction))
        points.append(points[-1] + _STEP * direction)
    return Branch(np.array(points), radius * np.linspace(1, rng.uniform(0.8, 1.1), step_count + 1))


def _compute_gaussian_profile(branch: Branch, centre: float, width: float) -> Float64Array:
    profile: Float64Array = np.exp(-0.5 * ((branch.arc_length - centre) / width) ** 2)
    return profile


def _sample_direction(rng: Generator) -> Float64Array:
    return normalise_vectors(rng.standard_normal(3))


def _sample_perpendicular(direction: Float64Array, rng: Generator) -> Float64Array:
    return normalise_vectors(np.cross(direction, _sample_direction(rng)))
