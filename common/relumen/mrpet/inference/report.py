"""The MR-PET report: projections of the angiogram, slices of the PET, and the fit to the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.quality import QualityWarning
from relumen.data.volume import compute_bounding_box
from relumen.inference.predictor import Prediction
from relumen.mrpet.data.pet_acquisition import PetImage
from relumen.mrpet.inference.predictor import is_oriented
from relumen.reporting.case_report import format_provenance, render_report
from relumen.reporting.panels import DisplayAxes, ImagePanel
from relumen.reporting.viewer import MAX_VIEWER_BYTES, Viewer
from relumen.reporting.volume_viewer import FrameVoxels, VolumeSeries, create_volume_viewer

Voxels = NDArray[np.float32]
# The label and the format of each measurement in the summary table.
_SUMMARY_FIELDS = {
    "mr_acceleration": ("MR acceleration", ".3g"),
    "mr_slab_count": ("MR slabs or slices", "d"),
    "mr_frame_count": ("MR frames, shown as their sum", "d"),
    "mr_departure": ("MR relative data residual", ".1%"),
    "mr_noise_share": ("MR relative data residual of noise alone", ".1%"),
    "pet_counts": ("PET counts", ",.0f"),
    "pet_count_ratio": ("PET expected counts / measured counts", ".1%"),
    "pet_misfit": ("PET squared residual / Poisson variance; noise alone gives 1", ".2f"),
    "pet_motion_mm": ("Maximum corrected PET motion, mm", ".1f"),
    "mr_non_finite_voxels": ("Non-finite MR voxels", ",.0f"),
    "pet_non_finite_voxels": ("Non-finite PET voxels", ",.0f"),
    "pet_dead_share": ("Dead PET bins", ".1%"),
}
_HYPOPERFUSION_TITLE = (
    "Hypoperfusion, from 0 to 1, learned from a simulated flow tracer; the same slices"
)
_HYPOPERFUSION_THRESHOLD = 0.5
_WINDOW_PERCENTILE = 99.9
_ROI_THRESHOLD = 0.1  # as a fraction of the window
_ROI_MARGIN_VOXELS = 4
_RESIDUAL_PERCENTILE = 99


def render_mrpet_report(
    name: str,
    prediction: Prediction,
    pet_unit: str,
    notes: Sequence[str],
    provenance: Mapping[str, Any],
    warnings: Sequence[QualityWarning] = (),
    *,
    scans: Mapping[str, Any] | None = None,
    with_viewer: bool = True,
) -> str:
    """Render the HTML report of one case.

    Args:
        name: The case's name.
        prediction: The result.
        pet_unit: Empty if the case has no PET.
        notes: Sentences on the reconstruction.
        provenance: The run's description.
        warnings: The case's warnings.
        scans: The predictor's input. It gives the orientation, which is otherwise taken as
            unknown, and the viewers' input and residual if a scan is an image.
        with_viewer: Whether the page has interactive views.
    """
    volumes = prediction.volumes
    scans = scans or {}
    sections = {}
    if "mra" in volumes:
        sections["MR, maximum projections"] = _create_panels(
            volumes["mra"], is_oriented(scans.get("mr")), lambda voxels, axis: voxels.max(axis)
        )
    if "pet" in volumes:
        sections |= _create_pet_sections(
            volumes["pet"], volumes.get("hypoperfusion"), is_oriented(scans.get("pet"))
        )
    summary = {"Method": provenance["settings"]["method"]}
    if pet_unit:
        summary["PET unit"] = pet_unit
    for key, (label, format_spec) in _SUMMARY_FIELDS.items():
        if key in prediction.measurements:
            summary[label] = format(prediction.measurements[key], format_spec)
    summary |= format_provenance(provenance)
    viewers = _create_viewers(volumes, scans, pet_unit) if with_viewer else []
    return render_report(name, " ".join(notes), sections, summary, warnings, viewers)


def _create_viewers(
    volumes: Mapping[str, MetaTensor], scans: Mapping[str, Any], pet_unit: str
) -> list[Viewer]:
    """Create the angiogram's viewer and the PET's, which gets at most half of a shared page."""
    viewers = []
    if "pet" in volumes:
        series = _create_series(f"PET (unit: {pet_unit})", volumes["pet"], scans.get("pet"))
        max_bytes = MAX_VIEWER_BYTES // 2 if "mra" in volumes else MAX_VIEWER_BYTES
        viewers.append(create_volume_viewer(series, max_bytes))
    if "mra" in volumes:
        series = _create_series("Angiogram", volumes["mra"], scans.get("mr"), is_angiogram=True)
        max_bytes = MAX_VIEWER_BYTES - sum(viewer.byte_count for viewer in viewers)
        viewers.insert(0, create_volume_viewer(series, max_bytes))
    return viewers


def _create_series(
    title: str, result: MetaTensor, scan: Any, is_angiogram: bool = False
) -> VolumeSeries:
    """Describe `result`, starting at its brightest frame. `scan` is the input if it is an image."""
    frames = _get_frames(result)
    image = scan.frames if isinstance(scan, PetImage) else scan
    is_comparable = isinstance(image, MetaTensor) and _is_comparable(image, result)
    inputs = _get_frames(image) if is_comparable else None

    def read_frame(index: int) -> FrameVoxels:
        return FrameVoxels(frames[index], None if inputs is None else inputs[index])

    initial_frame = int(frames.sum((1, 2, 3)).argmax())
    voxels = frames[initial_frame]
    projection = voxels.max(int(np.argmin(voxels.shape)))
    black = min(0.0, float(projection.min()))
    white = float(np.percentile(projection, _WINDOW_PERCENTILE) or projection.max() or 1)
    foreground = voxels > black + _ROI_THRESHOLD * (white - black)
    return VolumeSeries(
        title,
        "",
        read_frame,
        result.affine.numpy(),
        is_oriented(scan),
        (black, white),
        residual_limit=1.0
        if inputs is None
        else _compute_residual_limit(voxels, inputs[initial_frame]),
        frame_labels=[f"Frame {index}" for index in range(len(frames))],
        initial_frame=initial_frame,
        roi=compute_bounding_box(foreground, _ROI_MARGIN_VOXELS) if foreground.any() else None,
        starts_with_projection=is_angiogram,
    )


def _is_comparable(image: MetaTensor, result: MetaTensor) -> bool:
    """Return whether `result` has the frames of `image`, on its grid or at twice its matrix."""
    factors = np.divide(result.shape[-3:], image.shape[-3:])
    return (
        set(factors) <= {1, 2}
        and len(_get_frames(image)) == len(_get_frames(result))
        and np.allclose(result.affine.numpy() * [*factors, 1], image.affine.numpy(), atol=1e-2)
    )


def _compute_residual_limit(result: Voxels, image: Voxels) -> float:
    """Return a high percentile of the absolute residual. `result` may be on a finer grid."""
    factors = np.floor_divide(result.shape, image.shape)
    residual = image[::2, ::2, ::2] - result[tuple(slice(None, None, 2 * f) for f in factors)]
    magnitudes = np.abs(residual[np.isfinite(residual) & (residual != 0)])
    return float(np.percentile(magnitudes, _RESIDUAL_PERCENTILE)) if magnitudes.size else 1.0


def _get_frames(volume: MetaTensor) -> Voxels:
    return np.asarray(volume.numpy(), np.float32).reshape(-1, *volume.shape[-3:])


def _create_pet_sections(
    pet: MetaTensor, hypoperfusion: MetaTensor | None, is_pet_oriented: bool
) -> dict[str, list[ImagePanel]]:
    """Create the slices with the most hypoperfusion if there is any, or else the most uptake."""
    if hypoperfusion is not None and hypoperfusion.max() > _HYPOPERFUSION_THRESHOLD:
        weights = hypoperfusion.numpy()
    else:
        weights = pet.sum(0).numpy()
    slice_indices = [int(weights.sum(axes).argmax()) for axes in ((1, 2), (0, 2), (0, 1))]

    def extract_slice(voxels: Voxels, axis: int) -> Voxels:
        return np.asarray(voxels.take(slice_indices[axis], axis))

    sections = {
        "PET, slices of the sum of frames": _create_panels(pet, is_pet_oriented, extract_slice)
    }
    if hypoperfusion is not None:
        panels = _create_panels(hypoperfusion, is_pet_oriented, extract_slice)
        sections[_HYPOPERFUSION_TITLE] = [panel._replace(window=(0, 1)) for panel in panels]
    return sections


def _create_panels(
    volume: MetaTensor, is_volume_oriented: bool, reduce_axis: Callable[[Voxels, int], Voxels]
) -> list[ImagePanel]:
    """Create one panel per plane from the sum of the frames."""
    voxels = _get_frames(volume).sum(0)
    axes = DisplayAxes(volume.affine.numpy(), is_volume_oriented)
    panels = []
    for plane, axis in axes.list_planes().items():
        pixels = reduce_axis(voxels, axis)
        if min(pixels.shape) > 1:
            window = (0.0, float(np.percentile(pixels, _WINDOW_PERCENTILE)))
            panels.append(axes.create_panel(plane, pixels, axis, window))
    return panels
