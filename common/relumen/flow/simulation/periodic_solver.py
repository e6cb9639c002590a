"""Pulsatile Navier-Stokes flow through a periodic lattice, in lattice units.

A body force along x equals a pressure gradient, so the domain needs no inlet or outlet, and its
vessels may both divide and merge.
"""

import numpy as np
from numpy.typing import NDArray

from relumen.flow.simulation import lattice_boltzmann

CONTROL_INTERVAL = 10  # steps between updates of the force
CONTROL_GAIN = 0.02  # force / error of the mean velocity
INTEGRAL_GAIN = 0.001
MAX_CONTROL_CELL_COUNT = 4000


class PeriodicSolver:
    """A proportional-integral controller sets the force that gives a mean x velocity.

    Args:
        depth: The distance to the wall in cells, positive in the fluid, shaped (x, y, z).
        viscosity: The kinematic viscosity.
    """

    def __init__(self, depth: NDArray[np.float32], viscosity: float) -> None:
        self.kernels = lattice_boltzmann.compile_kernels()
        padded_depth = np.pad(depth, 1, mode="wrap")
        fluid = padded_depth > 0
        cells = np.argwhere(depth > 0) + 1
        self.cell_records = lattice_boltzmann.create_cell_records(cells, viscosity)
        self.wall = lattice_boltzmann.create_wall_records(cells, ~fluid, fluid, padded_depth)
        indices = np.arange(fluid.size).reshape(fluid.shape)
        originals = np.pad(indices[1:-1, 1:-1, 1:-1], 1, mode="wrap")
        is_ghost = fluid & (indices != originals)
        self.ghost_indices = indices[is_ghost]
        self.original_indices = originals[is_ghost]
        self.fluid_indices = indices[fluid & ~is_ghost]
        shuffled_indices = np.random.default_rng(0).permutation(self.fluid_indices)
        self.control_indices = shuffled_indices[:MAX_CONTROL_CELL_COUNT]
        self.source, self.target = np.zeros((2, *fluid.shape, 27), np.float32)
        self.directions = self.kernels.directions.astype(np.float32)
        self.step_count = 0
        self.force = 0.0
        self.integral_force = 0.0

    def advance(self, mean_velocities: NDArray[np.floating]) -> NDArray[np.float32]:
        """Take one step for each target in `mean_velocities`; return (3, fluid cells)."""
        for mean_velocity in mean_velocities:
            populations = self.source.reshape(-1, 27)
            if self.step_count % CONTROL_INTERVAL == 0:
                self._update_force(populations[self.control_indices], mean_velocity)
            populations[self.ghost_indices] = populations[self.original_indices]
            self.kernels.wall(source=self.source, indexField=self.wall)
            self.kernels.stream_collide(
                source=self.source, target=self.target, cells=self.cell_records, force=self.force
            )
            self.source, self.target = self.target, self.source
            self.step_count += 1
        populations = self.source.reshape(-1, 27)[self.fluid_indices]
        lattice_boltzmann.check_stability(populations, self.step_count)
        velocity: NDArray[np.float32] = (populations @ self.directions).T
        velocity[0] -= self.force / 2  # the populations include the impulse of a full step
        return velocity

    def _update_force(self, populations: NDArray[np.float32], mean_velocity: float) -> None:
        lattice_boltzmann.check_stability(populations, self.step_count)
        error = float(mean_velocity - (populations @ self.directions[:, 0]).mean())
        self.integral_force += INTEGRAL_GAIN * error
        self.force = CONTROL_GAIN * error + self.integral_force
