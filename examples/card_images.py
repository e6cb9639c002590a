"""Create each model card's example.png from the reports that `scripts/demo` has written."""

import base64
import io
import re
import sys
from pathlib import Path

from PIL import Image

HEIGHT = 280
# For each bundle: case directories below the demo's output, each with an image index in its report.
REPORT_IMAGES = {
    "hdngan_flair": [("default/head", index) for index in (0, 1, 2)],
    "4dflow_wgan": [("default/artery_LR", index) for index in (0, 1, 4)],
    "mrpet_vascular": [
        (f"{method}/stroke", index) for index in (0, 3) for method in ("zero_filling", "network")
    ],
}


def read_report_image(case_directory: Path, index: int) -> Image.Image:
    """Extract one image from a case's report, scaled to `HEIGHT` at its displayed aspect ratio."""
    report_path = case_directory / f"{case_directory.name}_report.html"
    report_html = report_path.read_text(encoding="utf-8")
    matches = re.findall(r'aspect-ratio: ([\d.]+) / ([\d.]+)" src="[^,]*,([^"]*)', report_html)
    width, height, png = matches[index]
    size = round(HEIGHT * float(width) / float(height)), HEIGHT
    return Image.open(io.BytesIO(base64.b64decode(png))).resize(size, Image.Resampling.NEAREST)


def write_card_images(demo_directory: Path) -> None:
    """Join each bundle's `REPORT_IMAGES` into one row, and save it in the bundle's docs."""
    for bundle, selection in REPORT_IMAGES.items():
        images = [read_report_image(demo_directory / case, index) for case, index in selection]
        row = Image.new("L", (sum(image.width for image in images), HEIGHT))
        offset = 0
        for image in images:
            row.paste(image, (offset, 0))
            offset += image.width
        row.save(Path(__file__).parents[1] / "bundles" / bundle / "docs" / "example.png")


if __name__ == "__main__":
    write_card_images(Path(sys.argv[1]))
