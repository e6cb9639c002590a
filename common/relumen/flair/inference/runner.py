"""Reading a FLAIR case and writing its results."""

from functools import partial
from pathlib import Path

from relumen.data.volume import has_orientation
from relumen.errors import prefix_errors
from relumen.flair.inference.quality_checks import check_quality, measure_quality
from relumen.flair.inference.report import render_flair_report
from relumen.inference.cases import Case
from relumen.inference.input_checks import check_nifti_orientation
from relumen.inference.runner import CaseResult, InferenceRunner
from relumen.io.dicom.results import write_mr
from relumen.io.dicom.stack import ImageStack
from relumen.io.nifti import read_nifti, write_nifti
from relumen.reporting.batch_index import IndexColumn
from relumen.reporting.thumbnail import render_thumbnail


class FlairInferenceRunner(InferenceRunner[Case]):
    """Writes each denoised scan and its noise map as NIfTI, and a DICOM input's scan as DICOM."""

    index_columns = (
        IndexColumn("relative_noise", "Noise / tissue intensity", flags_outliers=True),
        IndexColumn("edge_residual", "Residual at edges / noise"),
        IndexColumn("ghost_amplitude", "Ghost amplitude"),
    )

    def process(self, case: Case, output_directory: Path) -> CaseResult:
        stack = ImageStack.from_series(case.series[0]) if case.series else None
        scan = stack.read_volume() if stack else read_nifti(case.path)
        with prefix_errors(case.path):
            prediction = self.predictor.predict({"image": scan})
        denoised = prediction.volumes["denoised"]
        for name in prediction.volumes.keys() & {"denoised", "noise"}:
            path = output_directory / f"{case.name}_{name}.nii.gz"
            write_nifti(path, prediction.volumes[name], like=scan)
        if stack:
            series_directory = output_directory / f"{case.name}_denoised"
            write_mr(series_directory, denoised, stack.first, "denoised", self.provenance)
        preprocessed = prediction.volumes.get("input", scan)
        measurements = prediction.measurements | measure_quality(preprocessed, prediction)
        report = partial(
            render_flair_report, case.name, preprocessed, denoised, measurements, self.provenance
        )
        warnings = check_nifti_orientation(has_orientation(scan)) + prediction.warnings
        warnings += check_quality(measurements)
        return CaseResult(measurements, warnings, report, render_thumbnail(denoised))
