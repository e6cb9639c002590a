"""The fraction of a real 2D scan's noise that a denoiser removes, measured without a reference."""

import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from relumen.data.volume import get_spacing_mm
from relumen.transforms.brain_mask import compute_brain_mask

TREND_SIGMA_VOXELS = (3, 3, 0)
MAX_INTENSITY_DEVIATION = 0.12  # from the brain's mode, which is white matter
HOMOGENEOUS_FRACTION = 0.3
REGIONS = ("posterior", "central", "anterior")


class WhiteMatterNoise:
    """Estimates an upper bound of the noise: all in-plane variation in homogeneous white matter.

    The mask depends on a smoothed copy of `scan` alone, whose axes must be in RAS order.
    """

    def __init__(self, scan: MetaTensor) -> None:
        self.voxels = scan.numpy()
        brain = compute_brain_mask(self.voxels, get_spacing_mm(scan))
        brain = ndimage.binary_erosion(brain, np.ones((3, 3, 1)), iterations=12)
        smoothed = ndimage.gaussian_filter(self.voxels, (2, 2, 0))
        counts, edges = np.histogram(smoothed[brain], 100)
        mode = edges[counts.argmax()]
        gradient_magnitude = np.hypot(*np.gradient(smoothed, axis=(0, 1)))
        max_gradient = ndimage.maximum_filter(gradient_magnitude, (9, 9, 1))
        self.mask = brain & (np.abs(smoothed / mode - 1) < MAX_INTENSITY_DEVIATION)
        self.mask &= max_gradient < np.quantile(max_gradient[self.mask], HOMOGENEOUS_FRACTION)
        self.noise = self.voxels - ndimage.gaussian_filter(self.voxels, TREND_SIGMA_VOXELS)
        self.brain = brain
        self.anatomy = smoothed - ndimage.gaussian_filter(self.voxels, (6, 6, 0))

    def measure(self, denoised: MetaTensor) -> dict[str, float]:
        """Return residual RMS / noise RMS, overall and for each third of the mask.

        `Anatomy` is the correlation of the residual with band-passed anatomy.
        """
        residual = self.voxels - denoised.numpy()
        values = residual[self.mask]
        noise = self.noise[self.mask]
        region_indices = np.array_split(
            np.argsort(self.mask.nonzero()[1], kind="stable"), len(REGIONS)
        )
        metrics = {"Removed / noise": _compute_rms(values) / _compute_rms(noise)}
        for region, indices in zip(REGIONS, region_indices, strict=True):
            metrics[region.title()] = _compute_rms(values[indices]) / _compute_rms(noise[indices])
        metrics["Anatomy"] = float(
            np.corrcoef(residual[self.brain], self.anatomy[self.brain])[0, 1]
        )
        return metrics


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
