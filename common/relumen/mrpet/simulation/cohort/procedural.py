"""Cohort sources that need no external data, for the demo and the tests."""

import math

import numpy as np
from monai.data import MetaTensor
from nibabel import affines

from relumen.data.volume import create_volume
from relumen.io.artery_graphs import Artery, ArteryGraph
from relumen.mrpet.simulation.cohort.anatomy import align_brain_to_atlas
from relumen.mrpet.simulation.cohort.sources import INFARCT_STEP_MM, Sources
from relumen.transforms.random import sample_smooth_field

_SHAPE = (76, 92, 72)
_CENTRE_MM = np.array([0, -18, 10])
_RADII_MM = np.array([68, 84, 62])
# The name, the end points in the right hemisphere in RAS millimetres, and the radius.
_ARTERIES = (
    ("ICA", (24, -4, -55), (15, 1, -17), 2.2),
    ("M1", (15, 1, -17), (33, 6, -15), 1.6),
    ("M2", (33, 6, -15), (42, 4, 14), 1.0),
    ("M2", (33, 6, -15), (44, -24, 2), 1.0),
    ("A1", (15, 1, -17), (2, 9, -12), 1.3),
    ("A2", (2, 9, -12), (4, 36, 12), 0.9),
    ("VA", (12, -34, -62), (0, -20, -44), 1.6),
    ("P1", (0, -13, -19), (9, -12, -18), 1.3),
    ("P2", (9, -12, -18), (22, -48, -4), 0.9),
    ("PComm", (15, 1, -17), (9, -12, -18), 0.8),
)
_MIDLINE_ARTERIES = (
    ("BA", (0, -20, -44), (0, -13, -19), 1.9),
    ("AComm", (-2, 9, -12), (2, 9, -12), 0.9),
)


def create_procedural_sources(split: str) -> Sources:
    """Create a folded ellipsoidal brain, a complete circle of Willis, and spherical infarcts."""
    rng = np.random.default_rng(list(split.encode()))
    step = INFARCT_STEP_MM
    affine = affines.from_matvec(step * np.eye(3), _CENTRE_MM - step * (np.array(_SHAPE) - 1) / 2)
    positions = affines.apply_affine(affine, np.moveaxis(np.indices(_SHAPE), 0, -1))
    radius = np.linalg.norm((positions - _CENTRE_MM) / _RADII_MM, axis=-1)
    depth = 6 * np.abs(sample_smooth_field(_SHAPE, 5, rng).numpy()) + 40 * (0.75 - radius).clip(0)
    image = np.interp(np.minimum(depth, 60 * (1 - radius)), [0, 1, 3.5, 5], [0.2, 0.65, 0.7, 1])
    image *= (radius < 1) * (1 + 0.02 * sample_smooth_field(_SHAPE, 2, rng).numpy())
    atlas = _create_territory_atlas(positions, radius < 1, affine)
    inside = positions[radius < 1]
    infarcts = [
        inside[np.linalg.norm(inside - centre, axis=1) < rng.uniform(5, 26)]
        for centre in rng.choice(inside, 120)
    ]
    return Sources(
        [align_brain_to_atlas(create_volume(image, affine), atlas)],
        [_create_artery_graph()],
        atlas,
        infarcts,
    )


def _create_territory_atlas(
    positions: np.ndarray, brain: np.ndarray, affine: np.ndarray
) -> MetaTensor:
    x, y, z = np.moveaxis(positions, -1, 0)
    regions = {25: (z < -18) & (y < -15), 19: (y < -55) & (z < 30), 1: abs(x) < 18, 11: z < 5}
    return create_volume(brain * (np.select([*regions.values()], [*regions], 7) + (x > 0)), affine)


def _create_artery_graph() -> ArteryGraph:
    rows = [*_MIDLINE_ARTERIES]
    for hemisphere, sign in (("R", 1), ("L", -1)):
        for name, start, end, radius in _ARTERIES:
            start, end = ((sign * x, y, z) for x, y, z in (start, end))
            rows.append((f"{name}_{hemisphere}", start, end, radius))
    positions = sorted({position for row in rows for position in row[1:3]})
    arteries = [
        Artery((positions.index(a), positions.index(b)), 1.15 * math.dist(a, b), radius, name)
        for name, a, b, radius in rows
    ]
    # Traced graphs are stored in LPS coordinates.
    junctions = {
        index: np.array(position, np.float64) * [-1, -1, 1]
        for index, position in enumerate(positions)
    }
    return ArteryGraph("procedural", junctions, arteries)
