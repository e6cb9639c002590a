"""The self-contained HTML report of a case or a study."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from relumen.data.quality import QualityWarning, get_status
from relumen.reporting.panels import ImagePanel, TablePanel
from relumen.reporting.plots import Plot
from relumen.reporting.rendering import render_template
from relumen.reporting.viewer import Viewer, compress_bytes, encode_base64

__all__ = ["ImagePanel", "Panel", "TablePanel", "format_provenance", "render_report"]

Panel = ImagePanel | Plot | TablePanel
_MAX_TOTAL_PIXEL_COUNT = 1_800_000  # of the images of a page with viewers: at most 2.4 MB


class _Figure(NamedTuple):
    caption: str
    png_base64: str
    width: float
    height: float
    edge_labels: str = ""


def render_report(
    title: str,
    note: str,
    sections: Mapping[str, Sequence[Panel]],
    summary_fields: Mapping[str, str],
    warnings: Sequence[QualityWarning] | None = None,
    viewers: Sequence[Viewer] = (),
) -> str:
    """Render one HTML page, which needs no other file and no network.

    Args:
        title: The page's heading.
        note: A paragraph below the status.
        sections: A row of panels for each heading.
        summary_fields: The rows of the summary table.
        warnings: The case's warnings. With None, the page has no status.
        viewers: The interactive views. Without any, the page has no script.
    """
    image_count = sum(isinstance(panel, ImagePanel) for row in sections.values() for panel in row)
    max_pixel_count = _MAX_TOTAL_PIXEL_COUNT / max(image_count, 1) if viewers else math.inf
    return render_template(
        "case_report.html",
        title=title,
        note=note,
        status=None if warnings is None else get_status(warnings),
        warnings=warnings,
        summary_fields=summary_fields,
        sections={
            heading: [_encode_panel(panel, max_pixel_count) for panel in row]
            for heading, row in sections.items()
        },
        viewers=viewers,
        niivue_base64=_encode_niivue() if viewers else "",
    )


def format_provenance(provenance: Mapping[str, Any]) -> dict[str, str]:
    """Return the summary fields that identify the bundle and its weights."""
    fields = {"Bundle": f"{provenance['bundle']} {provenance['bundle_version']}"}
    if digest := provenance["weights_sha256"]:
        fields["Weights"] = f"{provenance['settings']['weights']}, SHA-256 {digest}"
    return fields


def _encode_panel(panel: Panel, max_pixel_count: float) -> _Figure | TablePanel:
    if isinstance(panel, TablePanel):
        return panel
    png = io.BytesIO()
    if isinstance(panel, Plot):
        panel.figure.savefig(png, format="png", pil_kwargs={"compress_level": 1})
        width, height = panel.figure.get_size_inches()
        return _Figure(panel.caption, encode_base64(png.getvalue()), width, height)
    image = _apply_window(panel)
    caption = panel.caption
    if panel.pixels.size > max_pixel_count:
        scale = math.sqrt(max_pixel_count / panel.pixels.size)
        image = image.resize((math.ceil(scale * image.width), math.ceil(scale * image.height)))
        caption += f" (reduced to {image.width} x {image.height} pixels)"
    image.save(png, "png", compress_level=1)
    height, width = np.multiply(panel.pixels.shape, panel.pixel_mm)
    return _Figure(caption, encode_base64(png.getvalue()), width, height, panel.edge_labels)


def _apply_window(panel: ImagePanel) -> Image.Image:
    black, white = panel.window
    grey = np.nan_to_num((panel.pixels - black) / ((white - black) or 1.0)).clip(0, 1)
    return Image.fromarray((255 * grey).round().astype(np.uint8))


@cache
def _encode_niivue() -> str:
    path = resources.files("relumen.reporting") / "templates" / "niivue.umd.js"
    return encode_base64(compress_bytes(path.read_bytes()))
