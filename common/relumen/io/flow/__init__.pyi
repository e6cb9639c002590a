from .hdf5 import (
    get_grid_datasets,
    get_stored_vencs,
    get_timing_datasets,
    open_flow_hdf5,
    open_flow_hdf5_writer,
    split_components,
)
from .mask import find_mask_file, open_flow_mask
from .nifti import open_flow_nifti, open_flow_nifti_writer
from .paraview import open_paraview_writer, open_polydata_writer
from .planes import Plane, format_plane_row, read_planes

__all__ = [
    "Plane",
    "find_mask_file",
    "format_plane_row",
    "get_grid_datasets",
    "get_stored_vencs",
    "get_timing_datasets",
    "open_flow_hdf5",
    "open_flow_hdf5_writer",
    "open_flow_mask",
    "open_flow_nifti",
    "open_flow_nifti_writer",
    "open_paraview_writer",
    "open_polydata_writer",
    "read_planes",
    "split_components",
]
