"""BIDS file names: key-value entities, followed by a suffix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

_STEM = re.compile(r"(?:[a-z]+-[0-9a-zA-Z+]+_)*[0-9a-zA-Z]+")
# From the entity table of BIDS 1.11. `desc` is last, and follows any unknown entity too.
_ENTITY_ORDER = (
    "sub", "tpl", "ses", "cohort", "sample", "task", "tracksys", "acq", "nuc", "voi", "ce", "trc",
    "stain", "rec", "dir", "run", "mod", "echo", "flip", "inv", "mt", "part", "proc", "hemi",
    "space", "split", "recording", "chunk", "atlas", "seg", "scale", "res", "den", "label",
)  # fmt: skip


@dataclass(frozen=True)
class BidsName:
    """A file name without its extension, such as `sub-01_run-2_FLAIR`."""

    entities: Mapping[str, str]
    suffix: str

    @classmethod
    def parse(cls, stem: str) -> Self | None:
        """Parse `stem`, or return None if it is malformed or repeats an entity."""
        if not _STEM.fullmatch(stem):
            return None
        *pairs, suffix = stem.split("_")
        entities = dict(pair.split("-") for pair in pairs)
        return cls(entities, suffix) if len(entities) == len(pairs) else None

    def applies_to(self, image_name: "BidsName") -> bool:
        """Return whether an image inherits from a sidecar of this name."""
        has_subset = self.entities.items() <= image_name.entities.items()
        return has_subset and self.suffix == image_name.suffix

    def format_derivative(self, desc: str, suffix: str | None = None) -> str:
        """Return the stem of a derivative, with its entities in the standard order.

        An existing `desc` is extended, as in `desc-preprocDenoised`, so that sources that differ
        only in `desc` have distinct derivatives.
        """
        entities = dict(self.entities)
        if source_desc := entities.pop("desc", None):
            desc = source_desc + desc.capitalize()
        keys = [key for key in _ENTITY_ORDER if key in entities]
        keys += [key for key in entities if key not in _ENTITY_ORDER]
        pairs = [f"{key}-{entities[key]}" for key in keys]
        return "_".join([*pairs, f"desc-{desc}", suffix or self.suffix])
