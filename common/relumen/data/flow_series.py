"""A 4D flow scan on disk, read one frame at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import affines
from numpy.typing import NDArray

from relumen.data.frame_timing import FrameTiming
from relumen.errors import RelumenError, wrap_errors

MAX_FRAME_VOXELS = 2**27  # admits a result of 512³ voxels
MAX_FRAMES = 10_000
COMPONENTS = ("u", "v", "w")
M_S_PER_UNIT = {"m/s": 1.0, "cm/s": 0.01, "mm/s": 0.001}


@dataclass(frozen=True)
class LazyFrameSeries:
    """One quantity over time. `label` names its file and key in messages."""

    label: str
    shape: tuple[int, ...]  # (frames, x, y, z)
    load: Callable[[int], NDArray[Any]]

    def __post_init__(self) -> None:
        frame_count, *spatial_shape = self.shape
        if not (0 < frame_count <= MAX_FRAMES and 0 < math.prod(spatial_shape) <= MAX_FRAME_VOXELS):
            raise RelumenError(
                f"{self.label}: its shape {self.shape} is not within 1 to {MAX_FRAMES:,} frames "
                f"of 1 to {MAX_FRAME_VOXELS:,} voxels"
            )

    def __getitem__(self, frame: int) -> NDArray[np.float32]:
        return self.read_frame(frame, allow_non_finite=False)

    def read_frame(self, frame: int, allow_non_finite: bool) -> NDArray[np.float32]:
        """Read one frame. A series of one frame is static, and returns it for any index."""
        with wrap_errors(f"{self.label}: truncated or damaged"):
            values = np.asarray(self.load(frame if self.shape[0] > 1 else 0), np.float32)
        if not allow_non_finite and (count := values.size - np.count_nonzero(np.isfinite(values))):
            raise RelumenError(
                f"{self.label}: frame {frame} has {count} values that are not finite"
            )
        return values.reshape(self.shape[1:])


@dataclass(frozen=True)
class FlowSeries:
    """A 4D flow scan, with velocities as stored.

    `unit` is None if the format defines none. `timing_error` is the reason why the file's frame
    times were rejected. `encoding` maps the components to the measured ones, if those are oblique
    to the array. Phase wraps and the VENC refer to the measured components.
    """

    path: Path
    components: Sequence[LazyFrameSeries]
    affine: NDArray[np.float64]  # from voxels to RAS millimetres
    unit: str | None
    magnitudes: Sequence[LazyFrameSeries] = ()
    mask: LazyFrameSeries | None = None
    stored_timing: FrameTiming | None = None
    metadata: dict[str, NDArray[Any]] = field(default_factory=dict)  # small arrays, such as `dx`
    timing_error: str = ""
    has_orientation: bool = True  # false for a NIfTI file with neither a qform nor an sform
    encoding: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        first = self.components[0]
        for stack in [*self.components, *self.magnitudes, *([self.mask] if self.mask else [])]:
            is_static = stack not in self.components and stack.shape == (1, *first.shape[1:])
            if stack.shape != first.shape and not is_static:
                raise RelumenError(
                    f"{stack.label}: has the shape {stack.shape}, "
                    f"but {first.label} has {first.shape}"
                )

    @property
    def frame_count(self) -> int:
        return self.components[0].shape[0]

    @property
    def timing(self) -> FrameTiming:
        return self.stored_timing or FrameTiming.from_frame_duration(self.frame_count)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.components[0].shape[1:]

    @property
    def spacing_mm(self) -> NDArray[np.float64]:
        return np.asarray(affines.voxel_sizes(self.affine))

    def read_velocity(self, frame: int, allow_non_finite: bool = False) -> NDArray[np.float32]:
        """Read a frame's velocity, shaped (3, x, y, z)."""
        return np.stack([stack.read_frame(frame, allow_non_finite) for stack in self.components])

    def read_magnitude(
        self, frame: int, allow_non_finite: bool = False
    ) -> NDArray[np.float32] | None:
        """Read the mean of a frame's magnitude images, shaped (1, x, y, z)."""
        images = [stack.read_frame(frame, allow_non_finite) for stack in self.magnitudes]
        return np.mean(images, 0, keepdims=True) if images else None
