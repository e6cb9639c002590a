"""A cycle's stored frames, read as unwrapped velocities in m/s."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.quality import QualityWarning
from relumen.errors import RelumenError, prefix_errors
from relumen.flow.data.velocity_convention import MAX_SPEED_M_S, Matrix, VelocityConvention
from relumen.flow.inference.phase_unwrapping import PhaseUnwrapper
from relumen.flow.inference.user_mask import resample_labels
from relumen.transforms.non_finite import fill_non_finite

MAX_VOXELS = 2**24  # in a low-resolution frame: 256³
MAX_VENC_OVERSHOOT = 1.3  # background correction can take a velocity a little beyond its venc
MIN_EVIDENT_JUMP = 1.6  # between neighbours, of a component's largest value; a wrap is nearly 2
MIN_EVIDENT_JUMP_COUNT = 3
AMBIGUOUS_WRAPS = QualityWarning(
    "flow_aliasing_suspected",
    "Fast flow reverses between neighbouring voxels after unwrapping, as at the wall of a blunt "
    "jet near twice the venc. Check the peak velocities, or scan with a higher venc.",
)
Field = Tensor | NDArray[np.generic]


@dataclass(frozen=True)
class CycleInput:
    """The frames of one cardiac cycle, each of which is read up to three times.

    Args:
        read_frame: Returns a frame's `velocity` (3, x, y, z) and, optionally, its `magnitude`,
            three `venc_m_s` and a `mask` on the input's grid or the result's.
        frame_count: The number of frames.
        name: Precedes the frame's index in error messages.
        mask_name: Names the mask in error messages.
        may_exceed_venc: Whether values beyond `venc_m_s` are certain to be velocities, as in
            DICOM or a dual-venc scan. Otherwise they may be phases in radians.
        encoding: The matrix from the components of `velocity` to those that were measured, if
            they differ. `venc_m_s` is then that of the measured components.
    """

    read_frame: Callable[[int], Mapping[str, MetaTensor]]
    frame_count: int
    name: str = ""
    mask_name: str = "mask"
    may_exceed_venc: bool = False
    encoding: NDArray[np.float32] | None = None

    def prefix_errors(self, index: int | None = None) -> AbstractContextManager[None]:
        """Name the cycle, and the frame `index`, in errors."""
        has_index = index is not None and (self.name or self.frame_count > 1)
        prefix = ", ".join(filter(None, [self.name, f"frame {index}" if has_index else ""]))
        return prefix_errors(prefix) if prefix else nullcontext()


@dataclass(frozen=True)
class Frame:
    """One frame. `velocity` (3, x, y, z) is in m/s, with the components as they were measured."""

    velocity: Tensor
    magnitude: Tensor | None
    vencs_m_s: Tensor | None
    mask: Tensor | None
    non_finite_count: int
    unwrapped_count: int = 0


class Scan:
    """Validates every frame of `cycle`, and finds its venc, mean magnitude and mask."""

    def __init__(
        self, cycle: CycleInput, convention: VelocityConvention, use_magnitude: bool
    ) -> None:
        self.cycle = cycle
        self.convention = convention
        self.use_magnitude = use_magnitude
        self.affine = np.eye(4)
        self.labels: Tensor | None = None  # the union of the frames' masks
        self.warnings: list[QualityWarning] = []
        self._wraps: dict[int, Tensor] = {}
        self._vencs_m_s: list[Tensor | None] = []
        self._shape: torch.Size | None = None

        magnitude_sum = torch.zeros(())
        ranges = []
        jumps = []
        speeds = []
        for index in range(cycle.frame_count):
            frame = self._read_stored(index, warn=True)
            self._vencs_m_s.append(frame.vencs_m_s)
            ranges.append(frame.velocity.abs().flatten(1).amax(1))
            speeds.append(float(frame.velocity.abs().mean()))
            jumps.append(_find_largest_jumps(frame.velocity))
            if frame.magnitude is not None:
                magnitude_sum = magnitude_sum + frame.magnitude
            if frame.mask is not None:
                with prefix_errors(cycle.mask_name):
                    labels = resample_labels(frame.mask, frame.velocity.shape[1:])
                self.labels = labels if self.labels is None else self.labels.maximum(labels)
        if self.labels is not None and not self.labels.any():
            raise RelumenError(f"{cycle.mask_name}: is empty")
        # A binary mask, stored as 1 or as 255, names no vessels.
        self.has_vessel_labels = (
            self.labels is not None and len(self.labels[self.labels > 0].unique()) > 1
        )
        has_magnitude = magnitude_sum.min() != magnitude_sum.max()
        self.magnitude = magnitude_sum / cycle.frame_count if has_magnitude else None
        self.range_m_s = float(torch.stack(ranges).max())
        self._vencs_m_s = _select_vencs(self._vencs_m_s, torch.stack(ranges), torch.stack(jumps))
        # A jet near 2 venc looks slow, but its neighbouring frames do not.
        self._first_index = int(
            np.argmin(2 * np.array(speeds) + np.roll(speeds, 1) + np.roll(speeds, -1))
        )

    @property
    def array_axes_matrix(self) -> Matrix:
        """The matrix from a frame's components to those along the array's axes."""
        matrix = self.convention.get_array_axes_matrix(self.affine)
        if self.cycle.encoding is None:
            return matrix
        return np.asarray(matrix @ np.linalg.inv(self.cycle.encoding))

    def unwrap_frames(self, enabled: bool) -> Iterator[Tensor]:
        """Yield each frame's velocity from the slowest on, and keep its wraps for `read_frame`."""
        unwrapper = PhaseUnwrapper(self.magnitude)
        for step in range(self.cycle.frame_count):
            index = (self._first_index + step) % self.cycle.frame_count
            velocity = self._read_stored(index).velocity
            vencs = self._vencs_m_s[index]
            if enabled and vencs is not None:
                previous = self._vencs_m_s[index - 1]
                if previous is None or not previous.equal(vencs):
                    unwrapper = PhaseUnwrapper(self.magnitude)
                counts = unwrapper.find_wraps(velocity / vencs.view(3, 1, 1, 1))
                if unwrapper.is_ambiguous:
                    self.warnings = [AMBIGUOUS_WRAPS]
                if counts.any():
                    self._wraps[index] = counts.to_sparse()
            yield self._add_wraps(index, velocity)

    def read_frame(self, index: int) -> Frame:
        """Return a frame with the wraps from `unwrap_frames`, and with its venc if it has any."""
        frame = self._read_stored(index)
        wraps = self._wraps.get(index)
        return dataclasses.replace(
            frame,
            velocity=self._add_wraps(index, frame.velocity),
            vencs_m_s=None if wraps is None else self._vencs_m_s[index],
            unwrapped_count=0 if wraps is None else len(wraps.values()),
        )

    def _add_wraps(self, index: int, velocity: Tensor) -> Tensor:
        vencs = self._vencs_m_s[index]
        if index not in self._wraps or vencs is None:
            return velocity
        return velocity + 2 * vencs.view(3, 1, 1, 1) * self._wraps[index].to_dense()

    def _read_stored(self, index: int, warn: bool = False) -> Frame:
        volumes = self.cycle.read_frame(index)
        with self.cycle.prefix_errors(index):
            stored = to_float_tensor(volumes["velocity"])
            check_frame_shape(stored.shape)
            if self._shape is not None and stored.shape != self._shape:
                raise RelumenError(
                    f"shape {tuple(stored.shape)} differs from frame 0's {tuple(self._shape)}"
                )
            self._shape = stored.shape
            self.affine = volumes["velocity"].affine.double().numpy()
            stored, non_finite_count = fill_non_finite(stored, "velocity", warn=warn)
            if self.cycle.encoding is not None:
                stored = torch.tensordot(torch.from_numpy(self.cycle.encoding), stored, 1)
            velocity, vencs = self._convert_to_m_s(stored, volumes.get("venc_m_s"))
            magnitude = None
            if self.use_magnitude and "magnitude" in volumes:
                magnitude, count = fill_non_finite(
                    to_float_tensor(volumes["magnitude"]), "magnitude", warn=warn
                )
                check_magnitude_shape(magnitude.shape, stored.shape[1:])
                magnitude = magnitude.reshape_as(stored[0])
                non_finite_count += count
        mask = to_float_tensor(volumes["mask"]) if "mask" in volumes else None
        return Frame(velocity, magnitude, vencs, mask, non_finite_count)

    def _convert_to_m_s(
        self, stored: Tensor, stored_vencs: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the velocity in m/s, and the venc of the settings or else of the file."""
        convention = self.convention
        unit = convention.velocity_unit
        vencs = None if stored_vencs is None else to_float_tensor(stored_vencs)
        if convention.venc_m_s is not None:
            vencs = torch.tensor(convention.venc_m_s).float().expand(3)
        if unit == "rad":
            if stored.min() >= 0 and stored.max() > 1.5 * math.pi:
                raise RelumenError("the phase is never negative; expected -pi to pi, and 0 at rest")
            if convention.venc_m_s is None and stored_vencs is not None:
                convention = dataclasses.replace(convention, venc_m_s=stored_vencs.tolist())
        velocity = stored * torch.from_numpy(convention.m_s_per_unit).float().view(3, 1, 1, 1)
        max_velocity_m_s = float(velocity.abs().max())
        if max_velocity_m_s > MAX_SPEED_M_S:
            raise RelumenError(
                f"read as {unit or 'm/s'}, velocities of up to {max_velocity_m_s:.4g} m/s exceed "
                f"the limit of {MAX_SPEED_M_S:g} m/s; give the right velocity_unit"
            )
        if vencs is not None and not ((vencs > 0) & (vencs <= MAX_SPEED_M_S)).all():
            vencs = None
        if unit is None and not self.cycle.may_exceed_venc:
            _check_not_radians(velocity, vencs)
        return velocity, vencs


def _check_not_radians(velocity: Tensor, vencs_m_s: Tensor | None) -> None:
    """Raise if values without a stated unit exceed their venc but not π, or fill ±π."""
    values = velocity.abs().flatten(1)
    ranges = values.amax(1)
    if ranges.max() > 1.001 * math.pi:
        return
    if vencs_m_s is None:
        evidence = "span -pi to pi"
        is_phase = bool((ranges > 0.999 * math.pi).all())
    else:
        evidence = f"of up to {ranges.max():.3g} exceed the venc of {vencs_m_s.max():.3g} m/s"
        is_phase = bool((ranges > MAX_VENC_OVERSHOOT * vencs_m_s).any())
        if is_phase:  # unless phase noise ends at the venc, as in a scan that was unwrapped
            ratios = values / vencs_m_s[:, None]
            below_count = int(((ratios > 0.9) & (ratios <= 1)).sum(1).min())
            is_phase = below_count < 30 + 4 * int(((ratios > 1) & (ratios <= 1.1)).sum(1).min())
    if is_phase:
        raise RelumenError(
            f"its values {evidence}; give velocity_unit=rad if they are phases, or "
            "velocity_unit=m/s if they are unwrapped velocities"
        )


def _find_largest_jumps(velocity: Tensor) -> Tensor:
    """Return each component's `MIN_EVIDENT_JUMP_COUNT`-th largest difference between neighbours."""
    rows = [torch.zeros(3, MIN_EVIDENT_JUMP_COUNT)]
    for axis in (axis for axis in (1, 2, 3) if velocity.shape[axis] > 1):
        jumps = velocity.diff(dim=axis).abs_().flatten(1)
        rows.append(jumps.topk(min(MIN_EVIDENT_JUMP_COUNT, jumps.shape[1])).values)
    return torch.cat(rows, 1).topk(MIN_EVIDENT_JUMP_COUNT).values[:, -1]


def _select_vencs(
    stored_vencs_m_s: Sequence[Tensor | None], ranges: Tensor, jumps: Tensor
) -> list[Tensor | None]:
    """Return each frame's venc for unwrapping, or None if it has no wraps to correct.

    Args:
        stored_vencs_m_s: Each frame's venc from the settings or the file.
        ranges: The largest absolute value of each frame and component, shaped (frames, 3).
        jumps: A large difference between neighbours, shaped like `ranges`.
    """
    known = [vencs for vencs in stored_vencs_m_s if vencs is not None]
    if len(known) == len(stored_vencs_m_s):
        is_unwrapped = (ranges > MAX_VENC_OVERSHOOT * torch.stack(known)).any()
        return [None if is_unwrapped else vencs for vencs in known]
    # Wrapped values extend to the venc, and jump from there to its negative.
    cycle_ranges = ranges.amax(0)
    is_evident = (jumps > MIN_EVIDENT_JUMP * cycle_ranges).any(0)
    is_evident &= cycle_ranges > cycle_ranges.max() / 3
    if not is_evident.any():
        return [None] * len(stored_vencs_m_s)
    # A component without wraps gets a venc that exceeds all of its differences.
    vencs = cycle_ranges.where(is_evident, (2 * cycle_ranges).maximum(cycle_ranges.max()))
    return [vencs] * len(stored_vencs_m_s)


def check_frame_shape(shape: Sequence[int]) -> None:
    """Raise unless `shape` is (3, x, y, z), with 1 to `MAX_VOXELS` voxels."""
    if len(shape) != 4 or shape[0] != 3 or not 0 < math.prod(shape[1:]) <= MAX_VOXELS:
        raise RelumenError(
            f"expected three components of 1 to {MAX_VOXELS:,} voxels, but got {tuple(shape)}"
        )


def check_magnitude_shape(shape: Sequence[int], grid_shape: Sequence[int]) -> None:
    """Raise unless `shape` is that of one volume on the velocity's grid `grid_shape`."""
    if tuple(shape[-3:]) != tuple(grid_shape) or math.prod(shape[:-3]) != 1:
        raise RelumenError(
            "the magnitude is not on the velocity's grid: expected "
            f"{tuple(grid_shape)}, got {tuple(shape)}"
        )


def to_float_tensor(field: Field) -> Tensor:
    """Convert `field` to a float32 CPU tensor without metadata."""
    if isinstance(field, np.ndarray):
        return torch.from_numpy(np.array(field, np.float32))
    return (field.as_tensor() if isinstance(field, MetaTensor) else field).detach().cpu().float()
