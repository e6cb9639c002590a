"""High-resolution flows in memory, stored only at the voxels that intersect the lumen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from relumen.data.flow_series import FlowSeries
from relumen.errors import RelumenError
from relumen.flow.data.discovery import PairFiles
from relumen.flow.data.velocity_convention import validate_velocity_range
from relumen.io.flow.hdf5 import open_flow_hdf5

_MAX_PATCH_CENTRE_COUNT = 5000


@dataclass(frozen=True)
class SparseReferenceFlow:
    """Holds a reference flow as a table with one row for each voxel that intersects the lumen."""

    subject: str
    rows: Tensor  # (x, y, z): each voxel's row in `values`, which is 0 outside the lumen
    values: Tensor  # (frames, rows, 4): velocity in m/s, and the lumen fraction
    lumen_voxels: Tensor  # (count, 3): a sample of the voxels to centre patches on
    spacing_mm: Tensor
    scan: Tensor | None  # (frames, 3 or 4, x / 2, y / 2, z / 2): velocity, and optional magnitude

    def gather_channels(self, frame: int, rows: Tensor) -> Tensor:
        """Return the velocity and lumen fraction at `rows`, shaped (4, *rows.shape)."""
        values = self.values[frame].index_select(0, rows.flatten())
        return values.T.float().contiguous().view(4, *rows.shape)


def load_reference(files: PairFiles) -> SparseReferenceFlow:
    """Read a reference flow and, if it has one, its stored scan."""
    with open_flow_hdf5(files.reference_path, with_mask=True) as reference:
        assert reference.mask is not None
        support_mask = np.zeros(reference.shape, bool)
        lumen_mask = np.zeros(reference.shape, bool)
        for frame in range(reference.mask.shape[0]):
            lumen_fraction = reference.mask[frame]
            support_mask |= lumen_fraction > 0
            lumen_mask |= lumen_fraction >= 0.5
        indices = np.flatnonzero(support_mask)
        values = np.zeros((reference.frame_count, len(indices) + 1, 4), np.float16)
        for frame in range(reference.frame_count):
            velocity = reference.read_velocity(frame).reshape(3, -1)[:, indices]
            values[frame, 1:, :3] = validate_velocity_range(velocity, files.reference_path).T
            values[frame, 1:, 3] = reference.mask[frame].ravel()[indices].clip(0, 1)
    if not len(indices):
        raise RelumenError(f"{files.reference_path}: `mask` is empty")
    rows = np.zeros(reference.shape, np.int32)
    rows.flat[indices] = np.arange(1, len(indices) + 1)
    centres = np.argwhere(lumen_mask if lumen_mask.any() else support_mask)
    stride = len(centres) // _MAX_PATCH_CENTRE_COUNT + 1
    return SparseReferenceFlow(
        files.subject,
        torch.from_numpy(rows),
        torch.from_numpy(values),
        torch.from_numpy(centres[::stride].copy()),
        torch.from_numpy(reference.spacing_mm).float(),
        _load_scan(files.scan_path, reference) if files.scan_path else None,
    )


def check_pair(scan: FlowSeries, reference: FlowSeries) -> None:
    """Raise unless `scan` has the frames of `reference` at half its size, rounded up or down."""
    is_half_size = all(
        abs(2 * lr_size - hr_size) <= 1
        for lr_size, hr_size in zip(scan.shape, reference.shape, strict=True)
    )
    if scan.frame_count != reference.frame_count or not is_half_size:
        raise RelumenError(
            f"{scan.path}: has {scan.frame_count} frames of {scan.shape}, expected "
            f"{reference.path.name}'s {reference.frame_count} frames of "
            f"{reference.shape} at half the "
            "resolution"
        )


def _load_scan(path: Path, reference: FlowSeries) -> Tensor:
    with open_flow_hdf5(path) as scan:
        check_pair(scan, reference)
        frames = []
        for frame in range(scan.frame_count):
            velocity = validate_velocity_range(scan.read_velocity(frame), path)
            magnitude = scan.read_magnitude(frame)
            frames.append(velocity if magnitude is None else np.concatenate([velocity, magnitude]))
    return torch.from_numpy(np.stack(frames))
