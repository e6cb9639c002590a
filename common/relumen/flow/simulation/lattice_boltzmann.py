"""lbmpy's cumulant lattice Boltzmann method on the fluid cells of a lattice, in lattice units."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from relumen.errors import RelumenError

Indices = NDArray[np.int64]
Records = NDArray[np.void]


class DivergenceError(RelumenError):
    """The flow speed exceeds the stability limit of the lattice."""


class Kernels(NamedTuple):
    """Compiled kernels. Populations are (x, y, z, 27), stored as their deviation from rest."""

    directions: Indices
    stream_collide: Any  # its `force` acts along x
    wall: Any
    inlet: Any
    outlet: Any


def create_records(cells: Indices, **columns: NDArray[Any]) -> Records:
    """Return `cells` (count, 3) and `columns` in the layout of a kernel's index field."""
    columns = dict(zip("xyz", cells.T.astype(np.int32), strict=True)) | columns
    layout = np.dtype([(name, column.dtype) for name, column in columns.items()], align=True)
    records = np.empty(len(cells), layout)
    for name, column in columns.items():
        records[name] = column
    return records


def create_cell_records(cells: Indices, viscosity: NDArray[np.floating] | float) -> Records:
    """Return the index field of `stream_collide`, for one viscosity or one for each cell."""
    relaxation_rates = np.broadcast_to(1 / (3 * np.asarray(viscosity) + 0.5), len(cells))
    return create_records(cells, omega=relaxation_rates.astype(np.float32))


def find_links(cells: Indices, boundary: NDArray[np.bool_]) -> tuple[Indices, NDArray[np.int32]]:
    """Return each pair of a cell and the index of a direction that leads into `boundary`."""
    adjacent = cells[ndimage.maximum_filter(boundary, 3)[*cells.T]]
    neighbours = adjacent[:, None] + compile_kernels().directions
    cell_indices, direction_indices = np.nonzero(boundary[*np.moveaxis(neighbours, -1, 0)])
    return adjacent[cell_indices], direction_indices.astype(np.int32)


def create_wall_records(
    cells: Indices, wall: NDArray[np.bool_], fluid: NDArray[np.bool_], depth: NDArray[np.float32]
) -> Records:
    """Return the index field of `wall`. Its `q` locates the zero of `depth` along each link."""
    starts, direction_indices = find_links(cells, wall)
    steps = compile_kernels().directions[direction_indices]
    inside = depth[*starts.T]
    outside = depth[*(starts + steps).T]
    # Interpolation needs a fluid cell behind the link; -1 selects plain bounce-back.
    fractions = np.where(fluid[*(starts - steps).T], inside / (inside - outside), np.float32(-1))
    return create_records(starts, dir=direction_indices, q=fractions)


def check_stability(populations: NDArray[np.float32], step: int) -> None:
    """Raise `DivergenceError` unless all populations are finite and within (-1, 1)."""
    if not np.abs(populations).max() < 1:
        raise DivergenceError(f"the flow diverged by step {step}")


@functools.cache
def compile_kernels() -> Kernels:
    """Compile kernels for lattices of any shape. They visit only the cells that are listed."""
    try:
        import lbmpy
        import pystencils
        import sympy
        from lbmpy import boundaries
        from lbmpy.boundaries.boundaryhandling import create_lattice_boltzmann_boundary_kernel
    except ImportError as error:
        raise RelumenError('solving flow needs the extra: pip install ".[solver]"') from error

    no_cells = np.zeros((0, 3), np.int64)
    no_values = np.zeros(0, np.float32)

    def create_index_field(name: str, **columns: NDArray[Any]) -> Any:
        layout = create_records(no_cells, **columns).dtype
        return pystencils.Field.create_generic(
            name, 1, layout, field_type=pystencils.FieldType.INDEXED
        )

    def compile_boundary(condition: Any, **columns: NDArray[Any]) -> Any:
        links = create_index_field("indexField", dir=no_values.astype(np.int32), **columns)
        return create_lattice_boltzmann_boundary_kernel(
            source, links, update.method, condition, default_dtype="float32"
        ).compile()

    source, target = pystencils.fields("source(27), target(27): float32[3D]", layout="numpy")
    cells = create_index_field("cells", omega=no_values)
    rate, force = sympy.symbols("rate force")
    update = lbmpy.create_lb_update_rule(
        lbm_config=lbmpy.LBMConfig(
            lbmpy.LBStencil("D3Q27"), lbmpy.Method.CUMULANT, relaxation_rate=rate, compressible=True
        ),
        lbm_optimisation=lbmpy.LBMOptimisation(
            symbolic_field=source, symbolic_temporary_field=target
        ),
    )
    assignments = [pystencils.Assignment(rate, cells[0]("omega")), *update.subexpressions]
    for assignment in update.main_assignments:  # Luo's first-order forcing term
        (index,) = assignment.lhs.index
        forcing = 3 * update.method.weights[index] * update.method.stencil[index][0] * force
        assignments.append(pystencils.Assignment(assignment.lhs, assignment.rhs + forcing))
    return Kernels(
        np.array(list(update.method.stencil)),
        pystencils.create_kernel(
            assignments, index_field=cells, index_dtype="int32", default_dtype="float32"
        ).compile(),
        compile_boundary(
            boundaries.NoSlipLinearBouzidi(init_wall_distance=print, data_type="float32"),
            q=no_values,
        ),
        compile_boundary(boundaries.UBB(sympy.symbols("u v w"), density=1, data_type="float32")),
        compile_boundary(boundaries.FixedDensity(1.0)),
    )
