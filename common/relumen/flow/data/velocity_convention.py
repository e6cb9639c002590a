"""Conversion of stored velocities to m/s along the array's axes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relumen.data.flow_series import COMPONENTS, M_S_PER_UNIT, FlowSeries
from relumen.data.volume import get_axis_directions
from relumen.errors import RelumenError
from relumen.flow.settings import MAX_SPEED_M_S, FlowSettings

UNITS = (*M_S_PER_UNIT, "rad")
VECTOR_FRAMES = ("array", "RAS", "LPS")
Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class VelocityConvention:
    """Describes how a file stores velocity.

    Args:
        velocity_unit: One of `UNITS`, or None for the unit that the file states.
        venc_m_s: One venc, or one for each stored component.
        components: The signed order that maps the stored components into `vector_frame`.
        vector_frame: One of `VECTOR_FRAMES`.
    """

    velocity_unit: str | None = None
    venc_m_s: float | Sequence[float] | None = None
    components: str | Sequence[str] = "u,v,w"
    vector_frame: str = "array"

    def __post_init__(self) -> None:
        FlowSettings.parse(
            velocity_unit=self.velocity_unit, venc_m_s=self.venc_m_s, vector_frame=self.vector_frame
        )
        self.get_reordering_matrix()  # validates `components`

    @property
    def m_s_per_unit(self) -> Matrix:
        """The scale factor of each stored component."""
        if self.velocity_unit != "rad":
            return np.full(3, M_S_PER_UNIT[self.velocity_unit or "m/s"])
        if self.venc_m_s is None:
            raise RelumenError("venc_m_s: is required to convert phase to velocity")
        return np.full(3, np.divide(self.venc_m_s, math.pi))

    def get_reordering_matrix(self) -> Matrix:
        """Return the signed permutation matrix that `components` describes."""
        if isinstance(self.components, list | tuple):
            text = ",".join(map(str, self.components))
        else:
            text = str(self.components)
        tokens = re.split(r"[,;\s]+", text.strip().lower())
        names = [token[1:] if token.startswith(("+", "-")) else token for token in tokens]
        if sorted(names) != list(COMPONENTS):
            raise RelumenError(
                f"components: must be a signed permutation of u,v,w, such as v,-u,w, got {text}"
            )
        signs: Matrix = np.diag([-1.0 if token.startswith("-") else 1.0 for token in tokens])
        return np.asarray(signs @ np.eye(3)[[COMPONENTS.index(name) for name in names]])

    def get_array_axes_matrix(self, affine: Matrix) -> Matrix:
        """Return the matrix from stored components to those along the axes of `affine`."""
        if self.vector_frame == "array":
            return self.get_reordering_matrix()
        to_ras = np.diag([-1, -1, 1] if self.vector_frame == "LPS" else [1, 1, 1])
        matrix: Matrix = (
            np.linalg.inv(get_axis_directions(affine)) @ to_ras @ self.get_reordering_matrix()
        )
        return matrix


def require_unit(series: FlowSeries, velocity_unit: str | None) -> None:
    """Raise unless `series` or `velocity_unit` specifies the unit of velocity."""
    if not (series.unit or velocity_unit):
        raise RelumenError(
            f"{series.path}: NIfTI does not specify the unit of velocity; "
            f"give velocity_unit, one of {', '.join(UNITS)}"
        )


def validate_velocity_range(velocity: NDArray[np.float32], path: Path) -> NDArray[np.float32]:
    """Return `velocity` in m/s, or raise if a component exceeds `MAX_SPEED_M_S`."""
    max_velocity_m_s = np.abs(velocity).max(initial=0)
    if max_velocity_m_s > MAX_SPEED_M_S:
        raise RelumenError(
            f"{path}: velocities of up to {max_velocity_m_s:.4g} m/s exceed the limit of "
            f"{MAX_SPEED_M_S:g} m/s; check their unit"
        )
    return velocity
