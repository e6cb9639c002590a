from .artery_graphs import Artery, ArteryGraph, read_artery_graphs
from .atomic import collect_ancestor_paths, remove_stale_staging, stage_files, write_bytes
from .data_list import is_data_list, read_data_list
from .discovery import create_no_input_error, find_files, list_files, list_niftis, walk_directory
from .hdf5 import open_hdf5
from .json_file import encode_json_object, read_json_object
from .nifti import (
    get_nifti_stem,
    has_conflicting_affines,
    read_nifti,
    read_nifti_frames,
    read_nifti_header,
    write_nifti,
)
from .table_reader import parse_number, read_table
from .table_writer import print_table, write_csv
from .vtk_polylines import write_polylines
from .weights import (
    blend_weights,
    find_weights,
    load_weights,
    read_tensors,
    save_weights,
    write_tensors,
)

__all__ = [
    "Artery",
    "ArteryGraph",
    "blend_weights",
    "collect_ancestor_paths",
    "create_no_input_error",
    "encode_json_object",
    "find_files",
    "find_weights",
    "get_nifti_stem",
    "has_conflicting_affines",
    "is_data_list",
    "list_files",
    "list_niftis",
    "load_weights",
    "open_hdf5",
    "parse_number",
    "print_table",
    "read_artery_graphs",
    "read_data_list",
    "read_json_object",
    "read_nifti",
    "read_nifti_frames",
    "read_nifti_header",
    "read_table",
    "read_tensors",
    "remove_stale_staging",
    "save_weights",
    "stage_files",
    "walk_directory",
    "write_bytes",
    "write_csv",
    "write_nifti",
    "write_polylines",
    "write_tensors",
]
