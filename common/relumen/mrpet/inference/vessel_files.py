"""The vessel mask and the centreline graph of an angiogram, as result files."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
from monai.data import MetaTensor

from relumen.data.quality import QualityWarning
from relumen.data.volume import (
    create_volume,
    has_orientation,
    mark_orientation,
    reorient_like,
    reorient_to_ras,
)
from relumen.io.nifti import write_nifti
from relumen.io.vtk_polylines import write_polylines
from relumen.metrics.vessel_graph import VesselGraph, build_vessel_graph
from relumen.metrics.vessel_tree import VesselTree
from relumen.mrpet.inference.vessel_segmenter import VesselSegmenter

FORMAT_VERSION = 1
_DECIMALS = 4


def write_vessel_files(
    name: str, angiogram: MetaTensor, is_oriented: bool, output_directory: Path
) -> tuple[dict[str, float], list[QualityWarning]]:
    """Write the mask and the graph of a 3D `angiogram`, and return its measurements and warnings.

    Args:
        name: The case's name, which starts each file's.
        angiogram: The result, on whose grid the mask is written.
        is_oriented: Whether the axes of its affine are anatomical.
        output_directory: The staging directory of the case.
    """
    ras_angiogram = reorient_to_ras(angiogram)  # thinning depends on the order of the axes
    affine = ras_angiogram.affine.numpy()
    segmenter = VesselSegmenter.from_angiogram(ras_angiogram)
    mask = segmenter.segment(ras_angiogram.numpy())
    graph = build_vessel_graph(VesselTree(mask, segmenter.spacing_mm), affine)

    stored_mask = reorient_like(create_volume(mask, affine), angiogram).as_tensor().byte()
    write_nifti(
        output_directory / f"{name}_vessels.nii.gz",
        mark_orientation(
            MetaTensor(stored_mask, affine=angiogram.affine), has_orientation(angiogram)
        ),
    )
    space = "RAS" if is_oriented else "unknown"
    _write_node_link_json(output_directory / f"{name}_centrelines.json", graph, space)
    write_polylines(
        output_directory / f"{name}_centrelines.vtk",
        f"relumen centrelines format_version={FORMAT_VERSION} UNIT=mm SPACE={space}",
        [branch.points_mm for branch in graph.branches],
        point_data={"radius_mm": [branch.radii_mm for branch in graph.branches]},
        line_data={
            "branch": range(len(graph.branches)),
            "length_mm": [branch.length_mm for branch in graph.branches],
        },
    )
    measurements = {
        "vessel_volume_ml": float(mask.sum() * abs(np.linalg.det(affine)) / 1000),
        "vessel_length_mm": float(sum(branch.length_mm for branch in graph.branches)),
        "vessel_branch_count": len(graph.branches),
        "vessel_min_contrast": segmenter.contrast,
        "vessel_scalp_excluded": segmenter.scalp_mask is not None,
    }
    if mask.any():
        return measurements, []
    message = "No vessel was found in the angiogram, so its vessel mask and graph are empty."
    return measurements, [QualityWarning("no_vessels", message)]


def _write_node_link_json(path: Path, graph: VesselGraph, space: str) -> None:
    """Write `graph` in the layout that `networkx.node_link_graph` reads."""
    degrees = Counter(node for branch in graph.branches for node in (branch.source, branch.target))
    nodes = [
        {
            "id": index,
            "degree": degrees[index],
            "position_mm": position_mm.round(_DECIMALS).tolist(),
            "radius_mm": round(float(graph.node_radii_mm[index]), _DECIMALS),
        }
        for index, position_mm in enumerate(graph.node_positions_mm)
    ]
    edges = [
        {
            "key": index,
            "source": branch.source,
            "target": branch.target,
            "length_mm": round(branch.length_mm, _DECIMALS),
            "mean_radius_mm": round(float(branch.radii_mm.mean()), _DECIMALS),
            "points_mm": branch.points_mm.round(_DECIMALS).tolist(),
            "radii_mm": branch.radii_mm.round(_DECIMALS).tolist(),
        }
        for index, branch in enumerate(graph.branches)
    ]
    content = {
        "format_version": FORMAT_VERSION,
        "directed": False,
        "multigraph": True,
        "graph": {"space": space},
        "nodes": nodes,
        "edges": edges,
    }
    path.write_text(json.dumps(content) + "\n")
