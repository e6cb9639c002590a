"""Quality checks of the input that all bundles share."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from relumen.data.quality import QualityWarning
from relumen.errors import RelumenError
from relumen.io.nifti import get_nifti_stem, has_conflicting_affines, read_nifti_header


def check_non_finite_voxels(
    voxel_count: float, image_name: str, replacement: str = "their neighbours' mean or 0"
) -> list[QualityWarning]:
    """Warn if `voxel_count` values of the image were NaN or infinite, and were replaced."""
    if not voxel_count:
        return []
    message = (
        f"Non-finite values in the {image_name} ({voxel_count:,.0f}) were set to {replacement}."
    )
    return [QualityWarning("non_finite_voxels", message)]


def check_nifti_orientation(is_known: bool, image_name: str = "scan") -> list[QualityWarning]:
    """Warn unless the orientation of a NIfTI image `is_known`."""
    if is_known:
        return []
    message = (
        f"The {image_name}'s orientation is unknown, since its qform_code and sform_code are 0. "
        "Left and right are unknown in the results too, and nothing that needs them is computed."
    )
    return [QualityWarning("nifti_orientation_unknown", message)]


def check_nifti_affines(paths: Iterable[Path]) -> list[QualityWarning]:
    """Warn of each NIfTI file among `paths` whose qform and sform disagree."""
    warnings = []
    for path in filter(get_nifti_stem, paths):
        with suppress(RelumenError):  # the case's reader has validated the files that it uses
            if has_conflicting_affines(read_nifti_header(path)):
                message = (
                    f"The qform and sform of {path.name} disagree. The sform was used, so check "
                    "the result's orientation and voxel size."
                )
                warnings.append(QualityWarning("nifti_affines_disagree", message))
    return warnings
