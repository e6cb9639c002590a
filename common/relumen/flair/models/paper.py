"""The paper's generator, with its standardisation."""

from collections.abc import Mapping, Sequence

import torch
from monai.inferers import Inferer
from torch import Tensor

from relumen.flair.data.standardisation import standardise
from relumen.flair.models.denoiser import DenoisedScan, Denoiser
from relumen.networks.munet import MUNet
from relumen.transforms.brain_mask import compute_brain_mask


class StandardisedMUNet(Denoiser):
    """Denoises the brain, and leaves all other voxels unchanged."""

    def __init__(self, channels: int = 64, sagittal: bool = False) -> None:
        super().__init__()
        self.body = MUNet(channels, sagittal)

    def denoise_scan(
        self, image: Tensor, spacing_mm: Sequence[float], inferer: Inferer, strength: float = 1.0
    ) -> DenoisedScan:
        brain = torch.from_numpy(compute_brain_mask(image[0, 0].cpu().numpy(), spacing_mm))
        brain = brain.to(image.device).expand_as(image)
        residual = inferer(standardise(image, image, brain), self.body)
        return DenoisedScan(image + strength * image[brain].std() * brain * residual)

    def compute_training_outputs(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"pred": batch["image"] + self.body(batch["image"]) * batch["brain"]}
