from .flow_series import FlowSeries, LazyFrameSeries
from .frame_timing import FrameTiming
from .kspace import RawMr, RawMrSeries, check_size
from .quality import CaseStatus, QualityCheckError, QualityWarning, get_status, log_warnings
from .sinogram import Scanner, Segment, Sinogram
from .subsampling import subsample
from .volume import (
    compute_bounding_box,
    create_volume,
    get_axis_directions,
    get_spacing_mm,
    has_orientation,
    is_same_grid,
    mark_orientation,
    reorient_like,
    reorient_to_ras,
    to_volume,
)

__all__ = [
    "CaseStatus",
    "FlowSeries",
    "FrameTiming",
    "LazyFrameSeries",
    "QualityCheckError",
    "QualityWarning",
    "RawMr",
    "RawMrSeries",
    "Scanner",
    "Segment",
    "Sinogram",
    "check_size",
    "compute_bounding_box",
    "create_volume",
    "get_axis_directions",
    "get_spacing_mm",
    "get_status",
    "has_orientation",
    "is_same_grid",
    "log_warnings",
    "mark_orientation",
    "reorient_like",
    "reorient_to_ras",
    "subsample",
    "to_volume",
]
