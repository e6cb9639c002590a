"""Generation of one synthetic subject from the sources and an index."""

import numpy as np
from nibabel import affines
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from relumen.data.types import Float64Array
from relumen.data.volume import create_volume
from relumen.mrpet.data.references import Labels, Polyline, Reference
from relumen.mrpet.simulation.cohort.angiogram import rasterise_angiogram
from relumen.mrpet.simulation.cohort.arteries import ArteryTree, grow_tree
from relumen.mrpet.simulation.cohort.kinetics import FRAME_DURATIONS_S, generate_dynamic_pet
from relumen.mrpet.simulation.cohort.sources import SPLITS, Sources
from relumen.mrpet.simulation.cohort.stroke import Stroke, sample_stroke
from relumen.transforms.grid import Grid
from relumen.transforms.random import sample_choice

# The readout axis points anterior, the phase axis right, and the slab axis superior.
_MR_AXES = np.eye(3)[[1, 0, 2]]
_MR_FIELD_MM = (216, 176, 96)
_MR_CENTRE_MM = (0, -17, -4)
_PET_GRID = Grid((89, 89, 63), affines.from_matvec(-2.5 * np.eye(3), [110, 93, 89.5]))
_TISSUE_INTENSITY = 200  # voxel values are integers, as in a scanner's images


def generate_subject(sources: Sources, split: str, index: int, voxel_mm: float = 1.0) -> Reference:
    """Generate the references and labels that `split` and `index` determine.

    Subjects with an odd `index` have an occlusion. The angiogram's voxel size is `voxel_mm / 2`.
    """
    rng = np.random.default_rng([SPLITS.index(split), index])
    brain = sources.brains[index // 2 % len(sources.brains)]
    tree = grow_tree(sample_choice(rng, sources.graphs), brain, sources.atlas, rng)
    stroke = sample_stroke(tree, sources, bool(index % 2), rng)
    to_atlas = _sample_scanner_to_atlas(rng)
    mr_grid = _create_mr_grid(voxel_mm)
    frames, regions = generate_dynamic_pet(brain, stroke, _PET_GRID.transform(to_atlas), rng)
    mra = rasterise_angiogram(brain, tree, stroke, mr_grid.transform(to_atlas), rng)

    def to_scanner_coordinates(points: Float64Array) -> Polyline:
        return list(affines.apply_affine(np.linalg.inv(to_atlas), points).round(2).tolist())

    patent = {
        name: to_scanner_coordinates(points)
        for name, points in _find_patent_arteries(tree, stroke).items()
    }
    labels = Labels(
        stroke.findings,
        True,
        list(FRAME_DURATIONS_S),
        patent,
        to_scanner_coordinates(tree.points[stroke.clot]),
        to_scanner_coordinates(tree.points[stroke.narrowest]),
        simulated=True,
    )
    return Reference(
        create_volume(
            mra.mul_(_TISSUE_INTENSITY).round_().numpy(), mr_grid.double_resolution().affine
        ),
        create_volume(frames.round().numpy(), _PET_GRID.affine),
        create_volume(regions.numpy(), _PET_GRID.affine),
        labels,
    )


def _create_mr_grid(voxel_mm: float) -> Grid:
    shape = 2 * np.round(np.divide(_MR_FIELD_MM, 2 * voxel_mm))
    axes = voxel_mm * _MR_AXES
    return Grid(tuple(map(int, shape)), affines.from_matvec(axes, _MR_CENTRE_MM - axes @ shape / 2))


def _sample_scanner_to_atlas(rng: Generator) -> Float64Array:
    """Sample the affine from scanner to atlas coordinates. The atlas is larger than most brains."""
    matrix = Rotation.from_rotvec(rng.uniform(-5, 5, 3), degrees=True).as_matrix()
    matrix *= rng.uniform(1.03, 1.12)
    shift = _MR_CENTRE_MM - matrix @ _MR_CENTRE_MM + rng.uniform(-3, 3, 3)
    return np.asarray(affines.from_matvec(matrix, shift))


def _find_patent_arteries(tree: ArteryTree, stroke: Stroke) -> dict[str, Float64Array]:
    """Return the centreline of the longest vessel with normal flow, for each artery name."""
    patent = {}
    for name in sorted(set(filter(None, tree.names))):
        if get_vessel_indices := [
            vessel for vessel in tree.get_vessel_indices(name) if stroke.signal[vessel].min() > 0.7
        ]:
            patent[name] = tree.points[max(get_vessel_indices, key=len)][::2]
    return patent
