"""Artery graphs traced from MR angiograms: junctions joined by vessels of known length."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relumen.errors import RelumenError

TEST_SITE = "Anzhen"  # its graphs are reserved for test cases


@dataclass(frozen=True)
class Artery:
    """A graph edge. `ends` holds the IDs of its two junctions."""

    ends: tuple[int, int]
    length_mm: float
    radius_mm: float
    name: str | None


@dataclass(frozen=True)
class ArteryGraph:
    """One subject's arteries, with the coordinates of their junctions by ID."""

    site: str
    junctions_mm: dict[int, NDArray[np.float64]]
    arteries: list[Artery]


def read_artery_graphs(path: Path) -> list[ArteryGraph]:
    """Read the graphs in a gzipped JSON file, in the format of docs/reference/public-data.md."""
    try:
        content = json.loads(gzip.decompress(path.read_bytes()))
        vessel_names = content["vessel_types"]
        return [_parse_graph(graph, vessel_names) for graph in content["graphs"]]
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise RelumenError(f"{path}: not a readable file of artery graphs ({error})") from error


def _parse_graph(graph: dict[str, Any], vessel_names: dict[str, str]) -> ArteryGraph:
    mm_per_unit = graph["mm_per_unit"]
    junctions_mm = {node[0]: np.array(node[1:4]) * mm_per_unit for node in graph["nodes"]}
    arteries = [
        Artery(
            (start, end), length * mm_per_unit, radius * mm_per_unit, vessel_names.get(str(kind))
        )
        for start, end, length, radius, kind in graph["edges"]
    ]
    return ArteryGraph(graph["site"], junctions_mm, arteries)
