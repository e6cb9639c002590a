"""The files of a 4D flow case, read and written a frame at a time."""

import filecmp
import itertools
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.flow_series import FlowSeries, LazyFrameSeries
from relumen.data.frame_timing import FrameTiming
from relumen.data.quality import QualityWarning
from relumen.errors import RelumenError, prefix_errors
from relumen.flow.data.velocity_convention import require_unit
from relumen.flow.haemodynamics.analyser import HaemodynamicsAnalyser
from relumen.flow.haemodynamics.cycle_buffer import CardiacCycleBuffer
from relumen.flow.haemodynamics.results import Haemodynamics
from relumen.flow.inference.cases import FlowCase, read_frame_volumes
from relumen.flow.inference.predictor import FlowPredictor
from relumen.flow.inference.report import create_flow_viewers, render_flow_report
from relumen.flow.inference.scan import CycleInput, check_frame_shape
from relumen.flow.inference.speed_recorder import SpeedRecorder
from relumen.flow.settings import FlowSettings
from relumen.inference.cases import InvalidCase
from relumen.inference.input_checks import check_nifti_orientation, check_non_finite_voxels
from relumen.inference.predictor import Prediction
from relumen.inference.provenance import is_unmodified_result, read_record
from relumen.inference.runner import CaseResult, InferenceRunner
from relumen.io.dicom.flow import parse_directions
from relumen.io.dicom.results import open_flow_writer
from relumen.io.flow.hdf5 import (
    get_grid_datasets,
    get_stored_vencs,
    get_timing_datasets,
    open_flow_hdf5_writer,
    split_components,
)
from relumen.io.flow.mask import find_mask_file, open_flow_mask
from relumen.io.flow.nifti import open_flow_nifti_writer
from relumen.io.flow.paraview import open_paraview_writer
from relumen.io.flow.planes import read_planes
from relumen.reporting.batch_index import IndexColumn
from relumen.reporting.thumbnail import render_thumbnail
from relumen.runtime.progress import track_progress

logger = logging.getLogger(__name__)
_DEFAULT_SETTINGS = FlowSettings()
Writer = Callable[[int, Mapping[str, NDArray[Any]]], None]


class FlowInferenceRunner(InferenceRunner[FlowCase]):
    """Super-resolves each case, and writes its results, haemodynamics and report."""

    predictor: FlowPredictor
    index_columns = (
        IndexColumn("vessel_count", "Vessels"),
        IndexColumn("max_peak_velocity_m_s", "Peak velocity, m/s"),
        IndexColumn("max_mean_flow_ml_s", "Largest mean flow, ml/s"),
        IndexColumn("mean_wall_shear_pa", "Mean wall shear, Pa"),
    )

    def __init__(
        self,
        cases: Sequence[FlowCase | InvalidCase],
        predictor: FlowPredictor,
        output_dir: str | Path,
        bundle_root: str | Path,
        formats: str | Sequence[str] = _DEFAULT_SETTINGS.formats,
        frame_duration_s: float | None = None,
        dicom_directions: str | Sequence[str] | None = None,
        haemodynamics: bool = True,
        planes: str | Path | None = None,
        viscosity_pa_s: float = _DEFAULT_SETTINGS.viscosity_pa_s,
        density_kg_m3: float = _DEFAULT_SETTINGS.density_kg_m3,
        mask: str | Path | None = None,
    ) -> None:
        settings = FlowSettings.parse(
            formats=formats,
            frame_duration_s=frame_duration_s,
            haemodynamics=haemodynamics,
            planes=planes or None,
        )
        if mask:
            mask = Path(str(mask))
            if not mask.exists():
                raise RelumenError(f"mask: {mask} does not exist")
            cases = [
                replace(case, mask_path=find_mask_file(mask, case.name))
                if isinstance(case, FlowCase)
                else case
                for case in cases
            ]
        super().__init__(cases, predictor, output_dir, bundle_root)
        self.formats: Sequence[str] = settings.formats
        self.frame_duration_s = frame_duration_s
        self.dicom_directions = parse_directions(dicom_directions)
        for name in ("formats", "frame_duration_s", "dicom_directions"):
            self.provenance["settings"][name] = getattr(self, name)
        self.provenance["settings"]["mask"] = bool(mask)  # its content is in the input's hash
        self.planes_file = settings.planes
        if self.planes_file:
            self.setting_files.append(self.planes_file)
        case_names = [case.name for case in cases]
        user_planes = read_planes(self.planes_file, case_names) if self.planes_file else []
        if unknown := {plane.case for plane in user_planes} - {"", *case_names}:
            logger.warning("%s: this run has no case named %s", planes, min(unknown))
        self.analyser = (
            HaemodynamicsAnalyser(viscosity_pa_s, user_planes, density_kg_m3)
            if haemodynamics
            else None
        )
        self.provenance["settings"]["haemodynamics"] = self.analyser and asdict(self.analyser)

    def process(self, case: FlowCase, staging_directory: Path) -> CaseResult:
        measurements = defaultdict(list)
        warnings: list[QualityWarning] = []
        formats = self._select_formats(case)
        convention = self.predictor.convention
        with case.open(convention, self.dicom_directions) as stored, ExitStack() as files:
            series = self._override_timing(stored)
            self._validate_series(case, series)
            warnings += check_nifti_orientation(series.has_orientation)
            prefix = staging_directory / f"{case.name}_sr"
            writers = [
                files.enter_context(self._open_writer(file_format, case, series, prefix))
                for file_format in formats
            ]
            result_shape = tuple(2 * size for size in series.shape)
            cycle_file = files.enter_context(TemporaryFile(dir=staging_directory))
            cycle = CardiacCycleBuffer(cycle_file, result_shape)
            speed_file = files.enter_context(TemporaryFile(dir=staging_directory))
            speeds = SpeedRecorder(speed_file, result_shape)
            mask = None
            if case.mask_path:
                mask = files.enter_context(open_flow_mask(case.mask_path, series))
            peak = None
            peak_frame = 0
            cycle_input = self._create_cycle_input(case, series, mask)
            predictions = self.predictor.predict_cycle(cycle_input)
            for frame, prediction in enumerate(
                track_progress(predictions, "frame", series.frame_count)
            ):
                velocity = prediction.volumes["velocity"].numpy()
                volumes = split_components(velocity)
                volumes["mask"] = prediction.volumes["mask"].numpy().view(np.uint8)
                for write_frame in writers:
                    write_frame(frame, volumes)
                speeds.add(velocity, prediction.volumes["input"].numpy())
                if self.analyser:
                    cycle.add(velocity, prediction.volumes["lumen_fraction"].numpy())
                for name, value in prediction.measurements.items():
                    measurements[name].append(value)
                warnings += [warning for warning in prediction.warnings if warning not in warnings]
                if peak is None or _compute_momentum(prediction) > _compute_momentum(peak):
                    peak = prediction
                    peak_frame = frame
            assert peak is not None
            labels = peak.volumes["labels"].numpy() if "labels" in peak.volumes else None
            haemodynamics = self._measure_haemodynamics(
                case.name, series, cycle, peak, staging_directory, labels
            )
            is_oriented = _has_anatomical_axes(series)
            viewers = create_flow_viewers(
                speeds, peak, peak_frame, series.timing, haemodynamics, is_oriented
            )
        warnings += check_non_finite_voxels(sum(measurements["non_finite_voxels"]), "scan")
        warnings += _check_timing(series)
        summary = _describe_timing(series.timing)
        if haemodynamics:
            warnings += haemodynamics.run_checks()
            summary |= haemodynamics.summarise() | _describe_vessels(haemodynamics)
        summary["notes"] = [warning.message for warning in warnings]

        def render_report(all_warnings: Sequence[QualityWarning]) -> str:
            return render_flow_report(
                case.name,
                peak,
                peak_frame,
                self.provenance,
                haemodynamics,
                all_warnings,
                is_oriented,
                viewers,
            )

        peak_velocity = peak.volumes["velocity"]
        speed = MetaTensor(peak_velocity.as_tensor().norm(dim=0), affine=peak_velocity.affine)
        thumbnail = render_thumbnail(speed, is_projection=True)
        return CaseResult({**measurements, **summary}, warnings, render_report, thumbnail)

    def _select_formats(self, case: FlowCase) -> list[str]:
        """Return the distinct output formats. DICOM output requires DICOM input."""
        formats = [name for name in dict.fromkeys(self.formats) if case.dicom or name != "dicom"]
        if self.formats and not formats:
            raise RelumenError(f"{case.path}: formats: dicom needs a scan that is in DICOM")
        return formats

    def _validate_series(self, case: FlowCase, series: FlowSeries) -> None:
        convention = self.predictor.convention
        require_unit(series, convention.velocity_unit)
        if convention.vector_frame != "array" and not series.has_orientation:
            raise RelumenError(
                f"{series.path}: has neither a qform nor an sform, which "
                f"vector_frame={convention.vector_frame} needs"
            )
        with prefix_errors(case.path):
            check_frame_shape((3, *series.shape))

    def _create_cycle_input(
        self, case: FlowCase, series: FlowSeries, mask: LazyFrameSeries | None
    ) -> CycleInput:
        vencs = get_stored_vencs(series)

        def read_frame(index: int) -> dict[str, MetaTensor]:
            volumes = read_frame_volumes(series, index, self.predictor.use_magnitude)
            if vencs is not None:
                volumes["venc_m_s"] = MetaTensor(vencs[index].copy())
            if mask is not None:
                volumes["mask"] = MetaTensor(mask[index].copy())
            return volumes

        return CycleInput(
            read_frame,
            series.frame_count,
            name=str(series.path),
            mask_name=mask.label if mask else "mask",
            may_exceed_venc=bool(case.dicom) or "low_venc" in series.metadata,
            encoding=series.encoding,
        )

    def _override_timing(self, series: FlowSeries) -> FlowSeries:
        if not self.frame_duration_s:
            return series
        timing = FrameTiming.from_frame_duration(series.frame_count, self.frame_duration_s)
        return replace(series, stored_timing=timing, timing_error="")

    def _measure_haemodynamics(
        self,
        name: str,
        series: FlowSeries,
        cycle: CardiacCycleBuffer,
        peak: Prediction,
        staging_directory: Path,
        labels: NDArray[np.integer] | None = None,
    ) -> Haemodynamics | None:
        """Measure the cycle and write its files. `labels` is a mask on the result's grid."""
        if not self.analyser:
            return None
        surface_file = (
            staging_directory / f"{name}_wall.vtkhdf" if "paraview" in self.formats else None
        )
        with prefix_errors(f"{self.planes_file}, for {series.path}"):
            haemodynamics = self.analyser(
                name, cycle, peak.volumes["velocity"], series.timing, surface_file, labels
            )
        haemodynamics.write(staging_directory / name, with_paraview="paraview" in self.formats)
        self._preserve_planes_table(name, staging_directory / f"{name}_planes.csv")
        return haemodynamics

    def _preserve_planes_table(self, case_name: str, new_table: Path) -> None:
        """Prevent `new_table` from replacing the `planes` setting's file, or a user's edits."""
        existing = self.output_dir / case_name / new_table.name
        if not existing.is_file():
            return
        if self.planes_file and existing.samefile(self.planes_file):
            new_table.rename(new_table.with_stem(f"{new_table.stem}_measured"))
            return
        record = read_record(existing.with_name(f"{case_name}.json"))
        if is_unmodified_result(existing, record) or filecmp.cmp(existing, new_table, False):
            return
        backups = (existing.with_stem(f"{existing.stem}_backup{n}") for n in itertools.count(1))
        backup = shutil.copy2(existing, next(path for path in backups if not path.exists()))
        logger.warning("%s may contain edits, so it was backed up to %s", existing, backup)

    def _open_writer(
        self, file_format: str, case: FlowCase, series: FlowSeries, prefix: Path
    ) -> AbstractContextManager[Writer]:
        affine = series.affine @ np.diag([0.5, 0.5, 0.5, 1])
        timing = series.timing
        if file_format == "dicom" and case.dicom:
            return open_flow_writer(
                prefix, case.dicom.create_stacks()[0], affine, timing, self.provenance
            )
        if file_format == "nifti":
            return open_flow_nifti_writer(
                prefix, series.frame_count, affine, timing.frame_duration_s, series.has_orientation
            )
        if file_format == "paraview":
            shape = [2 * size for size in series.shape]
            return open_paraview_writer(Path(f"{prefix}.vtkhdf"), timing.times, shape, affine)
        datasets = get_grid_datasets(series.affine, 0.5, series.metadata.get("dx"))
        datasets |= get_timing_datasets(timing)
        if not series.has_orientation:
            del datasets["affine"]
        return open_flow_hdf5_writer(Path(f"{prefix}.h5"), series.frame_count, datasets)


def _has_anatomical_axes(series: FlowSeries) -> bool:
    """Return whether the file states its orientation. An HDF5 file with `dx` alone does not."""
    has_spacing_only = "dx" in series.metadata and "affine" not in series.metadata
    return series.has_orientation and not has_spacing_only


def _describe_vessels(haemodynamics: Haemodynamics) -> dict[str, float]:
    vessels = haemodynamics.vessel_metrics
    if not vessels:
        return {"vessel_count": 0}
    return {
        "vessel_count": len(vessels),
        "max_peak_velocity_m_s": max(vessel["peak_velocity_m_s"] for vessel in vessels),
        "max_mean_flow_ml_s": max(abs(vessel["mean_flow_ml_s"]) for vessel in vessels),
    }


def _describe_timing(timing: FrameTiming) -> dict[str, Any]:
    if not timing.is_known:
        return {}
    return {"frame_times_s": timing.times, "cycle_duration_s": timing.period}


def _check_timing(series: FlowSeries) -> list[QualityWarning]:
    if not series.timing_error:
        return []
    message = f"{series.timing_error} The results have no frame times; give frame_duration_s."
    return [QualityWarning("flow_frame_duration_implausible", message)]


def _compute_momentum(prediction: Prediction) -> float:
    return prediction.measurements["lumen_ml"] * prediction.measurements["mean_speed_m_s"]
