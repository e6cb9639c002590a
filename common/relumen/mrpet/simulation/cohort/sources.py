"""The source data of synthetic subjects: brains, artery graphs, a territory atlas and infarcts."""

import gzip
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.errors import wrap_errors
from relumen.io.artery_graphs import TEST_SITE, ArteryGraph, read_artery_graphs
from relumen.io.nifti import read_nifti
from relumen.mrpet.simulation.cohort.anatomy import Anatomy, align_brain_to_atlas

Points = NDArray[np.float64]
INFARCT_STEP_MM = 2
_BRAINS_BY_SPLIT = {
    "train": (
        "templates/colin27_brain",
        "uih_t1/sub1_T1w_brain",
        "ljubljana_3d_flair/p07_FLAIR",
        "templates/icbm152_2009a_t1",
        "mslesseg/P14_T1_FLAIR",
    ),
    "validation": ("ljubljana_3d_flair/p19_FLAIR",),
    "test": ("uih_t1/sub2_T1w_brain", "ljubljana_3d_flair/p26_FLAIR", "mslesseg/P18_T1_FLAIR"),
}
SPLITS = tuple(_BRAINS_BY_SPLIT)
_INFARCT_SPLIT_CYCLE = ("test", "test", "validation", "train", "train", "train")
_REQUIRED_ARTERIES = {"ICA_L", "ICA_R", "M1_L", "M1_R", "M2_L", "M2_R", "BA"}


@dataclass(frozen=True)
class Sources:
    """One split's source data.

    `atlas` has Liu et al.'s labels, odd in the left hemisphere. Infarcts are points on a 2 mm grid.
    """

    brains: Sequence[Anatomy]
    graphs: Sequence[ArteryGraph]
    atlas: MetaTensor
    infarcts: Sequence[Points]


def load_public_sources(data_dir: Path, split: str) -> Sources:
    """Load the public data of `split`; see docs/reference/public-data.md. Splits are disjoint."""
    lesions = data_dir / "vascular" / "stroke_lesions"
    atlas = read_nifti(lesions / "ArterialAtlas136.nii.gz")
    all_graphs = read_artery_graphs(data_dir / "vascular" / "artery_graphs" / "graphs.json.gz")
    graphs = [
        graph
        for index, graph in enumerate(all_graphs)
        if _get_graph_split(graph, index) == split
        and {artery.name for artery in graph.arteries} >= _REQUIRED_ARTERIES
    ]
    scans = (read_nifti(data_dir / "brain" / f"{name}.nii.gz") for name in _BRAINS_BY_SPLIT[split])
    brains = [align_brain_to_atlas(scan, atlas) for scan in scans]
    return Sources(brains, graphs, atlas, _read_infarcts(lesions / "lesions.tar.gz", split))


def _get_graph_split(graph: ArteryGraph, index: int) -> str:
    if graph.site == TEST_SITE:
        return "test"
    return "validation" if index % 8 == 0 else "train"


def _read_infarcts(path: Path, split: str) -> list[Points]:
    infarcts = []
    with wrap_errors(f"{path}: not a readable archive of lesion masks"), tarfile.open(path) as tar:
        files = sorted(
            (member.name, file.read()) for member in tar if (file := tar.extractfile(member))
        )
        for index, (_, content) in enumerate(files):
            if split == _INFARCT_SPLIT_CYCLE[index % len(_INFARCT_SPLIT_CYCLE)]:
                image = nibabel.Nifti1Image.from_bytes(gzip.decompress(content))
                step = INFARCT_STEP_MM
                voxels = np.argwhere(np.asarray(image.dataobj)[::step, ::step, ::step]) * step
                infarcts.append(nibabel.affines.apply_affine(image.affine, voxels))
    return [points for points in infarcts if len(points)]
