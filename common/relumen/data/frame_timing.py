"""The times of a cardiac cycle's frames, which may be unevenly spaced."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relumen.errors import RelumenError

_SPACING_TOLERANCE = 0.05  # of the mean interval; scanners round trigger times to 1 ms


@dataclass(frozen=True)
class FrameTiming:
    """The timing of one periodic cycle.

    Args:
        times: The increasing time of each frame, from 0.
        period: The duration of the cycle, which exceeds the last frame's time.
        is_known: Whether the unit is the second. Otherwise it is the frame.
    """

    times: tuple[float, ...]
    period: float
    is_known: bool = True

    @classmethod
    def from_frame_duration(cls, frame_count: int, frame_duration_s: float | None = None) -> Self:
        """Create evenly spaced frames, whose times are unknown without `frame_duration_s`."""
        step = frame_duration_s or 1.0
        times = tuple(step * index for index in range(frame_count))
        return cls(times, step * frame_count, bool(frame_duration_s))

    @classmethod
    def from_times(cls, times_s: ArrayLike, period_s: float | None = None) -> Self:
        """Create the timing from each frame's time.

        If `period_s` is missing or does not exceed the span of `times_s`, the cycle ends one
        interval after the last frame.
        """
        times = np.ravel(times_s).astype(float)
        times -= times[0]
        intervals = np.diff(times)
        if (intervals <= 0).any():
            raise RelumenError("frame times must increase")
        if len(times) == 1:
            return cls.from_frame_duration(1)
        if not period_s or period_s <= times[-1]:
            period_s = times[-1] + intervals[-1]
        return cls(tuple(times.round(9).tolist()), round(float(period_s), 9))

    @property
    def intervals(self) -> NDArray[np.float64]:
        """The time from each frame to the next. The last interval ends with the cycle."""
        return np.diff([*self.times, self.period])

    @property
    def weights(self) -> NDArray[np.float64]:
        """Each frame's weight in a mean over the cycle, by the periodic trapezoidal rule."""
        return np.asarray((self.intervals + np.roll(self.intervals, 1)) / (2 * self.period))

    @property
    def frame_duration_s(self) -> float | None:
        """The interval between frames, if it is known and constant."""
        intervals = self.intervals[:-1] if len(self.times) > 1 else self.intervals
        if not self.is_known or np.ptp(intervals) > _SPACING_TOLERANCE * intervals.mean():
            return None
        return round(float(intervals.mean()), 9)
