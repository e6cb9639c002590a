"""The default PET reconstructor, which runs the blind, locally scaled network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from relumen.data.quality import QualityWarning
from relumen.inference.predictor import LoadedNetwork
from relumen.inference.tiling import HaloInferer
from relumen.mrpet.models.compact import CompactNetwork
from relumen.mrpet.models.joint import JointNetwork
from relumen.mrpet.models.pet_data import Counts, PetData, estimate_tissue_intensity
from relumen.mrpet.models.pet_network import PetNetwork
from relumen.mrpet.reconstruction.mr import MrResult
from relumen.mrpet.reconstruction.mr_guidance import compute_mr_guidance
from relumen.mrpet.reconstruction.pet import JointPetReconstructor, PetReconstructor, PetResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames
from relumen.transforms.contrast import limit_overshoot, refit_contrast

_MIN_FRAME_FRACTION = 0.02  # a frame's minimum fraction of the total counts in training
_VERSION_1_WARNING = QualityWarning(
    "pet_weights_outdated",
    "These weights hold the version 1 PET network, which distorts SUVmax and time-activity "
    "curves. Use the default weights for PET, or fine-tune again from them.",
)


def _create_tiler() -> HaloInferer:
    return HaloInferer(max_tile_voxels=3_000_000, halo=16, step=8)


@dataclass(frozen=True)
class BlindPetReconstructor(PetReconstructor):
    """Denoises each frame, and refines it with the sum of all frames, which the MR guides.

    Args:
        consistency: Whether distinct structures and wide regions are fitted to the measurement.
    """

    loaded: LoadedNetwork[JointNetwork]
    network: PetNetwork
    consistency: bool = True
    tiler: HaloInferer = field(default_factory=_create_tiler)

    def reconstruct(self, frames: PetFrames, mr: MrResult | None = None) -> PetResult:
        images = torch.zeros_like(frames.images)
        if frames.is_gated:  # anatomy moves between gates, so each is denoised independently
            for index, image in enumerate(frames.images):
                images[index] = self._denoise(image, frames.get_frame_counts(index))
            return PetResult(images, images)
        mr_guidance = None
        if mr is not None:
            mr_guidance = compute_mr_guidance(mr.angiogram, frames.total.shape, frames.affine)
            mr_guidance = mr_guidance.to(frames.total)
        total_counts = frames.counts[0] if frames.counts else None
        denoised_total = self._denoise(frames.total, total_counts, mr_guidance)
        if len(images) == 1:
            return PetResult(denoised_total[None], denoised_total[None])
        for index, image in enumerate(frames.images):
            if image.any():
                denoised = self._denoise_frame(image, frames.total, denoised_total)
                images[index] = self._match_uptake(denoised, image, frames.get_frame_counts(index))
        return PetResult(images, images)

    def _denoise(
        self, image: Tensor, counts: Counts | None, mr_guidance: Tensor | None = None
    ) -> Tensor:
        if not image.any():
            return image
        intensity_scale = estimate_tissue_intensity(image)
        if mr_guidance is None or not mr_guidance[1].any():
            denoised = self._run_tiled(self.network.denoise_unguided, [image / intensity_scale])
        else:
            denoised = self._run_tiled(
                self.network.denoise_with_mr, [image / intensity_scale, *mr_guidance]
            )
        return self._match_uptake(denoised * intensity_scale, image, counts)

    def _denoise_frame(self, image: Tensor, total: Tensor, denoised_total: Tensor) -> Tensor:
        total_scale = estimate_tissue_intensity(total)
        fraction = image.abs().sum() / total.abs().sum()
        intensity_scale = total_scale * (fraction / _MIN_FRAME_FRACTION).clamp_max(1)
        channels = [image / intensity_scale, total / total_scale, denoised_total / total_scale]
        return self._run_tiled(self.network.denoise_frame, channels) * intensity_scale

    def _run_tiled(self, denoise: Callable[[Tensor], Tensor], channels: Sequence[Tensor]) -> Tensor:
        with self.loaded.engine.autocast():
            return self.tiler(torch.stack(list(channels))[None], denoise)[0, 0]

    def _match_uptake(self, denoised: Tensor, image: Tensor, counts: Counts | None) -> Tensor:
        if not self.consistency:
            return denoised.relu()
        denoised = limit_overshoot(refit_contrast(denoised, image), image)
        no_guidance = image.new_zeros(())
        data = PetData(image[None], [counts] if counts else None, no_guidance, no_guidance)
        return data.match_regional_uptake(denoised[None])[0]


def create_network_pet_reconstructor(loaded: LoadedNetwork[JointNetwork]) -> PetReconstructor:
    """Create the reconstructor that the PET layers of `loaded` need."""
    network = loaded.network
    if not isinstance(network, CompactNetwork):
        return JointPetReconstructor(loaded)
    if (pet_network := network.get_pet_network()) is None:
        return JointPetReconstructor(loaded, [_VERSION_1_WARNING])
    return BlindPetReconstructor(loaded, pet_network, network.consistency)
