"""The speed of each frame, buffered on disk until the report's size limit can be applied."""

import io
from typing import IO

import numpy as np
from numpy.typing import NDArray

from relumen.data.volume import compute_bounding_box
from relumen.reporting.volume_viewer import FrameVoxels

_ROI_MARGIN_VOXELS = 12


class SpeedRecorder:
    """Stores the input's speed and the result's non-zero speeds in `file`.

    `shape` is the result's. Memory does not grow with the frame count.
    """

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self._file = file
        self._offsets: list[int] = []
        self._flow_mask = np.zeros(shape, bool)

    def add(self, velocity: NDArray[np.float32], input_velocity: NDArray[np.float32]) -> None:
        """Append a frame's result and input, each shaped (3, x, y, z)."""
        indices = np.flatnonzero(velocity.any(0))
        self._flow_mask.put(indices, True)
        self._offsets.append(self._file.seek(0, io.SEEK_END))
        np.save(self._file, indices)
        np.save(self._file, compute_speed(velocity.reshape(3, -1)[:, indices]))
        np.save(self._file, compute_speed(input_velocity))

    def read_frame(self, index: int) -> FrameVoxels:
        """Return the speeds of the frame `index`."""
        self._file.seek(self._offsets[index])
        indices, speeds, input_speed = (np.load(self._file) for _ in range(3))
        result_speed = np.zeros(self._flow_mask.shape, np.float32)
        result_speed.put(indices, speeds)
        return FrameVoxels(result_speed, input_speed)

    @property
    def roi(self) -> tuple[slice, ...] | None:
        """The box around the flow of all frames, or None without flow."""
        if not self._flow_mask.any():
            return None
        return compute_bounding_box(self._flow_mask, _ROI_MARGIN_VOXELS)


def compute_speed(velocity: NDArray[np.float32]) -> NDArray[np.float32]:
    """Compute the norm of `velocity` over its first axis."""
    speed: NDArray[np.float32] = np.sqrt(np.einsum("c...,c...->...", velocity, velocity))
    return speed
