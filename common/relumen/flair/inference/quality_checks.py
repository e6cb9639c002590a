"""Quality checks of a FLAIR scan and its result."""

from collections.abc import Mapping

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.quality import QualityWarning
from relumen.data.volume import get_spacing_mm
from relumen.flair.inference.ghosting import measure_air_ghost_ratio, measure_replica_amplitude
from relumen.flair.inference.predictor import estimate_tissue_intensity
from relumen.inference.predictor import Prediction

# As a fraction of the tissue intensity. There is no minimum: a clean scan is left unchanged.
_MAX_TRAINED_NOISE = 0.3
_MAX_EDGE_RESIDUAL = 1.1  # removing all of the noise and nothing else gives 1
# About twice the highest values among the public training and validation scans.
_MAX_REPLICA_AMPLITUDE = 0.07
_MAX_AIR_GHOST_RATIO = 0.06
_MIN_TISSUE_INTENSITY = 0.4  # below it, the residual includes the Rician bias
_EDGE_QUANTILE = 0.9
_MIN_VOXEL_COUNT = 5000  # fewer cannot separate noise from anatomy
_MAX_PLANE_COUNT = 32


def measure_quality(scan: MetaTensor, prediction: Prediction) -> dict[str, float]:
    """Return the measurements that `check_quality` tests. None depends on the scan's unit."""
    tissue_intensity = prediction.measurements["tissue_intensity"]
    offset = prediction.measurements["intensity_offset"]

    def normalise(voxels: NDArray[np.float32]) -> NDArray[np.float32]:
        is_measured = np.isfinite(voxels) & (voxels != 0)
        return np.where(is_measured, (voxels - offset) / tissue_intensity, np.float32(0))

    voxels = normalise(scan.numpy())
    spacing_mm = get_spacing_mm(scan)
    measurements = {
        "ghost_amplitude": measure_replica_amplitude(voxels, spacing_mm),
        "air_ghost_ratio": measure_air_ghost_ratio(voxels, spacing_mm),
    }
    if "noise" in prediction.volumes and voxels.size >= _MIN_VOXEL_COUNT:
        axis = int(np.argmax(spacing_mm)) if min(scan.shape) > 1 else scan.shape.index(1)
        step = scan.shape[axis] // _MAX_PLANE_COUNT + 1
        noisy, denoised, noise_std = (
            np.moveaxis(volume.numpy(), axis, 0)[::step]
            for volume in (scan, prediction.volumes["denoised"], prediction.volumes["noise"])
        )
        denoised = normalise(denoised)
        # In a very noisy scan, air lowers the predictor's estimate of the tissue intensity.
        correction = estimate_tissue_intensity(denoised) if denoised.any() else 1.0
        noise_sigma = prediction.measurements["noise_sigma"]
        measurements["relative_noise"] = noise_sigma / (tissue_intensity * correction)
        measurements["edge_residual"] = _measure_edge_residual(
            normalise(noisy), denoised, noise_std / tissue_intensity
        )
    return measurements


def check_quality(measurements: Mapping[str, float]) -> list[QualityWarning]:
    """Return a warning for each of `measure_quality`'s measurements that is out of range."""
    warnings = []
    if (noise := measurements.get("relative_noise", 0)) > _MAX_TRAINED_NOISE:
        message = (
            f"The estimated noise is {noise:.0%} of the tissue intensity. The network was trained "
            f"on up to {_MAX_TRAINED_NOISE:.0%}."
        )
        warnings.append(QualityWarning("flair_noise_out_of_range", message))
    if (edge_residual := measurements.get("edge_residual", 0)) > _MAX_EDGE_RESIDUAL:
        message = (
            f"The residual at edges is {edge_residual:.2f} times the estimated noise, so anatomy "
            "was removed too. Check the residual image, and lower the strength."
        )
        warnings.append(QualityWarning("flair_residual_structure", message))
    evidence = []
    if measurements["ghost_amplitude"] > _MAX_REPLICA_AMPLITUDE:
        evidence.append("a displaced copy of the head")
    if (air_ratio := measurements["air_ghost_ratio"]) > _MAX_AIR_GHOST_RATIO:
        evidence.append(f"{air_ratio:.0%} of the tissue intensity in the air beside the head")
    if evidence:
        message = (
            f"The scan shows ghosting or motion: {', and '.join(evidence)}. "
            "Denoising does not remove it."
        )
        warnings.append(QualityWarning("flair_ghosting", message))
    return warnings


def _measure_edge_residual(
    noisy: NDArray[np.float32], denoised: NDArray[np.float32], noise_std: NDArray[np.float32]
) -> float:
    """Return the RMS residual at the strongest edges of (planes, rows, columns), in noise units."""
    tissue_mask = (denoised > _MIN_TISSUE_INTENSITY) & (noise_std > 0)
    if np.count_nonzero(tissue_mask) < _MIN_VOXEL_COUNT or min(noisy.shape[1:]) < 2:
        return 0.0
    gradient = np.hypot(*np.gradient(denoised, axis=(1, 2)))[tissue_mask]
    residual = (noisy - denoised)[tissue_mask] / noise_std[tissue_mask]
    edge_mask = gradient >= np.quantile(gradient, _EDGE_QUANTILE)
    return float(np.sqrt(np.square(residual[edge_mask]).mean()))
