"""Discovery and reading of the MR-PET cases in a directory or a BIDS data set."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.errors import RelumenError
from relumen.inference.bids_discovery import BidsCaseFinder
from relumen.inference.cases import BidsOrigin, Case
from relumen.inference.discovery import CaseFinder
from relumen.io.bids.dataset import BidsImage
from relumen.io.nifti import get_nifti_stem, read_nifti, read_nifti_frames
from relumen.io.raw import is_raw_mr, read_raw_mr
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.inference.bids_sessions import (
    DATATYPES,
    PET,
    group_session_images,
    list_derivatives,
)
from relumen.mrpet.inference.case_json import CaseMetadata, read_case_json, read_pet_sidecars
from relumen.mrpet.inference.dicom_cases import DicomCase, find_dicom_cases
from relumen.mrpet.inference.discovery import (
    find_mr_files,
    get_case_name,
    is_input_image,
    is_pet_image,
    is_scan_file,
)
from relumen.mrpet.inference.raw_pet import read_raw_pet
from relumen.mrpet.inference.sinogram_files import is_emission_header, list_data_files

_RAW_MR_NAMES = ("kspace.h5", "kspace.cfl")
_MR_IMAGE_NAMES = ("mra.nii", "mra.nii.gz")
_PET_IMAGE_NAMES = ("pet.nii", "pet.nii.gz")
_MR_NAMES = _RAW_MR_NAMES + _MR_IMAGE_NAMES
_PET_NAMES = ("sinogram.hs", *_PET_IMAGE_NAMES)
_PET_SIDECAR_KEYS = {
    "pet_unit": "Units",
    "pet_tracer": "TracerName",
    "pet_frame_start_times_s": "FrameTimesStart",
}


type Scans = dict[str, RawMr | RawMrSeries | PetAcquisition | PetImage | MetaTensor]


@dataclass(frozen=True)
class MrPetCase(Case):
    """A case whose `path` is its directory."""

    @property
    def inputs(self) -> list[Path]:
        if self.bids:
            return super().inputs
        names = (*_MR_NAMES, *_PET_NAMES, "case.json")
        files = _index_files(self.path)
        paths = [path for name, path in files.items() if name in names or name.endswith(".hs")]
        paths += [path for path in self._find_mr_files() if path not in paths]
        paths = sorted([*paths, *(header for path in paths for header in _find_cfl_header(path))])
        return paths + list_data_files([path for path in paths if path.suffix.lower() == ".hs"])

    def read(self) -> Scans:
        """Read `mr`, `pet` or both. Raw data takes precedence over an image of its modality."""
        files = _index_files(self.path)
        metadata = _read_metadata(self.path)
        scans: Scans = {}
        for alternatives in (_RAW_MR_NAMES, _MR_IMAGE_NAMES, _PET_IMAGE_NAMES):
            if files.keys() >= set(alternatives):
                raise RelumenError(
                    f"{self.path}: holds both {' and '.join(alternatives)}; move one"
                )
        mr_paths = self._find_mr_files()
        if len(mr_paths) > 1:
            names = ", ".join(path.name for path in mr_paths)
            raise RelumenError(f"{self.path}: holds several MR scans ({names}); leave only one")
        if mr_paths:
            scans["mr"] = _read_mr(mr_paths[0], metadata)
        if any(map(is_emission_header, files)):
            scans["pet"] = read_raw_pet(_list_visible_paths(self.path), metadata)
        elif pet_path := next((files[name] for name in _PET_NAMES if name in files), None):
            scans["pet"] = _create_pet_image(read_nifti_frames(pet_path), metadata)
        return scans

    def _find_mr_files(self) -> list[Path]:
        files = _index_files(self.path)
        reserved = [files[name] for name in _MR_NAMES if name in files]
        return reserved[:1] or find_mr_files(_list_visible_paths(self.path))


@dataclass(frozen=True)
class MrPetFileCase(MrPetCase):
    """A case whose `path` is one file of any name: raw MR, an angiogram or a PET image."""

    @property
    def inputs(self) -> list[Path]:
        metadata_path = _index_files(self.path.parent).get("case.json")
        return [self.path, *_find_cfl_header(self.path), *filter(None, [metadata_path])]

    def read(self) -> Scans:
        metadata = _read_metadata(self.path.parent)
        if is_pet_image(self.path):
            return {"pet": _create_pet_image(read_nifti_frames(self.path), metadata)}
        return {"mr": _read_mr(self.path, metadata)}


@dataclass(frozen=True)
class MrPetBidsCase(MrPetCase):
    """A case of a BIDS session, whose `path` is its PET image, or else its angiogram."""

    def read(self) -> Scans:
        scans: Scans = {}
        for image in self.bids_images:
            if image.name.suffix == PET:
                frames = read_nifti_frames(image.path)
                scans["pet"] = _create_pet_image(frames, read_pet_sidecars(image, len(frames)))
            else:
                scans["mr"] = read_nifti(image.path)
        return scans

    def read_input_measurements(self) -> dict[str, Any]:
        image = self.bids_images[0]
        metadata = image.read_metadata() if image.name.suffix == PET else {}
        return {name: metadata[key] for name, key in _PET_SIDECAR_KEYS.items() if key in metadata}


def _create_bids_cases(session_images: list[BidsImage]) -> list[MrPetCase]:
    cases: list[MrPetCase] = []
    for images in group_session_images(session_images):
        derivatives = tuple(item for image in images for item in list_derivatives(image))
        origin = BidsOrigin(images[0].root, derivatives)
        cases.append(MrPetBidsCase(images[0].stem, images[0].path, bids=origin))
    return cases


def _find_file_cases(source: Path) -> list[MrPetCase | DicomCase]:
    """Find the cases of a file, of a directory, or else of the directory's direct children.

    A directory with a reserved file name is one case. In any other, each raw MR file is a case.
    NIfTI files of other names count only where there is no other case.
    """
    if not source.exists():
        raise RelumenError(f"{source}: no such file or directory")
    if not source.is_dir() and not _is_case_file(source.name):
        return [MrPetFileCase(get_case_name(source), source)] if is_scan_file(source) else []
    directory = source if source.is_dir() else source.parent
    if _is_case_directory(directory):
        return [MrPetCase(directory.resolve().name, directory)]
    cases: list[MrPetCase | DicomCase] = []
    paths = []
    for path in _list_visible_paths(directory):
        if not path.is_dir():
            paths.append(path)
        elif _is_case_directory(path):
            cases.append(MrPetCase(path.name, path))
        else:
            paths += _list_visible_paths(path)
    scan_paths = list(filter(is_raw_mr, paths))
    if not cases and not scan_paths:
        scan_paths = list(filter(is_input_image, paths))
    return cases + [MrPetFileCase(get_case_name(path), path) for path in scan_paths]


def _read_metadata(directory: Path) -> CaseMetadata:
    path = _index_files(directory).get("case.json")
    return read_case_json(path) if path else CaseMetadata()


def _read_mr(path: Path, metadata: CaseMetadata) -> RawMr | RawMrSeries | MetaTensor:
    if get_nifti_stem(path) is not None:
        return read_nifti(path)
    raw = read_raw_mr(path)
    if not raw.in_scanner and metadata.mr_affine is not None:
        return replace(raw, affine=metadata.mr_affine, in_scanner=True, has_spacing=True)
    if not raw.in_scanner and metadata.spacing_mm is not None:
        return replace(raw, affine=np.diag([*metadata.spacing_mm, 1]), has_spacing=True)
    return raw


def _create_pet_image(frames: MetaTensor, metadata: CaseMetadata) -> PetImage:
    return PetImage(
        frames,
        metadata.frame_durations_s,
        tracer=metadata.tracer,
        is_gated=bool(metadata.gated),
    )


def _find_cfl_header(path: Path) -> list[Path]:
    if path.suffix.lower() != ".cfl":
        return []
    return list(filter(None, [_index_files(path.parent).get(f"{path.stem.lower()}.hdr")]))


def _is_case_directory(directory: Path) -> bool:
    return any(map(_is_case_file, _index_files(directory)))


def _is_case_file(name: str) -> bool:
    return name.lower() in _MR_NAMES + _PET_NAMES or is_emission_header(name)


def _index_files(directory: Path) -> dict[str, Path]:
    """Map the lower-case name of each visible entry to its path."""
    return {path.name.lower(): path for path in _list_visible_paths(directory)}


def _list_visible_paths(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]


find_mrpet_cases = CaseFinder[MrPetCase | DicomCase](
    _find_file_cases,
    lambda series, rules: [*find_dicom_cases(series, rules)],
    "ISMRMRD, Siemens twix, fastMRI, .cfl, sinogram.hs, NIfTI or DICOM",
    BidsCaseFinder(DATATYPES, _create_bids_cases),
)
