from .corrections import get_correction_terms
from .flow import DicomFlow, find_flows, parse_directions
from .pet import PetSeries
from .results import open_flow_writer, write_mr, write_pet
from .selection import (
    format_series_list,
    log_skipped_series,
    matches_description,
    prefer_series,
    select_series,
)
from .series import Series, find_series, read_dicom_contents
from .stack import ImageStack, is_one_volume, is_volume, select_magnitude_images

__all__ = [
    "DicomFlow",
    "ImageStack",
    "PetSeries",
    "Series",
    "find_flows",
    "find_series",
    "format_series_list",
    "get_correction_terms",
    "is_one_volume",
    "is_volume",
    "log_skipped_series",
    "matches_description",
    "open_flow_writer",
    "parse_directions",
    "prefer_series",
    "read_dicom_contents",
    "select_magnitude_images",
    "select_series",
    "write_mr",
    "write_pet",
]
