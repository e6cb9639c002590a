"""Occlusions, stenoses and infarcts, and normal variants that resemble them."""

from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from relumen.data.types import Float64Array
from relumen.data.volume import create_volume
from relumen.mrpet.data.labels import STENOSIS_SITES, Findings
from relumen.mrpet.simulation.cohort.arteries import ArteryTree
from relumen.mrpet.simulation.cohort.sources import INFARCT_STEP_MM, Sources
from relumen.transforms.grid import Grid, interpolate_at

# Atlas labels of the left hemisphere. Those of the right hemisphere are greater by 1.
_MCA_LABELS = (5, 7, 9, 11, 13, 15)
_TERRITORIES = {
    "ICA": _MCA_LABELS,
    "M1": _MCA_LABELS,
    "M2": _MCA_LABELS[1:],
    "P2": (17, 19),
    "BA": (25, 27),
}
_OCCLUSION_PROBABILITIES = {"ICA": 0.2, "M1": 0.45, "M2": 0.17, "P2": 0.08, "BA": 0.1}
# By occluded artery: the arteries downstream of it that the circle of Willis still supplies.
_REFILLED_ARTERIES = {"ICA": ("A1", "A2"), "BA": ("P2",)}
# By collateral grade: the signal distal to the clot, and the core's fraction of the territory.
_DISTAL_SIGNAL_RANGES = ((0, 0.03), (0.1, 0.2), (0.28, 0.4), (0.5, 0.65))
_CORE_FRACTIONS = (0.4, 0.2, 0.1, 0.04)
# The mismatch criteria of the DEFUSE 3 trial.
_MIN_MISMATCH_RATIO = 1.8
_MIN_MISMATCH_ML = 15
_ML_PER_POINT = INFARCT_STEP_MM**3 / 1000


@dataclass(frozen=True)
class Stroke:
    """A subject's pathology, on the points of an `ArteryTree` and on the atlas grid."""

    findings: Findings
    signal: Float64Array  # of each point, as a fraction of a patent artery's signal
    clot: NDArray[np.bool_]  # whether each point is within the clot
    narrowest: list[int]  # the index of the stenosis's centre point, if there is one
    core: MetaTensor  # an old infarct in some controls
    hypoperfused: MetaTensor  # includes the core


def apply_normal_variants(tree: ArteryTree, rng: Generator) -> Float64Array:
    """Apply hypoplasia and aplasia in place, and return each point's relative signal."""
    signal = np.ones(len(tree.points))
    for name, probability in (("A1", 0.15), ("VA", 0.3), ("P1", 0.1)):
        if rng.random() < probability:
            for vessel in tree.get_vessel_indices(f"{name}_{rng.choice(['L', 'R'])}"):
                tree.radii_mm[vessel] *= rng.uniform(0.4, 0.65)
    for name in ("AComm", "PComm_L", "PComm_R"):
        for vessel in tree.get_vessel_indices(name):
            if rng.random() < 0.25 and vessel[-1] not in tree.parents:
                signal[vessel] = 0
    signal *= 1 - rng.uniform(0, 0.2) * (tree.points[:, 0] * rng.choice([-1, 1]) > 0)
    return signal


def sample_stroke(tree: ArteryTree, sources: Sources, is_occluded: bool, rng: Generator) -> Stroke:
    """Sample a subject's pathology. This modifies `tree.radii_mm` in place."""
    signal = apply_normal_variants(tree, rng)
    step = round(INFARCT_STEP_MM / sources.atlas.pixdim[0].item())
    grid = Grid(
        sources.atlas[::step, ::step, ::step].shape, sources.atlas.affine.numpy() * [*[step] * 3, 1]
    )
    labels = sources.atlas.numpy()[::step, ::step, ::step]
    clot, is_distal = np.zeros((2, len(signal)), bool)
    core = hypoperfused = np.zeros(grid.shape, bool)
    name = grade = None
    if is_occluded:
        name, distances_mm = _sample_occlusion(tree, rng)
        grade = int(rng.integers(4))
        is_distal = distances_mm < np.inf
        clot = distances_mm < rng.uniform(6, 14)
        signal *= np.where(is_distal, rng.uniform(*_DISTAL_SIGNAL_RANGES[grade]), 1) * ~clot
        territory = np.isin(labels, _find_hypoperfused_labels(name, tree, is_distal, sources.atlas))
        core = _sample_infarct(sources, grid, territory, _CORE_FRACTIONS[grade], rng)
        margin_mm = rng.uniform(1, 5) if rng.random() < 0.55 - 0.12 * grade else rng.uniform(10, 45)
        hypoperfused = territory & (
            ndimage.distance_transform_edt(~core) * INFARCT_STEP_MM <= margin_mm
        )
    elif rng.random() < 0.25:
        core = hypoperfused = _sample_infarct(
            sources, grid, labels > 0, rng.uniform(0.002, 0.02), rng
        )
    stenosis, narrowest = (
        _apply_stenosis(tree, is_distal, rng) if rng.random() < 0.45 else (None, [])
    )
    core_ml, hypoperfused_ml = (float(mask.sum() * _ML_PER_POINT) for mask in (core, hypoperfused))
    mismatch = hypoperfused_ml >= max(_MIN_MISMATCH_RATIO * core_ml, core_ml + _MIN_MISMATCH_ML)
    findings = Findings(name, stenosis, grade, mismatch)
    return Stroke(
        findings,
        signal,
        clot,
        narrowest,
        *(create_volume(mask, grid.affine) for mask in (core, hypoperfused)),
    )


def _sample_occlusion(tree: ArteryTree, rng: Generator) -> tuple[str, Float64Array]:
    """Return an artery's name, and each point's distance downstream of the clot's start."""
    while True:
        kind = str(
            rng.choice(list(_OCCLUSION_PROBABILITIES), p=list(_OCCLUSION_PROBABILITIES.values()))
        )
        name = kind if kind == "BA" else f"{kind}_{rng.choice(['L', 'R'])}"
        if vessels := tree.get_vessel_indices(name):
            break
    compute_distances_mm = tree.compute_downstream_distances_mm
    # Among vessels with the same name, select the one with the most points downstream.
    vessel = max(vessels, key=lambda vessel: np.isfinite(compute_distances_mm(vessel[0])).sum())
    distances_mm = compute_distances_mm(vessel[int(len(vessel) * rng.uniform(0.3, 0.7))])
    for refilled in _REFILLED_ARTERIES.get(kind, ()):
        for hemisphere in "LR":
            for vessel in tree.get_vessel_indices(f"{refilled}_{hemisphere}"):
                distances_mm[np.isfinite(compute_distances_mm(vessel[0]))] = np.inf
    return name, distances_mm


def _find_hypoperfused_labels(
    name: str, tree: ArteryTree, is_distal: NDArray[np.bool_], atlas: MetaTensor
) -> list[int]:
    kind, _, hemisphere = name.partition("_")
    offsets = {"L": [0], "R": [1], "": [0, 1]}[hemisphere]
    labels = [label + offset for label in _TERRITORIES[kind] for offset in offsets]
    labels = [label for label in labels if (atlas.numpy() == label).any()]
    if kind != "M2":
        return labels
    point_labels = interpolate_at(atlas, tree.points)
    distal_fractions = np.array(
        [
            is_distal[point_labels == label].sum() / max(1, int(np.sum(point_labels == label)))
            for label in labels
        ]
    )
    return [
        label
        for label, fraction in zip(labels, distal_fractions, strict=True)
        if fraction >= 0.7 * distal_fractions.max()
    ]


def _sample_infarct(
    sources: Sources, grid: Grid, territory: NDArray[np.bool_], fraction: float, rng: Generator
) -> NDArray[np.bool_]:
    """Select the real infarct, or its mirror image, that best fills `fraction` of `territory`."""
    target_size = fraction * territory.sum() * rng.lognormal(0, 0.5)
    region = create_volume(territory, grid.affine)
    candidates = [points * [flip, 1, 1] for points in sources.infarcts for flip in (1, -1)]
    overlaps = np.array([interpolate_at(region, points[::5]).mean() for points in candidates])
    sizes = overlaps * [len(points) for points in candidates]
    costs = np.abs(np.log(sizes / target_size + 1e-9)) + 3 * (1 - overlaps) + rng.random(len(sizes))
    voxels = grid.to_voxel_coordinates(candidates[costs.argmin()]).round().astype(int)
    core = np.zeros(grid.shape, bool)
    core[*voxels.clip(0, np.array(grid.shape) - 1).T] = True
    return core & territory


def _apply_stenosis(
    tree: ArteryTree, is_distal: NDArray[np.bool_], rng: Generator
) -> tuple[str | None, list[int]]:
    """Reduce a perfused artery's diameter by 50 to 80%, and return its name and centre index."""
    name = str(rng.choice(STENOSIS_SITES))
    vessels = [
        vessel
        for vessel in tree.get_vessel_indices(name)
        if not is_distal[vessel].any() and len(vessel) > 20
    ]
    if not vessels:
        return None, []
    vessel = max(vessels, key=lambda vessel: tree.points[vessel, 2].max())
    # Near the distal end, since an inlet may lie below the field of view.
    middle = vessel[-int(min(len(vessel), 70) * rng.uniform(0.35, 0.65))]
    distances = np.linalg.norm(tree.points[vessel] - tree.points[middle], axis=1)
    tree.radii_mm[vessel] *= 1 - rng.uniform(0.5, 0.8) * np.exp(
        -((distances / rng.uniform(2, 4)) ** 2)
    )
    return name, [middle]
