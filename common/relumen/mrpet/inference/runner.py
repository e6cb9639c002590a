"""The MR-PET inference runner, which writes each case's result files."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

from monai.data import MetaTensor

from relumen.data.quality import QualityWarning
from relumen.data.volume import create_volume, has_orientation, mark_orientation
from relumen.errors import RelumenError, prefix_errors
from relumen.inference.input_checks import check_non_finite_voxels
from relumen.inference.runner import CaseResult, InferenceRunner
from relumen.io.dicom.results import write_mr, write_pet
from relumen.io.nifti import write_nifti
from relumen.mrpet.data.pet_acquisition import PetAcquisition, PetImage
from relumen.mrpet.inference.cases import MrPetCase
from relumen.mrpet.inference.dicom_cases import DicomCase
from relumen.mrpet.inference.input_checks import (
    check_dicom_corrections,
    check_geometry,
    check_sinogram_corrections,
)
from relumen.mrpet.inference.mr_checks import describe_raw_mr
from relumen.mrpet.inference.predictor import MrPetPrediction, MrPetPredictor, is_oriented
from relumen.mrpet.inference.projections import write_projections
from relumen.mrpet.inference.report import render_mrpet_report
from relumen.mrpet.inference.vessel_files import write_vessel_files
from relumen.mrpet.settings import NETWORK
from relumen.reporting.batch_index import IndexColumn
from relumen.reporting.thumbnail import render_thumbnail

logger = logging.getLogger(__name__)


class MrPetInferenceRunner(InferenceRunner[MrPetCase | DicomCase]):
    """Writes each case's volumes and findings, and for DICOM input the derived series.

    Args:
        vessels: Also write the angiogram's vessel mask and centreline graph.
    """

    predictor: MrPetPredictor
    index_columns = (
        IndexColumn("mr_acceleration", "MR acceleration"),
        IndexColumn("mr_departure", "MR data residual", flags_outliers=True),
        IndexColumn("vessel_volume_ml", "Vessel volume, ml"),
        IndexColumn("vessel_length_mm", "Vessel length, mm"),
        IndexColumn("vessel_branch_count", "Vessel branches"),
        IndexColumn("pet_counts", "PET counts"),
        IndexColumn("pet_misfit", "PET residual / Poisson variance"),
        IndexColumn("pet_motion_mm", "PET motion, mm"),
    )

    def __init__(self, *args: Any, vessels: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.vessels = vessels
        self.provenance["settings"] = self.provenance["settings"] | {"vessels": vessels}

    def process(self, case: MrPetCase | DicomCase, output_directory: Path) -> CaseResult:
        scans = case.read()
        mr = scans.get("mr")
        pet = scans.get("pet")
        with prefix_errors(case.path):
            prediction = self.predictor.predict(scans)
        notes = _get_method_notes(mr, self.predictor.options.method)
        notes += describe_raw_mr(mr, prediction.measurements)
        warnings = check_geometry(mr, pet)
        for name, volume in prediction.volumes.items():
            write_nifti(output_directory / f"{case.name}_{name}.nii.gz", volume)
        if isinstance(case, DicomCase):
            warnings += self._write_dicom(case, prediction.volumes, output_directory)
        for note in notes:
            logger.warning("%s: %s", case.name, note)
        pet_unit = case.read_input_measurements().get("pet_unit") or _get_pet_unit(pet)
        write_findings(case.name, prediction, output_directory)
        measurements: dict[str, Any] = {
            **prediction.measurements,
            **({"pet_unit": pet_unit} if pet_unit else {}),
            "notes": notes + [warning.message for warning in warnings],
        }
        if isinstance(pet, PetAcquisition | PetImage) and pet.durations_s is not None:
            measurements["pet_frame_durations_s"] = pet.durations_s.tolist()
        if isinstance(pet, PetAcquisition):
            measurements["pet_corrections"] = pet.applied_corrections
            warnings += check_sinogram_corrections(pet)
        if isinstance(case, DicomCase) and (pet_series := case.sources[1]):
            measurements["pet_corrections"] = pet_series.corrections
            warnings += check_dicom_corrections(pet_series)
        for modality in ("mr", "pet"):
            voxel_count = measurements.get(f"{modality}_non_finite_voxels", 0)
            warnings += check_non_finite_voxels(voxel_count, f"{modality.upper()} image")
        if "mra" in prediction.volumes:
            angiogram = _compute_temporal_maximum(prediction.volumes["mra"])
            thumbnail = render_thumbnail(angiogram, is_projection=True)
            write_projections(case.name, angiogram, is_oriented(mr), output_directory)
            if self.vessels:
                vessel_measurements, vessel_warnings = write_vessel_files(
                    case.name, angiogram, is_oriented(mr), output_directory
                )
                measurements |= vessel_measurements
                warnings += vessel_warnings
        else:
            thumbnail = render_thumbnail(prediction.volumes["pet"])
        render_report = partial(
            render_mrpet_report,
            case.name,
            prediction,
            pet_unit,
            notes,
            self.provenance,
            scans=scans,
        )
        return CaseResult(measurements, warnings + prediction.warnings, render_report, thumbnail)

    def _write_dicom(
        self, case: DicomCase, volumes: dict[str, MetaTensor], output_directory: Path
    ) -> list[QualityWarning]:
        """Write the derived series and the SUV, and return a warning if there is no SUV."""
        mr, pet = case.sources
        if mr:
            write_mr(
                output_directory / f"{case.name}_mra",
                volumes["mra"],
                mr.first,
                "MRA",
                self.provenance,
            )
        if pet:
            write_pet(output_directory / f"{case.name}_pet", volumes["pet"], pet, self.provenance)
            try:
                factors = pet.suv_factors()
            except RelumenError as error:
                reason = str(error).rsplit(": ", 1)[-1]
                message = f"The PET has no SUV: {reason}."
                return [QualityWarning("pet_suv_unavailable", message)]
            suv = create_volume(volumes["pet"].numpy() * factors, pet.stack.affine)
            write_nifti(output_directory / f"{case.name}_suv.nii.gz", suv)
        return []


def write_findings(name: str, prediction: MrPetPrediction, output_directory: Path) -> None:
    """Write `<name>_findings.json`, if the prediction has findings."""
    if prediction.findings:
        content = json.dumps({"format_version": 1, **prediction.findings}, indent=2)
        (output_directory / f"{name}_findings.json").write_text(content + "\n")


def _compute_temporal_maximum(angiogram: MetaTensor) -> MetaTensor:
    """Reduce a dynamic angiogram to 3D, with each vessel at its peak enhancement."""
    if angiogram.ndim == 3:
        return angiogram
    maximum = MetaTensor(angiogram.as_tensor().amax(0), affine=angiogram.affine)
    return mark_orientation(maximum, has_orientation(angiogram))


def _get_pet_unit(pet: Any) -> str:
    if isinstance(pet, PetAcquisition):
        return pet.unit
    return "that of the input" if pet else ""


def _get_method_notes(mr: Any, method: str) -> list[str]:
    if isinstance(mr, MetaTensor) and method != NETWORK:
        return ["The MR is already an image, which no classical method improves on."]
    return []
