"""Triangle meshes with values at their points: as a viewer, and as a static plot."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from relumen.reporting.plots import Plot, create_plot
from relumen.reporting.viewer import Viewer, compress_bytes, encode_base64

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = NDArray[np.floating]
_MAX_VIEWER_FACE_COUNT = 160_000  # at most 3.5 MB with two maps, and typically half of that
_MAX_PLOT_FACE_COUNT = 40_000
_PLOT_SIZE_PIXELS = 700
_AMBIENT_LIGHT = 0.45


class SurfaceMap(NamedTuple):
    """A value for each point of a surface, coloured from zero to `max_value`."""

    values: Array
    max_value: float


class Surface(NamedTuple):
    """A mesh: `points_mm` (points, 3), outward `faces` (faces, 3), and `maps` by their label."""

    points_mm: Array
    faces: NDArray[np.integer]
    maps: Mapping[str, SurfaceMap]


def simplify_surface(surface: Surface, max_face_count: int) -> Surface:
    """Merge the points in each cell of a grid, until at most `max_face_count` faces remain."""
    points, faces, _ = surface
    starts, ends, _ = points[faces.T]
    edge_mm = np.linalg.norm(starts - ends, axis=1).mean()
    cell_mm = 0.8 * edge_mm * np.sqrt(len(faces) / max_face_count)
    simplified = surface
    while len(simplified.faces) > max_face_count:
        simplified = _cluster_points(surface, cell_mm)
        cell_mm *= 1.2
    return simplified


def create_surface_viewer(title: str, surface: Surface, is_oriented: bool) -> Viewer:
    """Encode `surface`. `is_oriented` is whether its coordinates are anatomical."""
    points, faces, maps = simplify_surface(surface, _MAX_VIEWER_FACE_COUNT)
    centre = (points.min(0) + points.max(0)) / 2
    arrays = [
        (points - centre).astype("<f4"),
        np.diff(faces.ravel(), prepend=0).astype("<i4"),
        *(surface_map.values.astype("<f4") for surface_map in maps.values()),
    ]
    config = {
        "kind": "surface",
        "is_oriented": is_oriented,
        "view_axis": int(np.ptp(points, axis=0).argmin()),
        "maps": [{"label": label, "max_value": item.max_value} for label, item in maps.items()],
    }
    note = ""
    if len(faces) < len(surface.faces):
        note = f"The surface is simplified from {len(surface.faces):,} to {len(faces):,} triangles."
    blobs = [encode_base64(compress_bytes(array.tobytes())) for array in arrays]
    return Viewer(title, note, config, blobs)


def plot_surface(surface: Surface, view_axes: list[int]) -> list[tuple[Plot, "Axes"]]:
    """Plot each map on the shaded surface. `view_axes` are the horizontal and the vertical axis."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    points, faces, maps = simplify_surface(surface, _MAX_PLOT_FACE_COUNT)
    to_camera = np.cross(*np.eye(3)[view_axes])
    corners = points[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    cosines = np.abs(normals @ to_camera) / np.linalg.norm(normals, axis=1).clip(1e-12)
    brightness = _AMBIENT_LIGHT + (1 - _AMBIENT_LIGHT) * cosines
    face_indices, extent = _rasterise_faces(corners[..., view_axes], corners.mean(1) @ to_camera)
    plots = []
    for label, (values, max_value) in maps.items():
        colour_scale = ScalarMappable(Normalize(0, max_value))
        colours = colour_scale.to_rgba(values[faces].mean(1))[:, :3] * brightness[:, None]
        palette = (255 * np.vstack([colours, np.ones(3)])).astype(np.uint8)
        plot, axes = create_plot(label)
        axes.imshow(palette[face_indices], origin="lower", extent=extent)
        plot.figure.colorbar(colour_scale, ax=axes)
        plots.append((plot, axes))
    return plots


def _cluster_points(surface: Surface, cell_mm: float) -> Surface:
    cells = ((surface.points_mm - surface.points_mm.min(0)) / cell_mm).astype(np.int64)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1)
    _, clusters, counts = np.unique(keys, return_inverse=True, return_counts=True)

    def average_clusters(values: Array) -> Array:
        return np.asarray(np.bincount(clusters, values) / counts)

    faces = clusters[surface.faces]
    return Surface(
        np.stack([average_clusters(coordinates) for coordinates in surface.points_mm.T], 1),
        faces[(faces != np.roll(faces, 1, axis=1)).all(1)],
        {
            label: item._replace(values=average_clusters(item.values))
            for label, item in surface.maps.items()
        },
    )


def _rasterise_faces(
    corners_mm: Array, heights: Array
) -> tuple[NDArray[np.int32], tuple[float, float, float, float]]:
    """Return each pixel's highest face of `corners_mm` (faces, 3, 2) or -1, and their extent."""
    low = corners_mm.min((0, 1))
    pixel_mm = (np.ptp(corners_mm, axis=(0, 1)).max() or 1) / _PLOT_SIZE_PIXELS
    corners = ((corners_mm - low) / pixel_mm).astype(int)
    width, height = (corners.max((0, 1)) + 1).tolist()
    image = Image.new("I", (width, height), -1)
    drawing = ImageDraw.Draw(image)
    order = np.argsort(heights)
    for index, polygon in zip(order.tolist(), corners[order].reshape(-1, 6).tolist(), strict=True):
        drawing.polygon(polygon, index)
    left, bottom = low.tolist()
    return np.asarray(image), (left, left + width * pixel_mm, bottom, bottom + height * pixel_mm)
