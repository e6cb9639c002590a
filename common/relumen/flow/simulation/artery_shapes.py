"""Vessel shapes from subgraphs of real artery graphs, with random curves between junctions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from relumen.flow.simulation.vessel_geometry import Branch, VesselGeometry
from relumen.io.artery_graphs import Artery, ArteryGraph
from relumen.transforms.curves import sample_winding_curve
from relumen.transforms.random import sample_choice

_MIN_RADIUS = 0.45  # relative to the inlet radius; the lattice resolves no thinner branch
_MIN_INLET_LENGTH = 4  # in inlet radii; a shorter inlet would open into the bifurcation


def sample_artery_tree(
    graphs: Sequence[ArteryGraph], rng: Generator, extent: float = 8.0
) -> VesselGeometry:
    """Sample the subtree around a junction of a named artery, with its widest vessel as the inlet.

    `extent` is the maximum path length from the junction, in inlet radii.
    """
    graph = sample_choice(rng, graphs)
    arteries_by_junction: dict[int, list[Artery]] = defaultdict(list)
    for artery in graph.arteries:
        if np.linalg.norm(np.subtract(*(graph.junctions_mm[end] for end in artery.ends))) > 0.1:
            for end in artery.ends:
                arteries_by_junction[end].append(artery)
    bifurcations = [index for index, incident in arteries_by_junction.items() if len(incident) > 2]
    root = sample_choice(
        rng,
        [
            index
            for index in bifurcations
            if any(artery.name for artery in arteries_by_junction[index])
        ]
        or bifurcations,
    )
    inlet_artery = max(arteries_by_junction[root], key=lambda artery: artery.radius_mm)
    scale = 1 / inlet_artery.radius_mm
    visited = {inlet_artery}

    def trace_artery(artery: Artery, start: int, max_length: float) -> Branch:
        start_point, end_point = (
            graph.junctions_mm[end] * scale for end in (start, sum(artery.ends) - start)
        )
        points = sample_winding_curve(start_point, end_point, artery.length_mm * scale, rng)
        full_branch = Branch(
            points, np.full(len(points), max(_MIN_RADIUS, artery.radius_mm * scale))
        )
        point_count = max(3, np.count_nonzero(full_branch.arc_length <= max_length))
        return Branch(full_branch.points[:point_count], full_branch.radii[:point_count])

    def grow_subtree(junction: int, max_length: float) -> list[Branch]:
        arteries = [artery for artery in arteries_by_junction[junction] if artery not in visited]
        branches = []
        visited.update(arteries)
        for artery in arteries:
            branch = trace_artery(artery, junction, max_length)
            remaining_length = max_length - artery.length_mm * scale
            descendants = (
                grow_subtree(sum(artery.ends) - junction, remaining_length)
                if remaining_length > 2.5
                else []
            )
            branches += [replace(branch, open_end=not descendants), *descendants]
        return branches

    upstream = trace_artery(inlet_artery, root, extent)
    points = upstream.points[::-1]
    extension = _MIN_INLET_LENGTH - upstream.arc_length[-1]
    if extension > 0.1:
        points = np.vstack([points[0] + extension * upstream.tangents[-1], points])
    inlet = Branch(points, np.ones(len(points)), open_start=True, open_end=False)
    return VesselGeometry([inlet, *grow_subtree(root, extent)])
