"""Pulsatile Navier-Stokes flow from an inlet to outlets, in lattice units: cells and time steps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relumen.flow.simulation import lattice_boltzmann
from relumen.flow.simulation.vessel_geometry import LatticeGeometry

# Viscosity rises before each outlet, which would otherwise be unstable under backflow.
SPONGE_VISCOSITY = 0.05
SPONGE_RADII = 2.0
STABILITY_CHECK_INTERVAL = 200


class SolvedFrame(NamedTuple):
    """The velocity and pressure fields after one time step."""

    velocity: NDArray[np.float32]  # (3, x, y, z)
    pressure: NDArray[np.float32]  # (x, y, z), relative to the outlets'


def solve_pulsatile_flow(
    lattice: LatticeGeometry,
    viscosity: float,
    inflow: NDArray[np.floating],
    output_steps: Sequence[int],
) -> Iterator[SolvedFrame]:
    """Yield the flow after each of `output_steps`, from rest. `inflow` has each step's speed."""
    kernels = lattice_boltzmann.compile_kernels()
    lumen_mask = lattice.fluid
    cells = np.argwhere(lumen_mask)
    is_wall = ~lumen_mask & ~lattice.inlet & ~lattice.outlet
    wall = lattice_boltzmann.create_wall_records(cells, is_wall, lumen_mask, lattice.depth)
    inlet, outlet = (
        lattice_boltzmann.create_records(starts, dir=direction_indices)
        for starts, direction_indices in (
            lattice_boltzmann.find_links(cells, cap) for cap in (lattice.inlet, lattice.outlet)
        )
    )
    distance = lattice.get_centreline_values("radii_to_outlet")[lattice.nearest[*cells.T]]
    damping = SPONGE_VISCOSITY * np.clip(2 - 2 * distance / SPONGE_RADII, 0, 1) ** 2
    cell_records = lattice_boltzmann.create_cell_records(cells, np.maximum(viscosity, damping))
    normal = lattice.vessels.branches[0].tangents[0]
    source, target = np.zeros((2, *lumen_mask.shape, 27), np.float32)
    for step, speed in enumerate(inflow[: max(output_steps) + 1]):
        kernels.wall(source=source, indexField=wall)
        u, v, w = speed * normal
        kernels.inlet(source=source, indexField=inlet, u=u, v=v, w=w)
        kernels.outlet(source=source, indexField=outlet)
        kernels.stream_collide(source=source, target=target, cells=cell_records, force=0.0)
        source, target = target, source
        if step % STABILITY_CHECK_INTERVAL == 0 or step in output_steps:
            populations = source[lumen_mask]
            lattice_boltzmann.check_stability(populations, step)
            if step in output_steps:
                # Not divided by density: momentum is what the lattice keeps free of divergence.
                fields = np.zeros((4, *lumen_mask.shape), np.float32)
                fields[:3, lumen_mask] = (populations @ kernels.directions).T
                fields[3, lumen_mask] = populations.sum(1) / 3
                yield SolvedFrame(fields[:3], fields[3])
