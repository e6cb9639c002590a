"""The 4D flow cases in a file or directory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from monai.data import MetaTensor

from relumen.data.flow_series import COMPONENTS, FlowSeries
from relumen.errors import RelumenError
from relumen.flow.data.discovery import REFERENCE_SUFFIX, SCAN_SUFFIX
from relumen.flow.data.velocity_convention import VelocityConvention
from relumen.inference.cases import Case
from relumen.inference.discovery import CaseFinder
from relumen.io.dicom.flow import DicomFlow, find_flows
from relumen.io.dicom.selection import Rules
from relumen.io.dicom.series import Series
from relumen.io.discovery import find_files
from relumen.io.flow.hdf5 import SUFFIXES, open_flow_hdf5
from relumen.io.flow.nifti import open_flow_nifti
from relumen.io.nifti import get_nifti_stem

_ROLE_PATTERN = re.compile(r"_(u|v|w|mag|mask)$", re.IGNORECASE)


@dataclass(frozen=True)
class FlowCase(Case):
    """A case in HDF5, NIfTI or DICOM. `nifti_files` pairs each role suffix with its file."""

    nifti_files: tuple[tuple[str, Path], ...] = ()
    dicom: DicomFlow | None = None
    mask_path: Path | None = None

    @property
    def inputs(self) -> list[Path]:
        scan_paths = [path for _, path in self.nifti_files] or super().inputs
        return scan_paths + ([self.mask_path] if self.mask_path else [])

    @contextmanager
    def open(
        self,
        convention: VelocityConvention | None = None,
        dicom_directions: Sequence[str] | None = None,
    ) -> Iterator[FlowSeries]:
        """Open the case's frames. `convention` and `dicom_directions` apply to DICOM only."""
        if self.dicom:
            yield _open_dicom(self.dicom, convention or VelocityConvention(), dicom_directions)
            return
        if not self.nifti_files:
            with open_flow_hdf5(self.path) as series:
                yield series
            return
        files = dict(self.nifti_files)
        for role, path in self.nifti_files:
            if files[role] != path or (role in COMPONENTS and "" in files):
                duplicate = files[role] if files[role] != path else files[""]
                raise RelumenError(f"{path}: has the same role as {duplicate.name}; move one")
        roles = [""] if "" in files else COMPONENTS
        if missing := [role for role in roles if role not in files]:
            raise RelumenError(f"{self.path}: the file of component _{missing[0]} is missing")
        yield open_flow_nifti([files[role] for role in roles], files.get("mag"))


def _find_dicom_cases(all_series: list[Series], _: Rules) -> list[FlowCase]:
    cases = []
    for flow in find_flows(all_series):
        series = tuple(flow.series)
        if series:
            directory = series[0].first.path.parent
            cases.append(FlowCase(series[0].name, directory, dicom=flow, series=series))
    return cases


def _open_dicom(
    flow: DicomFlow, convention: VelocityConvention, directions: Sequence[str] | None
) -> FlowSeries:
    if isinstance(convention.venc_m_s, Sequence):
        raise RelumenError(f"venc_m_s: must be one number for DICOM, got {convention.venc_m_s}")
    series = flow.open(convention.venc_m_s, directions, convention.velocity_unit is not None)
    if series.unit and convention.velocity_unit not in (None, series.unit):
        raise RelumenError(
            f"{series.path}: the headers specify {series.unit}; leave velocity_unit out"
        )
    return series


def _find_file_cases(source: Path) -> list[FlowCase]:
    """Find HDF5 and NIfTI cases. One NIfTI file selects its whole set.

    In a directory, a reference with a matching scan is skipped.
    """
    paths = _list_flow_files(source)
    stems = {path.stem.lower() for path in paths}
    cases = [
        FlowCase(path.stem, path)
        for path in paths
        if get_nifti_stem(path) is None and not _has_matching_scan(path.stem, stems)
    ]
    nifti_sets = defaultdict(list)
    for path in paths if source.is_dir() else _list_flow_files(source.parent):
        if (stem := get_nifti_stem(path)) is not None:
            match = _ROLE_PATTERN.search(stem)
            name = stem[: match.start()] if match else stem
            role = match[1].lower() if match else ""
            nifti_sets[name].append((role, path))
    for name, files in nifti_sets.items():
        if any(path in paths for _, path in files):
            primary_path = min(files, key=lambda file: file[0] not in ("", "u"))[1]
            cases.append(FlowCase(name, primary_path, tuple(files)))
    return cases


def read_frame_volumes(
    series: FlowSeries, frame: int, magnitude: bool = True
) -> dict[str, MetaTensor]:
    """Read one frame's velocity and, if requested and stored, its magnitude, for a predictor."""
    arrays = {"velocity": series.read_velocity(frame, allow_non_finite=True)}
    if magnitude and (image := series.read_magnitude(frame, allow_non_finite=True)) is not None:
        arrays["magnitude"] = image
    return {
        name: MetaTensor(array, affine=torch.from_numpy(series.affine))
        for name, array in arrays.items()
    }


def _list_flow_files(source: Path) -> list[Path]:
    def is_flow_file(path: Path) -> bool:
        return path.suffix.lower() in SUFFIXES or get_nifti_stem(path) is not None

    return find_files(source, is_flow_file)


def _has_matching_scan(stem: str, stems: set[str]) -> bool:
    name = stem[: -len(REFERENCE_SUFFIX)]
    scans = {name.lower(), (name + SCAN_SUFFIX).lower()}
    return stem.upper().endswith(REFERENCE_SUFFIX) and bool(scans & stems)


find_flow_cases = CaseFinder(
    _find_file_cases, _find_dicom_cases, ".h5, .nii, .nii.gz or DICOM velocity"
)
