"""A case on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relumen.data.quality import QualityWarning
from relumen.errors import RelumenError
from relumen.io.bids.dataset import BidsImage
from relumen.io.bids.derivatives import Derivative
from relumen.io.dicom.selection import format_series_list
from relumen.io.dicom.series import Series


@dataclass(frozen=True)
class BidsOrigin:
    """The data set that a case comes from, and the results that it may publish."""

    root: Path
    derivatives: tuple[Derivative, ...] = ()


@dataclass(frozen=True)
class Case:
    """A named input. A DICOM case has `series`, and its `path` is redacted for messages."""

    name: str
    path: Path
    series: tuple[Series, ...] = field(default=(), kw_only=True)
    warnings: tuple[QualityWarning, ...] = field(default=(), kw_only=True)  # from its discovery
    bids: BidsOrigin | None = field(default=None, kw_only=True)

    @property
    def bids_images(self) -> list[BidsImage]:
        derivatives = self.bids.derivatives if self.bids else ()
        return list({item.source.path: item.source for item in derivatives}.values())

    @property
    def inputs(self) -> list[Path]:
        if images := self.bids_images:
            return [path for image in images for path in (image.path, *image.sidecars)]
        return [path for series in self.series for path in series.files] or [self.path]

    @property
    def label(self) -> str:
        """The input's description in the record. DICOM paths often name the patient."""
        return f"DICOM {format_series_list(self.series)}" if self.series else self.path.name

    def read_input_measurements(self) -> dict[str, Any]:
        """Return the values that the input's metadata adds to the record's `measurements`."""
        return {}


@dataclass(frozen=True)
class InvalidCase(Case):
    """An input that could not be read as a case. It fails without stopping the batch."""

    error: RelumenError
