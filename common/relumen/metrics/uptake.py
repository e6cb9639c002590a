"""Metrics of how well a PET image preserves a reference's uptake."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relumen.metrics.named import NamedMetric


class UptakeMetric(NamedMetric):
    """Takes the masks `lesion` and `background`, and `head` to restrict the gradients."""

    names = ("lesion_recovery", "background_recovery", "contrast_recovery", "gradient_fidelity")

    def compute_metrics(
        self, image: NDArray[Any], reference: NDArray[Any], **masks: Any
    ) -> dict[str, float]:
        metrics = {
            f"{name}_recovery": float(image[mask].mean() / reference[mask].mean())
            for name in ("lesion", "background")
            if name in masks and (mask := masks[name] > 0).any()
        }
        if len(metrics) == 2:
            metrics["contrast_recovery"] = (
                metrics["lesion_recovery"] / metrics["background_recovery"]
            )
        head_mask = masks["head"] > 0 if "head" in masks else np.ones(image.shape, bool)
        gradients = [
            np.stack(np.gradient(volume))[:, head_mask].ravel() for volume in (image, reference)
        ]
        return metrics | {"gradient_fidelity": float(np.corrcoef(gradients)[0, 1])}


class Agreement(NamedTuple):
    """The mean difference, and the 95% limits of agreement for normally distributed differences."""

    bias: float
    lower: float
    upper: float


def bland_altman(values: ArrayLike, references: ArrayLike) -> Agreement:
    """Compute the Bland-Altman bias and limits of `values - references`."""
    differences = np.asarray(values, np.float64) - np.asarray(references, np.float64)
    bias = float(differences.mean())
    half_width = 1.96 * float(differences.std(ddof=1))
    return Agreement(bias, bias - half_width, bias + half_width)
