"""Curves over the cycle, streamlines and maps of the vessels and the wall, for the report."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from monai.data import MetaTensor
from nibabel import affines
from scipy import ndimage

from relumen.flow.haemodynamics.lumen_graph import Array
from relumen.flow.haemodynamics.results import Haemodynamics, Metrics
from relumen.reporting.plots import Plot, create_plot, plot_curves
from relumen.reporting.surface import Surface, SurfaceMap, plot_surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STREAMLINE_COUNT = 300
_STREAMLINE_STEP_COUNT = 40  # in each direction
_MAX_CURVE_COUNT = 8
_MAX_ANNOTATION_COUNT = 40
_MAX_WALL_POINT_COUNT = 30_000
_MAX_OSI = 0.5


class _View(NamedTuple):
    axes: list[int]  # the horizontal and the vertical one
    axis_names: str


def plot_haemodynamics(
    haemodynamics: Haemodynamics, peak: MetaTensor, is_oriented: bool
) -> dict[str, list[Plot]]:
    """Return the report's plots by heading. `peak` is the velocity with the most flow."""
    surface = create_wall_surface(haemodynamics)
    if surface is None:
        return {}
    shortest_axis = np.ptp(surface.points_mm, axis=0).argmin()
    view_axes = [axis for axis in range(3) if axis != shortest_axis]
    view = _View(view_axes, "RAS" if is_oriented else "xyz")
    rows = {"Centrelines": _plot_vessels(haemodynamics, view)} if haemodynamics.curves else {}
    rows["Streamlines and the wall"] = [_plot_streamlines(haemodynamics, peak, view)]
    for plot, axes in plot_surface(surface, view.axes):
        _label_axes(axes, view)
        rows["Streamlines and the wall"].append(plot)
    if haemodynamics.osi is not None:
        rows["Over the cycle"] = _plot_cycle(haemodynamics)
    return rows


def create_wall_surface(haemodynamics: Haemodynamics) -> Surface | None:
    """Return the wall with its mean shear and its OSI, or None if there is no wall."""
    if not haemodynamics.shear:
        return None
    max_shear_pa = float(np.quantile(haemodynamics.mean_shear_pa, 0.99)) or 1.0
    maps = {"Mean wall shear, Pa": SurfaceMap(haemodynamics.mean_shear_pa, max_shear_pa)}
    if haemodynamics.osi is not None:
        maps["Oscillatory shear index"] = SurfaceMap(haemodynamics.osi, _MAX_OSI)
    return Surface(haemodynamics.wall.points_mm, haemodynamics.wall.faces, maps)


def trace_streamlines(velocity: Array, seeds: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """Trace streamlines up- and downstream of `seeds` by the midpoint method.

    Returns:
        Voxel coordinates, shaped (points, seeds, 3), and speeds, shaped (points, seeds).
    """

    def sample_step_and_speed(positions: Array) -> tuple[Array, Array]:
        vectors = np.stack(
            [ndimage.map_coordinates(component, positions.T, order=1) for component in velocity], 1
        )
        speed = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / speed.clip(1e-6) * spacing_mm.min() / spacing_mm, speed[:, 0]

    samples = [(seeds, sample_step_and_speed(seeds)[1])]
    for sign in (-1, 1):
        positions = seeds
        samples.reverse()
        for _ in range(_STREAMLINE_STEP_COUNT):
            midpoints = positions + sign * sample_step_and_speed(positions)[0] / 2
            step, speed = sample_step_and_speed(midpoints)
            positions = positions + sign * step
            samples.append((positions, speed))
    all_positions, all_speeds = zip(*samples, strict=True)
    return np.array(all_positions), np.array(all_speeds)


def _plot_vessels(haemodynamics: Haemodynamics, view: _View) -> list[Plot]:
    """Plot the numbered centrelines, and the pressure along the largest vessels."""
    from matplotlib.collections import LineCollection

    plot, axes = create_plot("Vessel numbers, and mean flow in ml/s")
    stride = 1 + len(haemodynamics.wall.points_mm) // _MAX_WALL_POINT_COUNT
    wall = haemodynamics.wall.points_mm[::stride, view.axes]
    axes.plot(*wall.T, ".", color="0.87", markersize=3, zorder=0)
    centrelines = [
        vessel.segment.points_mm[:, view.axes] for vessel in haemodynamics.network.vessels
    ]
    flows = [row["mean_flow_ml_s"] for row in haemodynamics.vessel_metrics]
    lines = LineCollection(centrelines, array=flows, linewidths=2.5)
    lines.set_clim(0, max(np.abs(flows)))
    axes.add_collection(lines)
    plot.figure.colorbar(lines)
    for index in _select_largest(haemodynamics.vessel_metrics, _MAX_ANNOTATION_COUNT):
        point = np.array(haemodynamics.network.vessels[index].section.plane.point_mm)[view.axes]
        axes.annotate(str(index + 1), tuple(point), color="darkred", fontsize="small")
    _label_axes(axes, view)
    largest = [
        haemodynamics.curves[index] for index in _select_largest(haemodynamics.vessel_metrics)
    ]
    profiles = {
        item.vessel.name: (item.positions_mm - item.positions_mm[0], item.pressure.mean_mmhg)
        for item in largest
        if item.pressure.mean_mmhg is not None
    }
    if not profiles:
        return [plot]
    return [plot, plot_curves("Mean relative pressure, mmHg", "Distance downstream, mm", profiles)]


def _plot_cycle(haemodynamics: Haemodynamics) -> list[Plot]:
    times = np.array(haemodynamics.timing.times)
    label = "Seconds" if haemodynamics.timing.is_known else "Frame"
    indices = {
        haemodynamics.sections[i].plane.name: i
        for i in _select_largest(haemodynamics.plane_metrics)
    }
    curves_by_caption: dict[str, dict[str, Array]] = {
        "Flow, ml/s": {name: haemodynamics.flows_ml_s[:, i] for name, i in indices.items()},
        "Peak velocity, m/s": {name: haemodynamics.peaks_m_s[:, i] for name, i in indices.items()},
        "Wall shear, Pa": {
            name: np.array([frame[key] for frame in haemodynamics.shear])
            for name, key in (("Mean", "mean_pa"), ("95th percentile", "percentile_95_pa"))
        },
    }
    plots = [
        plot_curves(caption, label, {name: (times, values) for name, values in lines.items()})
        for caption, lines in curves_by_caption.items()
        if lines
    ]
    for plot in plots:
        plot.figure.axes[0].axhline(0, color="grey", linewidth=0.5)
    return plots


def _plot_streamlines(haemodynamics: Haemodynamics, peak: MetaTensor, view: _View) -> Plot:
    from matplotlib.collections import LineCollection

    velocity = peak.numpy()
    affine = peak.affine.numpy()
    rng = np.random.default_rng(0)
    indices = np.flatnonzero(velocity.any(0))
    weights = np.linalg.norm(velocity.reshape(3, -1)[:, indices], axis=0).astype(float)
    seed_voxels = np.unravel_index(
        rng.choice(indices, _STREAMLINE_COUNT, p=weights / weights.sum()), peak.shape[1:]
    )
    seeds = np.stack(seed_voxels, 1) + rng.uniform(-0.5, 0.5, (_STREAMLINE_COUNT, 3))
    positions, speeds = trace_streamlines(velocity, seeds, affines.voxel_sizes(affine))
    projected = affines.apply_affine(affine, positions)[..., view.axes]
    segments = np.stack([projected[:-1], projected[1:]], 2).reshape(-1, 2, 2)
    order = np.argsort(speeds[1:], None)  # the fastest are drawn last
    plot, axes = create_plot("Streamlines at the peak of flow, m/s")
    lines = LineCollection(list(segments[order]), array=speeds[1:].ravel()[order], linewidths=0.6)
    axes.add_collection(lines)
    plot.figure.colorbar(lines)
    for index in (
        [] if haemodynamics.has_automatic_planes else _select_largest(haemodynamics.plane_metrics)
    ):
        plane = haemodynamics.sections[index].plane
        point = np.array(plane.point_mm)[view.axes]
        axes.plot(*point, "rx")
        axes.annotate(
            plane.name, tuple(point), (4, 4), textcoords="offset points", parse_math=False
        )
    _label_axes(axes, view)
    return plot


def _label_axes(axes: "Axes", view: _View) -> None:
    x_label, y_label = (f"{view.axis_names[axis]}, mm" for axis in view.axes)
    axes.set(aspect="equal", xlabel=x_label, ylabel=y_label)


def _select_largest(rows: list[Metrics], count: int = _MAX_CURVE_COUNT) -> list[int]:
    """Return the sorted indices of the `count` rows with the largest mean flow."""
    return sorted(np.argsort([-abs(row["mean_flow_ml_s"]) for row in rows])[:count].tolist())
