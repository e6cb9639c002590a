"""MR-PET cases in DICOM: a study's angiogram, its PET, or both."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from relumen.errors import RelumenError
from relumen.inference.cases import Case
from relumen.io.dicom.corrections import get_correction_terms
from relumen.io.dicom.pet import PetSeries
from relumen.io.dicom.selection import (
    Rules,
    format_series_list,
    matches_description,
    prefer_series,
)
from relumen.io.dicom.series import Series
from relumen.io.dicom.stack import ImageStack, is_one_volume, is_volume, select_magnitude_images
from relumen.mrpet.data.pet_acquisition import PetImage


@dataclass(frozen=True)
class DicomCase(Case):
    """A case of one MR series, one PET series, or both."""

    @cached_property
    def sources(self) -> tuple[ImageStack | None, PetSeries | None]:
        """The MR and the PET, each None if absent."""
        mr, pet = _split_by_modality(self.series)
        if len(mr) > 1 or len(pet) > 1:
            raise RelumenError(
                f"{self.path}: the pairing of MR and PET series is ambiguous; select them with "
                f"the setting `series`, from {format_series_list(self.series)}"
            )
        mr_stack = ImageStack.from_series(mr[0]) if mr else None
        pet_series = PetSeries.of(pet[0]) if pet else None
        return mr_stack, pet_series

    def read(self) -> dict[str, Any]:
        mr, pet = self.sources
        scans: dict[str, Any] = {"mr": mr.read_volume()} if mr else {}
        if pet:
            scans["pet"] = PetImage(
                pet.frames(), pet.durations_s, tracer=pet.tracer, is_gated=pet.is_gated
            )
        return scans


def find_dicom_cases(series_list: list[Series], rules: Rules) -> list[DicomCase]:
    """Create cases, pairing the MR and PET series of one study and frame of reference."""
    selected = series_list
    if rules is None:
        studies = _group_by_tags(series_list, "StudyInstanceUID")
        selected = [series for study in studies for series in _select_default_series(study)]
    groups: list[list[Series]] = []
    for group in _group_by_tags(selected, "StudyInstanceUID", "FrameOfReferenceUID"):
        mr, pet = _split_by_modality(group)
        groups += [mr + pet] if mr and pet else [[series] for series in group]
    return [
        DicomCase(group[0].name, group[0].first.path.parent, series=tuple(group))
        for group in groups
    ]


def _select_default_series(study: Sequence[Series]) -> list[Series]:
    """Select a study's volumes, preferring angiograms and attenuation-corrected PET."""
    mr, pet = _split_by_modality(study)
    if len(study) > 1:
        mr = [
            series
            for series in mr
            if series.unreadable_files or is_one_volume(select_magnitude_images(series))
        ]
        pet = [series for series in pet if series.unreadable_files or is_volume(series.images)]
    return [*prefer_series(mr, _is_angiogram), *prefer_series(pet, _is_attenuation_corrected)]


def _is_angiogram(series: Series) -> bool:
    flagged = series.first.get_text("AngioFlag") == "Y"
    return flagged or matches_description(series, r"tof|angio|(?<![a-z])mra(?![a-z])")


def _is_attenuation_corrected(series: Series) -> bool:
    return "ATTN" in get_correction_terms(series.first)


def _split_by_modality(series_list: Sequence[Series]) -> tuple[list[Series], list[Series]]:
    mr = [series for series in series_list if series.modality == "MR"]
    pet = [series for series in series_list if series.modality == "PT"]
    return mr, pet


def _group_by_tags(series_list: Sequence[Series], *keywords: str) -> list[list[Series]]:
    groups = defaultdict(list)
    for series in series_list:
        groups[series.first.get_text(*keywords)].append(series)
    return list(groups.values())
