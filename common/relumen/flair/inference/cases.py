"""The FLAIR cases in a file, a directory or a BIDS data set."""

from pathlib import Path

from relumen.data.quality import QualityWarning
from relumen.inference.bids_discovery import BidsCaseFinder
from relumen.inference.cases import BidsOrigin, Case
from relumen.inference.discovery import CaseFinder
from relumen.io.bids.dataset import BidsImage
from relumen.io.bids.derivatives import Derivative
from relumen.io.dicom.selection import Rules, matches_description
from relumen.io.dicom.series import Series
from relumen.io.dicom.stack import is_one_volume, select_magnitude_images
from relumen.io.discovery import find_files
from relumen.io.nifti import get_nifti_stem

_FLAIR_DESCRIPTION_PATTERN = r"flair|dark.?fl|da-fl"
_UNIDENTIFIED_SERIES_WARNING = QualityWarning(
    "flair_series_unidentified",
    "No series is described as FLAIR, so each MR volume was denoised. Check that this is a FLAIR.",
)


def _find_nifti_cases(source: Path) -> list[Case]:
    paths = find_files(source, lambda path: get_nifti_stem(path) is not None)
    return [Case(get_nifti_stem(path) or "", path) for path in paths]


def _find_dicom_cases(all_series: list[Series], rules: Rules) -> list[Case]:
    """Create a case for each MR series that `rules` selected or, without rules, each FLAIR."""
    selected = [series for series in all_series if series.modality == "MR"]
    warnings: tuple[QualityWarning, ...] = ()
    if rules is None and len(selected) > 1:
        volume_series = [
            series
            for series in selected
            if series.unreadable_files or is_one_volume(select_magnitude_images(series))
        ]
        flair_series = [
            series
            for series in selected
            if matches_description(series, _FLAIR_DESCRIPTION_PATTERN)
            and select_magnitude_images(series)
        ]
        if volume_series and not flair_series:
            warnings = (_UNIDENTIFIED_SERIES_WARNING,)
        selected = flair_series or volume_series
    return [
        Case(series.name, series.first.path.parent, series=(series,), warnings=warnings)
        for series in selected
    ]


def _create_bids_cases(images: list[BidsImage]) -> list[Case]:
    return [
        Case(image.stem, image.path, bids=BidsOrigin(image.root, _list_derivatives(image)))
        for image in images
    ]


def _list_derivatives(image: BidsImage) -> tuple[Derivative, ...]:
    return (
        Derivative("denoised", image, "denoised", "Denoised FLAIR, in the source's units."),
        Derivative("noise", image, "noise", "Estimated standard deviation of the source's noise."),
    )


find_flair_cases = CaseFinder(
    _find_nifti_cases,
    _find_dicom_cases,
    ".nii, .nii.gz or 3D DICOM MR",
    BidsCaseFinder({"FLAIR": "anat"}, _create_bids_cases),
)
