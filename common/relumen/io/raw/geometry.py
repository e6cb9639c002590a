"""The order and the position of a measurement's slabs or slices."""

from dataclasses import dataclass

import numpy as np
from nibabel import affines
from numpy.typing import NDArray

from relumen.data.volume import LPS_TO_RAS
from relumen.errors import RelumenError
from relumen.io.raw.measurement import Encoding, Readouts

DIRECTION_TOLERANCE = 1e-2
POSITION_TOLERANCE_MM = 1e-2
SLICE_TOLERANCE = 0.05  # of the distance between slices


@dataclass(frozen=True)
class StackGeometry:
    """The geometry of `RawMrSeries`, with `slice_counters` in the order of the slabs."""

    slice_counters: list[int]
    slab_offsets: NDArray[np.float64]
    affine: NDArray[np.float64]
    in_scanner: bool


def compute_stack_geometry(imaging: Readouts, encoding: Encoding) -> StackGeometry:
    """Sort the slabs by position, or by their `slice` counter if they have no distinct one."""
    counters, first_indices = np.unique(imaging["slice"], return_index=True)
    positions = imaging["position"][first_indices]
    directions = imaging["directions"][first_indices]
    axes = directions[0]
    has_positions = bool(np.isfinite(positions).all()) and (
        len(counters) == 1 or np.ptp(positions, axis=0).max() > POSITION_TOLERANCE_MM
    )
    is_oriented = np.allclose(axes.T @ axes, np.eye(3), atol=DIRECTION_TOLERANCE)
    if is_oriented and not np.allclose(directions, axes, atol=DIRECTION_TOLERANCE):
        raise RelumenError("its slices differ in orientation, so they form no single volume")
    image_shape = np.array(encoding.image_shape)
    if not has_positions:
        distances_mm = np.arange(len(counters)) * image_shape[2] * encoding.spacing_mm[2]
        positions = np.outer(distances_mm, [0, 0, 1])
    elif not is_oriented:
        end = positions[positions[:, np.ptp(positions, axis=0).argmax()].argmin()]
        positions = np.outer(np.linalg.norm(positions - end, axis=1), [0, 0, 1])
    in_scanner = is_oriented and has_positions
    matrix = (axes if in_scanner else np.eye(3)) * encoding.spacing_mm
    order = np.argsort(positions @ matrix[:, 2], kind="stable")
    positions = positions[order]
    if image_shape[2] == 1 and len(counters) > 1:
        matrix[:, 2] = _compute_slice_step(positions, matrix[:, 2] / encoding.spacing_mm[2])
        offsets = np.arange(len(counters), dtype=np.float64)[:, None] * np.eye(3)[2]
    else:
        offsets = np.linalg.solve(matrix, (positions - positions[0]).T).T
        _check_slab_offsets(offsets, image_shape)
    affine = affines.from_matvec(matrix)
    if in_scanner:
        affine[:3, 3] = positions[0] - matrix @ (image_shape // 2)
        affine = LPS_TO_RAS @ affine
    return StackGeometry(counters[order].tolist(), offsets, affine, in_scanner)


def _compute_slice_step(
    positions: NDArray[np.float64], normal: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the vector from one slice to the next, which differs from their thickness by a gap."""
    steps = np.diff(positions, axis=0)
    step = np.asarray(steps.mean(0))
    distance_mm = step @ normal
    if (
        distance_mm < POSITION_TOLERANCE_MM
        or abs(steps - step).max() > SLICE_TOLERANCE * distance_mm
    ):
        distances_mm = steps @ normal
        raise RelumenError(
            f"its slices are unevenly spaced, {distances_mm.min():.3g} to "
            f"{distances_mm.max():.3g} mm apart; one may be missing"
        )
    return step


def _check_slab_offsets(offsets: NDArray[np.float64], image_shape: NDArray[np.int64]) -> None:
    steps = abs(np.diff(offsets, axis=0))
    if (steps > image_shape * [0.5, 0.5, 2]).any():
        raise RelumenError(
            f"its slabs of {tuple(image_shape.tolist())} voxels are up to "
            f"{tuple(steps.max(0).round().tolist())} voxels apart, so they form no single volume"
        )
