"""The frames of one cardiac cycle, buffered on disk until their common lumen is known."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray


class CardiacCycleBuffer:
    """Stores each frame's non-zero voxels in `file`. Iteration reuses one array for all frames."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self.file = file
        self.frame_count = 0
        self._weighted_lumen_sum = np.zeros(shape, np.float32)
        self._weight_sum = 0.0

    def add(self, velocity: NDArray[np.float32], lumen_fraction: NDArray[np.float32]) -> None:
        """Append a frame's `velocity` (3, x, y, z) and `lumen_fraction` (x, y, z)."""
        indices = np.flatnonzero(velocity.any(0))
        values = velocity.reshape(3, -1)[:, indices]
        np.save(self.file, indices)
        np.save(self.file, values)
        weight = float(np.linalg.norm(values, axis=0).sum())
        self._weighted_lumen_sum += weight * lumen_fraction
        self._weight_sum += weight
        self.frame_count += 1

    @property
    def lumen(self) -> NDArray[np.float32]:
        """The mean lumen fraction, weighted by flow, since slow frames resolve the wall poorly."""
        return self._weighted_lumen_sum / (self._weight_sum or 1)

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        self.file.seek(0)
        velocity = np.zeros((3, self._weighted_lumen_sum.size), np.float32)
        for _ in range(self.frame_count):
            indices = np.load(self.file)
            velocity[:, indices] = np.load(self.file)
            yield velocity.reshape(3, *self._weighted_lumen_sum.shape)
            velocity[:, indices] = 0
