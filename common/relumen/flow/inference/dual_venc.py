"""Dual-venc unwrapping of a user's measured low- and high-venc scans."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from relumen.data.flow_series import FlowSeries
from relumen.errors import RelumenError
from relumen.flow.data.velocity_convention import (
    VelocityConvention,
    require_unit,
    validate_velocity_range,
)
from relumen.flow.inference.cases import FlowCase, find_flow_cases
from relumen.flow.inference.scan import MAX_VENC_OVERSHOOT
from relumen.inference.cases import InvalidCase
from relumen.io.atomic import collect_ancestor_paths, stage_files
from relumen.io.flow.hdf5 import (
    SUFFIXES,
    get_grid_datasets,
    get_stored_vencs,
    get_timing_datasets,
    open_flow_hdf5_writer,
    split_components,
)
from relumen.physics.phase_contrast import unwrap_dual_venc

_ORDER_MESSAGE = "the low-venc scan comes first"


def unwrap_files(
    low: Path,
    high: Path,
    output: Path,
    low_venc_m_s: float | None = None,
    high_venc_m_s: float | None = None,
    velocity_unit: str | None = None,
) -> None:
    """Write the unwrapped scan as HDF5 in m/s, with its components in their stored order."""
    if output.suffix.lower() not in SUFFIXES:
        raise RelumenError(f"{output}: the output is HDF5, so its name must end in .h5")
    if velocity_unit == "rad" and None in (low_venc_m_s, high_venc_m_s):
        raise RelumenError("velocity_unit: rad needs both low_venc_m_s and high_venc_m_s")
    scales = [
        VelocityConvention(velocity_unit, venc).m_s_per_unit.item(0)
        for venc in (low_venc_m_s, high_venc_m_s)
    ]
    cases = [_find_single_case(low), _find_single_case(high)]
    with cases[0].open() as low_series, cases[1].open() as high_series:
        _check_pair(low_series, high_series, velocity_unit)
        vencs = (
            np.full((low_series.frame_count, 3), low_venc_m_s)
            if low_venc_m_s
            else get_stored_vencs(low_series)
        )
        if vencs is None:
            raise RelumenError(f"{low}: has no stored venc; give low_venc_m_s")
        high_vencs = high_venc_m_s or get_stored_vencs(high_series)
        if high_vencs is not None and np.any(vencs >= high_vencs):
            raise RelumenError(
                f"{low}: its venc is not below that of {high.name}; {_ORDER_MESSAGE}"
            )
        datasets = get_grid_datasets(low_series.affine, dx=low_series.metadata.get("dx"))
        datasets |= {"low_venc": vencs}
        datasets |= get_timing_datasets(low_series.timing)
        encoding = (
            np.eye(3, dtype=np.float32) if low_series.encoding is None else low_series.encoding
        )
        with (
            stage_files(
                output.parent, collect_ancestor_paths(cases[0].inputs + cases[1].inputs)
            ) as staging_directory,
            open_flow_hdf5_writer(
                staging_directory / output.name, low_series.frame_count, datasets
            ) as write_frame,
        ):
            for frame, venc in enumerate(torch.tensor(vencs).float().view(-1, 3, 1, 1, 1)):
                wrapped, high_venc_velocity = (
                    _read_measured(series, frame, scale, encoding)
                    for series, scale in zip((low_series, high_series), scales, strict=True)
                )
                if torch.any(wrapped.abs() > MAX_VENC_OVERSHOOT * venc):
                    raise RelumenError(
                        f"{low}: has velocities of up to {wrapped.abs().max():.3g} m/s, above the "
                        f"venc of {venc.max():.3g} m/s; {_ORDER_MESSAGE}"
                    )
                unwrapped = unwrap_dual_venc(wrapped, high_venc_velocity, venc).numpy()
                volumes = split_components(np.tensordot(np.linalg.inv(encoding), unwrapped, 1))
                magnitude = low_series.read_magnitude(frame)
                write_frame(frame, volumes | ({} if magnitude is None else {"mag": magnitude[0]}))


def _read_measured(
    series: FlowSeries, frame: int, m_s_per_unit: float, encoding: NDArray[np.float32]
) -> torch.Tensor:
    velocity = validate_velocity_range(series.read_velocity(frame) * m_s_per_unit, series.path)
    return torch.from_numpy(np.tensordot(encoding, velocity, 1))


def _find_single_case(path: Path) -> FlowCase:
    first, *others = find_flow_cases(path)
    if others:
        raise RelumenError(f"{path}: expected one case, got {len(others) + 1}")
    if isinstance(first, InvalidCase):
        raise first.error
    return first


def _check_pair(low_series: FlowSeries, high_series: FlowSeries, velocity_unit: str | None) -> None:
    for series in (low_series, high_series):
        require_unit(series, velocity_unit)
    has_same_shape = (low_series.frame_count, low_series.shape) == (
        high_series.frame_count,
        high_series.shape,
    )
    if not has_same_shape or not np.allclose(low_series.affine, high_series.affine, atol=1e-2):
        raise RelumenError(
            f"{high_series.path}: its frame count, shape or affine differs from {low_series.path}"
        )
