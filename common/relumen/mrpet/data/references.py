"""A case's ground truth for training and evaluation: images, region map and labels."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from pathlib import Path

import torch
from monai.data import MetaTensor
from torch import Tensor

from relumen.errors import RelumenError, wrap_errors
from relumen.io.discovery import list_niftis
from relumen.io.nifti import get_nifti_stem, read_nifti, read_nifti_frames, write_nifti
from relumen.mrpet.data.labels import Findings

FORMAT_VERSION = 1
_MRA_STEM = "reference_mra"
_PET_STEM = "reference_pet"
_REGIONS_STEM = "regions"
_LABELS_FILE_NAME = "labels.json"
Polyline = list[list[float]]  # a polyline of (x, y, z) points in mm


class Region(IntEnum):
    """The values of a region map. The background is 0."""

    BRAIN = 1
    PENUMBRA = 2
    CORE = 3
    HOT_SPOT = 4  # increased uptake without a correlate in the MR


@dataclass(frozen=True)
class Labels:
    """A case's annotations. The field names are the keys of `labels.json`."""

    findings: Findings | None = None
    halved: bool = False  # whether scans have half the matrix size of the reference
    frame_durations_s: list[float] | None = None
    patent_arteries: dict[str, Polyline] = field(default_factory=dict)
    clot: Polyline = field(default_factory=list)
    narrowest: Polyline = field(default_factory=list)  # the centreline at the middle of a stenosis
    simulated: bool = False

    @property
    def frame_weights(self) -> Tensor:
        """The (frames, 1, 1, 1) durations, which make activity proportional to counts."""
        return torch.tensor(self.frame_durations_s or 1.0).view(-1, 1, 1, 1)


@dataclass(frozen=True)
class Reference:
    """The ground truth of one case, in memory."""

    mra: MetaTensor | None
    pet: MetaTensor | None  # (frames, x, y, z)
    regions: MetaTensor | None  # on the grid of the PET
    labels: Labels

    def write(self, directory: Path) -> None:
        """Write the volumes and `labels.json` into `directory`."""
        volumes = {_MRA_STEM: self.mra, _PET_STEM: self.pet, _REGIONS_STEM: self.regions}
        for stem, volume in volumes.items():
            if volume is not None:
                write_nifti(directory / f"{stem}.nii.gz", volume)
        content = {"format_version": FORMAT_VERSION, **asdict(self.labels)}
        (directory / _LABELS_FILE_NAME).write_text(json.dumps(content) + "\n")


@dataclass(frozen=True)
class ReferenceFiles:
    """The files of one `Reference`."""

    name: str
    subject: str
    directory: Path
    images: dict[str, Path]  # by lower-case stem

    def read(self, mra: bool = True, pet: bool = True) -> Reference:
        """Read the labels and the selected modalities. `pet` includes the region map."""
        readers: dict[str, Callable[[Path], MetaTensor]] = {}
        if mra:
            readers[_MRA_STEM] = read_nifti
        if pet:
            readers[_PET_STEM] = read_nifti_frames
            readers[_REGIONS_STEM] = read_nifti
        volumes = {
            stem: read(self.images[stem]) for stem, read in readers.items() if stem in self.images
        }
        for stem, volume in volumes.items():
            if not (volume.isfinite().all() and volume.max() > 0):
                raise RelumenError(
                    f"{self.images[stem]}: is empty, or has values that are not finite"
                )
        return Reference(
            volumes.get(_MRA_STEM),
            volumes.get(_PET_STEM),
            volumes.get(_REGIONS_STEM),
            self.read_labels(),
        )

    def read_labels(self) -> Labels:
        """Read `labels.json`, or return the defaults if it is absent."""
        path = self.directory / _LABELS_FILE_NAME
        if not path.is_file():
            return Labels()
        with wrap_errors(f"{path}: is not a valid labels file"):
            content = json.loads(path.read_bytes())
            version = content.pop("format_version", FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise RelumenError(
                    f"{path}: format_version must be {FORMAT_VERSION}, got {version!r}"
                )
            findings = content.pop("findings", None)
            return Labels(findings and Findings(**findings), **content)


def find_references(dataset_dir: str | Path) -> list[ReferenceFiles]:
    """Find each directory with a reference image. Its subject is its top-level directory."""
    root = Path(str(dataset_dir))
    images_by_directory: dict[Path, dict[str, Path]] = {}
    for path in list_niftis(root, recursive=True):
        stem = (get_nifti_stem(path) or "").lower()
        images_by_directory.setdefault(path.parent, {})[stem] = path
    cases = []
    for directory, images in images_by_directory.items():
        if images.keys() & {_MRA_STEM, _PET_STEM}:
            components = directory.relative_to(root).parts or (directory.resolve().name,)
            cases.append(ReferenceFiles("_".join(components), components[0], directory, images))
    if not cases:
        raise RelumenError(f"{root}: no directory with {_MRA_STEM}.nii.gz or {_PET_STEM}.nii.gz")
    return cases
