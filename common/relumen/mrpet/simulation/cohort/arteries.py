"""A tree of centreline points from a traced artery graph, with synthetic curves and branches."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from monai.data import MetaTensor
from nibabel import affines
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import optimize, sparse
from scipy.spatial.transform import Rotation

from relumen.data.types import Float64Array
from relumen.io.artery_graphs import Artery, ArteryGraph
from relumen.mrpet.simulation.cohort.anatomy import Anatomy
from relumen.transforms.curves import sample_winding_curve
from relumen.transforms.grid import interpolate_at

# The atlas coordinates of both middle cerebral artery origins, and of the basilar tip.
_LANDMARKS_MM = np.array([[-15.0, 1, -17], [15, 1, -17], [0, -12, -20]])
_MIN_RADIUS_MM = 0.3
_BEND_MM = 14


@dataclass
class ArteryTree:
    """Centreline points. `parents` is -1 at an inlet; `vessels` is each point's vessel index."""

    points: Float64Array = field(default_factory=lambda: np.empty((0, 3)))
    radii_mm: Float64Array = field(default_factory=lambda: np.empty(0))
    parents: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, int))
    vessels: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, int))
    names: list[str | None] = field(default_factory=list)  # of each vessel

    def add(
        self, points: Float64Array, radii_mm: Float64Array, parent: int, name: str | None
    ) -> None:
        indices = len(self.points) + np.arange(len(points))
        self.points = np.r_[self.points, points]
        self.radii_mm = np.r_[self.radii_mm, radii_mm]
        self.parents = np.r_[self.parents, parent, indices[:-1]]
        self.vessels = np.r_[self.vessels, np.full(len(indices), len(self.names))]
        self.names.append(name)

    def get_vessel_indices(self, name: str) -> list[NDArray[np.int64]]:
        """Return the point indices of each vessel with this `name`, in the direction of flow."""
        return [
            np.flatnonzero(self.vessels == vessel_index)
            for vessel_index, vessel_name in enumerate(self.names)
            if vessel_name == name
        ]

    def compute_downstream_distances_mm(self, starts: NDArray[np.int64] | int) -> Float64Array:
        """Compute each point's path length from `starts`; infinite if it is not downstream."""
        (children,) = np.nonzero(self.parents >= 0)
        steps = (
            np.linalg.norm(self.points[children] - self.points[self.parents[children]], axis=1)
            + 1e-9
        )
        graph = sparse.csr_array(
            (steps, (self.parents[children], children)), (len(self.points),) * 2
        )
        return np.asarray(sparse.csgraph.dijkstra(graph, indices=starts, min_only=True))


def grow_tree(graph: ArteryGraph, brain: Anatomy, atlas: MetaTensor, rng: Generator) -> ArteryTree:
    """Align `graph` to `brain`, join its junctions by random curves, and add distal branches."""
    junctions = _align_junctions(graph, brain.height_mm)
    tree = ArteryTree()
    last_points: dict[int, int] = {}
    for artery, start, end in _sort_arteries_by_flow(graph):
        start_mm = junctions[start]
        end_mm = junctions[end]
        chord = math.dist(start_mm, end_mm)
        length = min(artery.length_mm, 2.5 * chord)
        # Select the candidate curve that extends least outside the brain.
        curves = [
            sample_winding_curve(start_mm, end_mm, length, rng, _BEND_MM)
            for _ in range(4 if chord > 15 else 1)
        ]
        points = min(curves, key=lambda curve: interpolate_at(brain.height_mm, curve).clip(0).sum())
        radius = float(np.clip(artery.radius_mm, 0.45, 3))
        parent = last_points.get(start, -1)
        initial_radius = min(tree.radii_mm[parent], 1.3 * radius) if parent >= 0 else radius
        radii = radius + (initial_radius - radius) * np.exp(-np.arange(len(points)) / 12)
        tree.add(points, radii * np.linspace(1.05, 0.95, len(points)), parent, artery.name)
        last_points.setdefault(end, len(tree.points) - 1)
    _add_distal_branches(tree, brain, atlas, rng)
    return tree


def _sort_arteries_by_flow(graph: ArteryGraph) -> list[tuple[Artery, int, int]]:
    """List (artery, upstream junction, downstream junction) in order of distance from an inlet."""
    arteries_by_junction = defaultdict(list)
    positions = graph.junctions_mm
    for artery_index, artery in enumerate(graph.arteries):
        if math.dist(*(positions[end] for end in artery.ends)) > 0.1:
            for end in artery.ends:
                arteries_by_junction[end].append(artery_index)
    inlets = [("ICA_L",), ("ICA_R",), ("VA_L", "BA"), ("VA_R", "BA")]
    queue = [
        (0.0, -1, junction, junction)
        for junction in {_find_extreme_junction(graph, names, lowest=True) for names in inlets}
    ]
    heapq.heapify(queue)
    order = []
    queued_arteries = set[int]()
    visited_junctions = set[int]()
    while queue:
        distance, artery_index, start, end = heapq.heappop(queue)
        if artery_index >= 0:
            order.append((graph.arteries[artery_index], start, end))
        if end not in visited_junctions:
            visited_junctions.add(end)
            for next_index in set(arteries_by_junction[end]) - queued_arteries:
                queued_arteries.add(next_index)
                artery = graph.arteries[next_index]
                # A communicating artery supplies only junctions that have no other supply.
                is_communicating = "Comm" in (artery.name or "")
                cost = artery.length_mm + (1000 if is_communicating else 0)
                heapq.heappush(queue, (distance + cost, next_index, end, sum(artery.ends) - end))
    return order


def _find_extreme_junction(graph: ArteryGraph, names: tuple[str, ...], lowest: bool) -> int:
    ends = [end for artery in graph.arteries if artery.name in names for end in artery.ends]
    return (min if lowest else max)(ends, key=lambda end: graph.junctions_mm[end][2])


def _align_junctions(graph: ArteryGraph, height_mm: MetaTensor) -> dict[int, Float64Array]:
    """Fit a similarity transform that matches the landmarks and keeps junctions in the brain."""
    positions = np.array(list(graph.junctions_mm.values())) * [-1, -1, 1]
    names = ("ICA_L", "ICA_R", "BA")
    rows = [
        list(graph.junctions_mm).index(_find_extreme_junction(graph, (name,), lowest=False))
        for name in names
    ]
    positions -= positions[rows].mean(0)

    def transform(parameters: Float64Array) -> Float64Array:
        rotated = Rotation.from_rotvec(parameters[:3]).apply(positions)
        return np.asarray(rotated * (1 + parameters[3]) + parameters[4:] + _LANDMARKS_MM.mean(0))

    def compute_residuals(parameters: Float64Array) -> Float64Array:
        points = transform(parameters)
        outside = interpolate_at(height_mm, points, 1).clip(0, 12) * (points[:, 2] > -15)
        landmark_errors = (points[rows] - _LANDMARKS_MM).ravel()
        return np.concatenate(
            [landmark_errors, outside, 25 * parameters[:3], 250 * parameters[3:4]]
        )

    parameters = optimize.minimize(
        lambda candidate: np.sum(compute_residuals(candidate) ** 2),
        np.zeros(7),
        method="Powell",
        tol=0.01,
    ).x
    return dict(zip(graph.junctions_mm, transform(parameters), strict=True))


def _add_distal_branches(
    tree: ArteryTree, brain: Anatomy, atlas: MetaTensor, rng: Generator
) -> None:
    """Connect random cortical points to the nearest small artery of the same hemisphere."""
    cortex = np.argwhere(brain.grey.numpy()[::3, ::3, ::3] > 0.7) * 3
    targets = affines.apply_affine(brain.grey.affine.numpy(), rng.choice(cortex, 600))
    max_vessel_count = len(tree.names) + rng.integers(40, 140)
    for target in targets[interpolate_at(atlas, targets) > 0]:
        usable = (tree.radii_mm < 1.3) & (tree.points[:, 0] * target[0] > 0)
        distances = np.linalg.norm(tree.points - target, axis=1) + 1e3 * ~usable
        parent = int(distances.argmin())
        if 12 < distances[parent] < 55 and len(tree.names) < max_vessel_count:
            length = distances[parent] * rng.uniform(1.05, 1.4)
            points = sample_winding_curve(tree.points[parent], target, length, rng, _BEND_MM)
            initial_radius = max(
                _MIN_RADIUS_MM, min(0.9 * tree.radii_mm[parent], rng.uniform(0.45, 0.8))
            )
            tree.add(
                points,
                np.linspace(initial_radius, max(_MIN_RADIUS_MM, 0.7 * initial_radius), len(points)),
                parent,
                None,
            )
