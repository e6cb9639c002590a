"""The 4D flow report: speed before and after, the wall, and the haemodynamics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.frame_timing import FrameTiming
from relumen.data.quality import QualityWarning
from relumen.data.volume import get_spacing_mm
from relumen.flow.haemodynamics.plots import create_wall_surface, plot_haemodynamics
from relumen.flow.haemodynamics.results import Haemodynamics
from relumen.flow.inference.speed_recorder import SpeedRecorder, compute_speed
from relumen.inference.predictor import Prediction
from relumen.reporting.case_report import Panel, format_provenance, render_report
from relumen.reporting.panels import DisplayAxes, ImagePanel, TablePanel
from relumen.reporting.surface import create_surface_viewer
from relumen.reporting.viewer import MAX_VIEWER_BYTES, Viewer
from relumen.reporting.volume_viewer import VolumeSeries, create_volume_viewer

_PROJECTION_PERCENTILES = (1, 99.9)
_VESSEL_COLUMNS = {
    "number": "No.",
    "vessel": "Vessel",
    "upstream": "Upstream",
    "length_mm": "Length, mm",
    "diameter_mm": "Diameter, mm",
    "mean_flow_ml_s": "Mean flow, ml/s",
    "stroke_volume_ml": "Stroke volume, ml",
    "regurgitant_fraction": "RF",
    "peak_velocity_m_s": "Peak, m/s",
    "pulsatility_index": "PI",
    "resistive_index": "RI",
    "mean_wall_shear_pa": "Wall shear, Pa",
    "mean_pressure_drop_mmhg": "Mean drop, mmHg",
    "peak_pressure_drop_mmhg": "Peak drop, mmHg",
    "pulse_wave_velocity_m_s": "PWV, m/s",
}
_VESSEL_CAPTION = (
    "RF: regurgitant fraction. PI, RI: pulsatility and resistive index. Drop: of pressure, over "
    "the length. PWV: pulse wave velocity. The table of vessels (CSV) says why a pressure or a "
    "PWV is missing."
)
_JUNCTION_COLUMNS = {
    "junction": "Junction",
    "inlets": "Inlets",
    "outlets": "Outlets",
    "inflow_ml_s": "Inflow, ml/s",
    "outflow_ml_s": "Outflow, ml/s",
    "imbalance": "Imbalance",
}
_JUNCTION_CAPTION = "Imbalance: (inflow - outflow) / the larger, if every branch was measured."


def render_flow_report(
    name: str,
    peak: Prediction,
    frame: int,
    provenance: Mapping[str, Any],
    haemodynamics: Haemodynamics | None = None,
    warnings: Sequence[QualityWarning] = (),
    is_oriented: bool = False,
    viewers: Sequence[Viewer] = (),
) -> str:
    """Render the HTML report from `peak`, the prediction for the `frame` with the most flow.

    `is_oriented` is whether the axes of its affine are anatomical.
    """
    measurements = peak.measurements
    spacing = get_spacing_mm(peak.volumes["input"])
    summary_fields = {
        "Input grid": f"{' x '.join(map(str, peak.volumes['input'].shape[1:]))} voxels of "
        f"{' x '.join(f'{size:.2f}' for size in spacing)} mm",
        "Frame shown": f"{frame}, counting from 0",
        "Predicted lumen": f"{measurements['lumen_ml']:.3g} ml",
        "Mean speed in it": f"{measurements['mean_speed_m_s']:.3g} m/s",
        "Peak speed in it": f"{measurements['peak_speed_m_s']:.3g} m/s",
        "Background offset removed, RMS": f"{measurements['background_m_s']:.2g} m/s",
        "Values in this frame that were not finite": f"{measurements['non_finite_voxels']:.0f}",
        **(_format_haemodynamics(haemodynamics) if haemodynamics else {}),
        **format_provenance(provenance),
    }
    note = (
        "The static images show speed in the frame with the most flow, from 0 (black) to "
        f"{_get_speed_window(peak)[1]:.2g} m/s (white) unless their caption says otherwise."
    )
    sections: dict[str, Sequence[Panel]] = {**_create_image_sections(peak, is_oriented)}
    if haemodynamics:
        sections |= _create_tables(haemodynamics)
        sections |= plot_haemodynamics(haemodynamics, peak.volumes["velocity"], is_oriented)
    return render_report(name, note, sections, summary_fields, warnings, viewers)


def create_flow_viewers(
    speeds: SpeedRecorder,
    peak: Prediction,
    frame: int,
    timing: FrameTiming,
    haemodynamics: Haemodynamics | None,
    is_oriented: bool,
) -> list[Viewer]:
    """Create the viewers of speed, which starts at the `frame` of `peak`, and of the wall."""
    surface = create_wall_surface(haemodynamics) if haemodynamics else None
    wall_viewers = [create_surface_viewer("Vessel wall", surface, is_oriented)] if surface else []
    window = _get_speed_window(peak)
    series = VolumeSeries(
        "Speed",
        "m/s",
        speeds.read_frame,
        peak.volumes["velocity"].affine.numpy(),
        is_oriented,
        window,
        residual_limit=window[1] / 2,
        frame_labels=[
            f"Frame {index}, {time_s:.3g} s" if timing.is_known else f"Frame {index}"
            for index, time_s in enumerate(timing.times)
        ],
        initial_frame=frame,
        roi=speeds.roi,
        focus=_find_focus(peak.volumes["mask"].numpy()),
    )
    max_bytes = MAX_VIEWER_BYTES - sum(viewer.byte_count for viewer in wall_viewers)
    return [create_volume_viewer(series, max_bytes), *wall_viewers]


def _get_speed_window(peak: Prediction) -> tuple[float, float]:
    return 0.0, peak.measurements["peak_speed_m_s"] or 1.0


def _find_focus(mask: NDArray[np.bool_]) -> list[int]:
    """Return a voxel of the lumen, with even indices, whose planes show much of the lumen."""
    lumen = mask[::2, ::2, ::2]
    scores = lumen * sum(lumen.sum(axes, keepdims=True) for axes in ((1, 2), (0, 2), (0, 1)))
    return [2 * int(index) for index in np.unravel_index(scores.argmax(), lumen.shape)]


def _create_image_sections(peak: Prediction, is_oriented: bool) -> dict[str, list[ImagePanel]]:
    """Create the slices with the most lumen, and the maximum projections."""
    input_velocity = peak.volumes["input"].numpy()
    input_speed = compute_speed(input_velocity)
    # The maximum of noise along a ray can exceed all flow. Unlike flow, noise cancels in a mean.
    smoothed_velocity = ndimage.uniform_filter(input_velocity, (1, 3, 3, 3), mode="constant")
    smoothed_speed = compute_speed(smoothed_velocity)
    result_speed = compute_speed(peak.volumes["velocity"].numpy())
    mask = peak.volumes["mask"].numpy()
    window = _get_speed_window(peak)
    input_axes = DisplayAxes(peak.volumes["input"].affine.numpy(), is_oriented)
    result_axes = DisplayAxes(peak.volumes["velocity"].affine.numpy(), is_oriented)
    sections = {}
    for plane, axis in input_axes.list_planes().items():
        other_axes = tuple(other for other in range(3) if other != axis)
        index = int(np.count_nonzero(mask[::2, ::2, ::2], other_axes).argmax())
        lumen = mask.take(2 * index, axis).astype(np.float32)
        projection = smoothed_speed.max(axis)
        black, white = np.percentile(projection, _PROJECTION_PERCENTILES).tolist()
        caption = f"Smoothed input, maximum projection, {black:.2g} to {white:.2g} m/s"
        sections[plane] = [
            input_axes.create_panel(
                f"Input, slice {index}", input_speed.take(index, axis), axis, window
            ),
            result_axes.create_panel("Result", result_speed.take(2 * index, axis), axis, window),
            result_axes.create_panel("Predicted lumen", lumen, axis, (0.0, 1.0)),
            input_axes.create_panel(caption, projection, axis, (black, white)),
            result_axes.create_panel(
                "Result, maximum projection", result_speed.max(axis), axis, window
            ),
        ]
    return sections


def _create_tables(haemodynamics: Haemodynamics) -> dict[str, list[Panel]]:
    """Create the tables of vessels and junctions, without columns that are empty."""
    tables: dict[str, list[Panel]] = {}
    for heading, caption, columns, rows in (
        ("Vessels", _VESSEL_CAPTION, _VESSEL_COLUMNS, haemodynamics.vessel_metrics),
        ("Junctions", _JUNCTION_CAPTION, _JUNCTION_COLUMNS, haemodynamics.junction_metrics),
    ):
        if keys := [key for key in columns if any(row.get(key, "") != "" for row in rows)]:
            cells = [[_format_cell(row.get(key, "")) for key in keys] for row in rows]
            tables[heading] = [TablePanel(caption, [[columns[key] for key in keys], *cells])]
    return tables


def _format_cell(value: str | float) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _format_haemodynamics(haemodynamics: Haemodynamics) -> dict[str, str]:
    summary_fields = {}
    if not haemodynamics.has_automatic_planes:
        mean_flows = haemodynamics.timing.weights @ haemodynamics.flows_ml_s
        for section, flow in zip(haemodynamics.sections, mean_flows, strict=True):
            text = f"{flow:.3g} ml/s, over {section.area_mm2:.3g} mm²"
            if section.is_truncated:
                text += ", cut off by the field of view"
            summary_fields[f"Mean flow through {section.plane.name}"] = text
    means = haemodynamics.summarise()
    if "mean_wall_shear_pa" in means:
        summary_fields["Mean wall shear"] = f"{means['mean_wall_shear_pa']:.3g} Pa"
    if "mean_osi" in means:
        summary_fields["Mean oscillatory shear index"] = f"{means['mean_osi']:.2f}"
    return summary_fields
