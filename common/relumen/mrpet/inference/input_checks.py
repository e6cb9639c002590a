"""Quality checks of an MR-PET case's geometry and of its PET corrections."""

from typing import Any

from monai.data import MetaTensor

from relumen.data.kspace import RawMr, RawMrSeries
from relumen.data.quality import QualityWarning
from relumen.data.sinogram import ADDITIVE, ATTENUATION
from relumen.inference.input_checks import check_nifti_orientation
from relumen.io.dicom.pet import PetSeries
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.inference.predictor import has_shared_coordinates, is_oriented


def check_geometry(mr: Any, pet: Any) -> list[QualityWarning]:
    """Warn of an unknown orientation, and of modalities that have no common coordinates."""
    warnings = []
    if isinstance(mr, RawMr | RawMrSeries) and not is_oriented(mr):
        message = "The MR's orientation is unknown, so its left and right are too"
        if mr.has_spacing:
            message += ". Give mr_affine in case.json."
        else:
            message += ", and its voxels count as 1 mm. Give mr_affine or spacing_mm in case.json."
        warnings.append(QualityWarning("mr_orientation_unknown", message))
    if isinstance(mr, MetaTensor):
        warnings += check_nifti_orientation(is_oriented(mr), "MR")
    if isinstance(pet, PetImage):
        warnings += check_nifti_orientation(is_oriented(pet), "PET")
    if isinstance(pet, PetAcquisition) and not is_oriented(pet):
        message = (
            "The sinogram's header has no patient position, so the PET's left and right are "
            "unknown. Its affine is that of head first and supine."
        )
        warnings.append(QualityWarning("pet_orientation_unknown", message))
    if mr is not None and pet is not None and not has_shared_coordinates(mr, pet):
        message = (
            "MR and PET share no known coordinates, so each is reconstructed alone, and their "
            "images do not overlay. Give raw data their affines in case.json, and NIfTI an sform."
        )
        warnings.append(QualityWarning("mr_pet_not_aligned", message))
    return warnings


def check_sinogram_corrections(scan: PetAcquisition) -> list[QualityWarning]:
    """Warn of absent corrections. Normalisation is exempt: the attenuation may include it."""
    consequences = {
        ATTENUATION: "no attenuation correction, so activity is too low, most of all at depth",
        ADDITIVE: "no additive term, so scatter and randoms count as activity",
    }
    absent = [text for name, text in consequences.items() if name not in scan.applied_corrections]
    if not absent:
        return []
    return [QualityWarning("pet_corrections_absent", f"The PET has {'; and '.join(absent)}.")]


def check_dicom_corrections(series: PetSeries) -> list[QualityWarning]:
    """Warn unless the series' header declares attenuation correction."""
    if "attenuation" in series.corrections:
        return []
    message = (
        "The PET's header declares no attenuation correction (CorrectedImage lacks ATTN). "
        "Without it, activity and SUV are too low, most of all in deep tissue."
    )
    return [QualityWarning("pet_corrections_absent", message)]
