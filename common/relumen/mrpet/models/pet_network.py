"""The shipped PET network: a blind denoiser, and a guided refinement of its result."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from relumen.mrpet.models.pet_refiner import PetRefiner
from relumen.networks.blind_denoiser import BlindDenoiser, DenoiserOutput

# A zero in PET is a measurement, whereas the denoiser treats it as masked.
_ZERO_OFFSET = 1e-6


class PetNetwork(nn.Module):
    """Denoises images of shape (batch, 1, x, y, z), scaled so that tissue is of the order of 1."""

    allows_int8 = False  # a distant hot organ would set the quantisation step

    def __init__(self, hankel: bool = True, attention: bool = True) -> None:
        super().__init__()
        self.denoiser = BlindDenoiser()
        self.refiner = PetRefiner(hankel=hankel, attention=attention)

    def denoise(self, image: Tensor) -> DenoiserOutput:
        output: DenoiserOutput = self.denoiser(torch.where(image == 0, _ZERO_OFFSET, image))
        return output

    def denoise_unguided(self, image: Tensor) -> Tensor:
        return self.denoise(image).image

    def denoise_with_mr(self, channels: Tensor, low_rank: Tensor | None = None) -> Tensor:
        """Denoise the first of three `channels`: the PET, the MR, and the MR's coverage."""
        image, mr, coverage = channels.split(1, 1)
        return self.refiner.refine_with_mr(image, self.denoise(image), mr, coverage, low_rank)

    def denoise_frame(self, channels: Tensor) -> Tensor:
        """Denoise the first of three `channels`: a frame, the sum of all, and that sum denoised."""
        image, total, denoised_total = channels.split(1, 1)
        return self.refiner.refine_frame(image, self.denoise(image), total, denoised_total)

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Run every path on a batch of `PetSimulator`.

        Returns:
            `pet`, `pet_unguided` and `pet_log_noise_std`, each with the sum and one frame as
            channels, and `pet_perturbed`, the sum's result for each perturbed MR.
        """
        total, frame = batch["pet_image"].split(1, 1)
        mr, coverage = batch["guide"].split(1, 1)
        denoised_total = self.denoise(total)
        denoised_frame = self.denoise(frame)
        guided_total = self.refiner.refine_with_mr(total, denoised_total, mr, coverage)
        perturbed = slice(len(batch["perturbed_guide"]))
        perturbed_total = self.refiner.refine_with_mr(
            total[perturbed],
            DenoiserOutput(*(volume[perturbed] for volume in denoised_total)),
            batch["perturbed_guide"],
            coverage[perturbed],
        )
        guided_frame = self.refiner.refine_frame(
            frame, denoised_frame, total, guided_total.detach()
        )
        log_noise_stds = [denoised_total.log_noise_std, denoised_frame.log_noise_std]
        return {
            "pet": torch.cat([guided_total, guided_frame], 1),
            "pet_unguided": torch.cat([denoised_total.image, denoised_frame.image], 1),
            "pet_log_noise_std": torch.cat(log_noise_stds, 1),
            "pet_perturbed": perturbed_total,
        }
