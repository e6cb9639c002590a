from .batch_index import CaseSummary, IndexColumn, write_batch_index
from .case_report import format_provenance, render_report
from .panels import DisplayAxes
from .plots import Plot, create_plot, plot_curves, plot_point_cloud
from .surface import Surface, SurfaceMap, create_surface_viewer, plot_surface
from .thumbnail import render_thumbnail
from .viewer import Viewer
from .volume_viewer import FrameVoxels, VolumeSeries, create_volume_viewer

__all__ = [
    "CaseSummary",
    "DisplayAxes",
    "FrameVoxels",
    "IndexColumn",
    "Plot",
    "Surface",
    "SurfaceMap",
    "Viewer",
    "VolumeSeries",
    "create_plot",
    "create_surface_viewer",
    "create_volume_viewer",
    "format_provenance",
    "plot_curves",
    "plot_point_cloud",
    "plot_surface",
    "render_report",
    "render_thumbnail",
    "write_batch_index",
]
