"""Quantisation of voxels to one byte, with fine steps in the display window."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Quantiser(NamedTuple):
    """Maps values to codes in uniform steps of `x / (|x| + scale)`, where `x = value - origin`.

    The steps grow with the distance from `origin`, so outliers are neither clipped nor cost the
    window its contrast. `origin`, `minimum` and `maximum` are represented exactly.
    `computeLevels` in `templates/viewer_data.js` is the inverse.
    """

    origin: float
    scale: float
    step: float
    origin_code: int
    max_code: int
    minimum: float
    maximum: float

    @classmethod
    def from_range(
        cls, minimum: float, maximum: float, window: tuple[float, float], level_count: int
    ) -> "Quantiser":
        """Create a quantiser of at most `level_count` levels, which is at most 256."""
        black, white = window
        origin = min(max(0.0, black), white)
        scale = (white - black) or 1.0
        offsets = (min(minimum - origin, 0), max(maximum - origin, 0))
        low, high = (offset / (abs(offset) + scale) for offset in offsets)
        step = (high - low) / (level_count - 2) or 1.0
        origin_code = round(-low / step)
        max_code = origin_code + round(high / step)
        return cls(origin, scale, step, origin_code, max_code, minimum, maximum)

    def quantise(self, voxels: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return the C-contiguous codes of finite 3D `voxels`."""
        codes = np.empty(voxels.shape, np.uint8)
        for plane, plane_codes in zip(voxels, codes, strict=True):  # a plane fits the CPU's cache
            offsets = plane - np.float32(self.origin)
            offsets /= np.abs(offsets) + np.float32(self.scale)
            offsets *= np.float32(1 / self.step)
            offsets += np.float32(self.origin_code + 0.5)
            plane_codes[...] = offsets.clip(0, self.max_code, out=offsets)
        return codes
