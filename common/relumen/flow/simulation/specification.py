"""The deterministic mapping from a cohort's split, kind and index to a flow."""

import itertools
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from relumen.flow.simulation.artery_shapes import sample_artery_tree
from relumen.flow.simulation.flows import (
    LatticeFlow,
    sample_analytic_flow,
    solve_flow,
    solve_periodic_flow,
)
from relumen.flow.simulation.lattice_boltzmann import DivergenceError
from relumen.flow.simulation.shapes import SHAPES, sample_bend, sample_bifurcation
from relumen.flow.simulation.vessel_geometry import VesselGeometry
from relumen.flow.simulation.vessel_networks import sample_network
from relumen.io.artery_graphs import ArteryGraph
from relumen.transforms.random import sample_log_uniform

logger = logging.getLogger(__name__)
_SHAPE_SEQUENCE = ("arch", "aneurysm", "artery", "stenosis", "bifurcation", "artery", "bend")
NETWORK_RADIUS_CELLS = (5.0, 12.0)
NETWORK_SIZE = 80
FlowKind = Literal["solved", "network", "analytic"]


@dataclass(frozen=True)
class FlowSpecification:
    """Identifies one flow. Splits have independent random streams, and so no common geometry."""

    split: str
    kind: FlowKind
    index: int
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.kind}{self.index:04d}"

    def create_rng(self, purpose: str) -> Generator:
        return np.random.default_rng(
            [self.seed, zlib.crc32(f"{self.split} {self.name} {purpose}".encode())]
        )

    def generate_flow(self, graphs: Sequence[ArteryGraph]) -> LatticeFlow:
        """Generate the flow, retrying with a new geometry whenever the solver diverges."""
        shape = _SHAPE_SEQUENCE[self.index % len(_SHAPE_SEQUENCE)]
        if self.kind == "analytic":
            return _generate_analytic_flow(shape, graphs, self.create_rng("flow"))
        for attempt in itertools.count():
            rng = self.create_rng(f"flow {attempt}")
            try:
                if self.kind == "network":
                    radius = sample_log_uniform(rng, *NETWORK_RADIUS_CELLS)
                    depth = sample_network(NETWORK_SIZE, radius, rng)
                    return solve_periodic_flow(depth, radius, rng)
                is_large = shape == "arch" or (shape != "artery" and rng.random() < 0.25)
                return solve_flow(_sample_geometry(shape, graphs, rng), rng, is_large)
            except DivergenceError as error:
                logger.info("%s: %s; sampling another geometry", self.name, error)
        raise AssertionError


def _sample_geometry(shape: str, graphs: Sequence[ArteryGraph], rng: Generator) -> VesselGeometry:
    if shape == "artery":
        return sample_artery_tree(graphs, rng) if graphs else sample_bifurcation(rng)
    return SHAPES[shape](rng)


def _generate_analytic_flow(
    shape: str, graphs: Sequence[ArteryGraph], rng: Generator
) -> LatticeFlow:
    """Generate flow in long thin vessels or wide ones, which are too expensive to solve."""
    if shape == "artery" and graphs:
        return sample_analytic_flow(sample_artery_tree(graphs, rng, extent=22), rng, radius=3.5)
    if shape in ("artery", "aneurysm"):  # no profile describes the flow in a sac
        return sample_analytic_flow(sample_bend(rng, rng.uniform(30, 50)), rng, radius=3.5)
    return sample_analytic_flow(SHAPES[shape](rng), rng, rng.uniform(5, 14))
