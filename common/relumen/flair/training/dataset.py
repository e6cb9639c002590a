"""Random patches of references and pairs, which `FlairBatchSimulator` completes on the device."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.flair.data.scans import Scan
from relumen.flair.simulation.phantom import generate_phantom
from relumen.training.split import SubjectItem
from relumen.transforms.random_patches import (
    MAX_THIN_SLICE_MM,
    NATIVE_GEOMETRY,
    PatchGeometrySampler,
)
from relumen.transforms.vessel_trees import VesselTreeSampler

_BRAIN_MARGIN_MM = 24  # includes the skull, the scalp and some air
_SHIFT_PROBABILITY = 0.15  # of a centre that may lie outside the brain
_MAX_SHIFT_VOXELS = 32

Precleaner = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PatchSource:
    """One scan, cropped around its brain.

    Attributes:
        volumes: (5, x, y, z): the scan; its precleaned version, or the reference of a pair; and
            the masks of the brain, the lesions and the loss.
        centres: The voxel indices on which a patch may be centred.
    """

    subject: str
    volumes: Tensor
    spacing_mm: tuple[float, ...]
    centres: NDArray[np.int64]
    is_pair: bool

    @classmethod
    def from_scan(cls, scan: Scan, preclean: Precleaner | None = None) -> "PatchSource":
        roi = compute_bounding_box(
            scan.brain.numpy(), round(_BRAIN_MARGIN_MM / min(scan.spacing_mm))
        )
        reference = scan.reference[roi]
        if scan.fast is not None:
            images = [scan.fast[roi], reference]
        else:
            images = [reference, preclean(reference) if preclean else reference]
        masks = [mask[roi] for mask in (scan.brain, scan.lesions, scan.loss_mask)]
        volumes = torch.stack([volume.half() for volume in (*images, *masks)])
        centres = scan.brain_voxels - [axis.start for axis in roi]
        return cls(scan.subject, volumes, scan.spacing_mm, centres, scan.fast is not None)


class RandomPatchDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Cubic patches. Each depends only on its index and `seed`, so resuming is exact.

    Args:
        scans: The references and pairs.
        length: The number of patches in an epoch.
        size: The edge length of a patch, in voxels.
        seed: The seed of the patches and the phantoms.
        phantom_count: The number of noise-free phantoms to add to `scans`.
        subject_weights: Relative sampling frequencies. Unlisted subjects have weight 1.
        geometry: Samples the rotation and voxel size of patches from references.
        vessels: Samples vessel trees to insert.
        vessel_probability: The probability that a patch gets a vessel tree.
        preclean: Removes a reference's intrinsic noise.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        length: int,
        size: int,
        seed: int = 0,
        phantom_count: int = 0,
        subject_weights: Mapping[str, float] | None = None,
        geometry: PatchGeometrySampler | None = None,
        vessels: VesselTreeSampler | None = None,
        vessel_probability: float = 0.12,
        preclean: Precleaner | None = None,
    ) -> None:
        self.sources = [PatchSource.from_scan(scan, preclean) for scan in scans]
        for index in range(phantom_count):
            self.sources.append(PatchSource.from_scan(generate_phantom(seed=seed + index)))
        self.length = length
        self.shape = (size,) * 3
        self.seed = seed
        self.geometry = geometry or PatchGeometrySampler()
        self.vessels = vessels
        self.vessel_probability = vessel_probability
        self.probabilities = compute_source_probabilities(self.sources, subject_weights or {})

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, index])
        source = self.sources[rng.choice(len(self.sources), p=self.probabilities)]
        geometry = NATIVE_GEOMETRY if source.is_pair else self.geometry
        centre = _sample_centre(source, rng)
        patch = geometry.sample_patch(source.volumes, source.spacing_mm, centre, self.shape, rng)
        scan, reference, brain, lesion_mask, loss_mask = patch.split(1)
        vessels = torch.zeros_like(scan)
        if self.vessels and rng.random() < self.vessel_probability:
            vessels[0] = self.vessels.sample_patch(self.shape, rng)
        has_thick_slices = max(source.spacing_mm) > MAX_THIN_SLICE_MM
        return {
            "scan": scan,
            "reference": reference,
            "vessels": vessels,
            "brain": brain > 0.5,
            "lesion_mask": lesion_mask > 0.5,
            "loss_mask": (loss_mask > 0.5).float(),
            "is_pair": torch.full((1, 1, 1, 1), source.is_pair),
            "has_thick_slices": torch.full((1, 1, 1, 1), has_thick_slices),
            "seed": torch.tensor(rng.integers(2**62)),
        }


def _sample_centre(source: PatchSource, rng: Generator) -> list[int]:
    centre = source.centres[rng.integers(len(source.centres))]
    if rng.random() < _SHIFT_PROBABILITY and not source.is_pair:
        shift = rng.integers(-_MAX_SHIFT_VOXELS, _MAX_SHIFT_VOXELS + 1, 3)
        shifted = np.clip(centre + shift, 0, np.array(source.volumes.shape[1:]) - 1)
        if source.volumes[0, *shifted] != 0:
            centre = shifted
    return [int(index) for index in centre]


def compute_source_probabilities(
    sources: Sequence[SubjectItem], subject_weights: Mapping[str, float]
) -> list[float]:
    """Compute each source's probability, so that a subject's total is independent of scan count."""
    scan_counts = Counter(source.subject for source in sources)
    weights = [
        subject_weights.get(source.subject, 1.0) / scan_counts[source.subject] for source in sources
    ]
    return [weight / sum(weights) for weight in weights]
