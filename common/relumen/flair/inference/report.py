"""The FLAIR report: the input, the result and the residual, in three planes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.quality import QualityWarning
from relumen.data.volume import compute_bounding_box, get_spacing_mm, has_orientation
from relumen.reporting.case_report import format_provenance, render_report
from relumen.reporting.panels import DisplayAxes
from relumen.reporting.volume_viewer import FrameVoxels, VolumeSeries, create_volume_viewer

_OFF_CENTRE_MM = (12.0, 0.0, 15.0)  # off the midline, and at the height of the ventricles
_ROI_MARGIN_VOXELS = 4
_MEASUREMENT_LABELS = {
    "intensity_offset": "Intensity of zero signal",
    "tissue_intensity": "Typical tissue intensity, above zero signal",
    "noise_sigma": "Estimated noise (median in tissue)",
    "removed_rms": "Removed (RMS in tissue)",
    "non_finite_voxels": "Voxels that were not finite, set to 0",
}


def render_flair_report(
    name: str,
    scan: MetaTensor,
    denoised: MetaTensor,
    measurements: Mapping[str, float],
    provenance: Mapping[str, Any],
    warnings: Sequence[QualityWarning] = (),
    *,
    with_viewer: bool = True,
) -> str:
    """Render the HTML report of one case. Without the viewer, it has static images alone."""
    offset = measurements.get("intensity_offset", 0.0)
    tissue_intensity = measurements["tissue_intensity"]
    window = (offset, offset + 1.8 * tissue_intensity)
    residual_limit = 3 * measurements["removed_rms"] or 1.0
    frame = FrameVoxels(denoised.numpy(), scan.numpy())
    axes = DisplayAxes(scan.affine.numpy(), has_orientation(scan))
    tissue_mask = frame.result > offset + tissue_intensity / 2
    focus = _choose_slices(tissue_mask, axes)
    sections = {}
    for plane, axis in axes.list_planes().items():
        before = scan.numpy().take(focus[axis], axis)
        after = frame.result.take(focus[axis], axis)
        residual_caption = f"Residual, from {-residual_limit:.3g} to {residual_limit:.3g}"
        sections[plane] = [
            axes.create_panel("Input", before, axis, window),
            axes.create_panel("Result", after, axis, window),
            axes.create_panel(
                residual_caption, before - after, axis, (-residual_limit, residual_limit)
            ),
        ]
    series = VolumeSeries(
        "Input, result and residual",
        "",
        lambda _: frame,
        scan.affine.numpy(),
        axes.is_oriented,
        window,
        residual_limit,
        roi=compute_bounding_box(tissue_mask, _ROI_MARGIN_VOXELS) if tissue_mask.any() else None,
        focus=focus,
    )
    viewers = [create_volume_viewer(series)] if with_viewer else []
    note = (
        "The residual should look like noise and show no anatomy. Values are in the scan's units."
    )
    summary_fields = _format_summary(scan, measurements) | format_provenance(provenance)
    return render_report(name, note, sections, summary_fields, warnings, viewers)


def _choose_slices(tissue_mask: NDArray[np.bool_], axes: DisplayAxes) -> list[int]:
    """Return an index along each array axis, near the centroid of `tissue_mask`."""
    indices = [0, 0, 0]
    for display_axis, axis in enumerate(axes.array_axes):
        planes = np.moveaxis(tissue_mask, axis, 0)[:, ::2, ::2]
        profile = planes.sum((1, 2)) + 1e-9
        centroid = np.average(np.arange(len(profile)), weights=profile)
        shift = min(_OFF_CENTRE_MM[display_axis] / axes.spacing_mm[display_axis], len(profile) / 10)
        position = centroid - shift if axes.is_flipped[display_axis] else centroid + shift
        indices[axis] = int(np.clip(round(position), 0, len(profile) - 1))
    return indices


def _format_summary(scan: MetaTensor, measurements: Mapping[str, float]) -> dict[str, str]:
    shape = " x ".join(map(str, scan.shape))
    spacing = " x ".join(f"{size_mm:.2f}" for size_mm in get_spacing_mm(scan))
    return {
        "Grid": f"{shape} voxels of {spacing} mm",
        **{
            label: f"{measurements[key]:.4g}"
            for key, label in _MEASUREMENT_LABELS.items()
            if key in measurements
        },
    }
