"""MONAI metrics that return several named values for each image."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from numpy.typing import NDArray
from torch import Tensor

from relumen.errors import RelumenError


class NamedMetric(CumulativeIterationMetric):
    """Maps results and references (batch, 1, x, y, z) to values (batch, `names`).

    A value that is undefined for an image is NaN, and is excluded from the mean.
    """

    names: tuple[str, ...]

    @abstractmethod
    def compute_metrics(
        self, image: NDArray[Any], reference: NDArray[Any], **masks: Any
    ) -> dict[str, float]: ...

    def aggregate(self) -> dict[str, float]:
        rows = torch.as_tensor(self.get_buffer())
        return dict(zip(self.names, rows.nanmean(0).tolist(), strict=True))

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **masks: Any) -> Tensor:
        shapes = {volume.shape for volume in (y_pred, *masks.values())}
        if y is None or shapes != {y.shape} or y.ndim != 5 or y.shape[1] != 1:
            raise RelumenError(
                "y_pred, y and masks must have one shape (batch, 1, x, y, z), "
                f"got {sorted(map(tuple, shapes))} and y={None if y is None else tuple(y.shape)}"
            )
        rows = []
        for sample in range(len(y)):
            image, reference, *sample_masks = (
                volume[sample, 0].numpy(force=True) for volume in (y_pred, y, *masks.values())
            )
            metrics = self.compute_metrics(
                image, reference, **dict(zip(masks, sample_masks, strict=True))
            )
            rows.append([metrics.get(name, np.nan) for name in self.names])
        return torch.tensor(rows, dtype=torch.float64)
