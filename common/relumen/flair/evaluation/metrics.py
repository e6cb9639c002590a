"""The metrics of a result against its reference scan."""

import math

from torch import Tensor, nn

from relumen.data.volume import compute_bounding_box
from relumen.flair.data.scans import Scan
from relumen.metrics.lesion import Lesion, find_lesions
from relumen.metrics.perceptual import VggDistance
from relumen.metrics.similarity import mse, psnr_db, ssim

SMALL_LESION_MM3 = (5, 30)


class FlairScorer:
    """Computes metrics in the brain. The peak value is the reference's maximum there."""

    def __init__(self, scan: Scan, vgg: nn.Module | None = None, vgg_slice_step: int = 1) -> None:
        self.roi = compute_bounding_box(scan.brain.numpy())
        self.reference, self.brain = scan.reference[self.roi], scan.brain[self.roi]
        self.peak = self.reference[self.brain].max().item()
        self.lesions = list(find_lesions(scan.lesions[self.roi].numpy(), self.brain.numpy()))
        min_voxels, max_voxels = (size / math.prod(scan.spacing_mm) for size in SMALL_LESION_MM3)
        self.small_lesions = [
            lesion for lesion in self.lesions if min_voxels <= lesion.voxel_count <= max_voxels
        ]
        self.vgg = None
        if vgg is not None:
            self.vgg = VggDistance(
                vgg, self._to_paper_scale(self.reference), self.brain, vgg_slice_step
            )

    def __call__(self, volume: Tensor) -> dict[str, float]:
        """Compute the metrics. A lesion contrast is relative, and omitted without such lesions."""
        image = volume[self.roi]
        metrics = {
            "mse": mse(image, self.reference, self.brain),
            "psnr_db": psnr_db(image, self.reference, self.brain, self.peak),
            "ssim": ssim(image, self.reference, self.brain, self.peak),
        }
        if self.vgg is not None:
            metrics["vgg_distance"] = self.vgg(self._to_paper_scale(image))
        for name, lesions, by_volume in (
            ("lesion_contrast", self.lesions, True),
            ("small_lesion_contrast", self.small_lesions, False),
        ):
            if expected := compute_pooled_contrast(self.reference, lesions, by_volume):
                metrics[name] = compute_pooled_contrast(image, lesions, by_volume) / expected
        return metrics

    def _to_paper_scale(self, image: Tensor) -> Tensor:
        """Map the reference's mean ± 3 standard deviations to [0, 1]."""
        brain_values = self.reference[self.brain]
        return ((image - brain_values.mean()) / brain_values.std() + 3) / 6


def compute_pooled_contrast(image: Tensor, lesions: list[Lesion], by_volume: bool = False) -> float:
    """Sum the lesions' contrasts, weighted by their voxel counts if `by_volume`."""
    voxels = image.numpy()
    return sum(
        lesion.compute_contrast(voxels) * (lesion.voxel_count if by_volume else 1)
        for lesion in lesions
    )
