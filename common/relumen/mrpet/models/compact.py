"""The shipped network. The MR guides the PET, and the PET cannot change the MR."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from relumen.mrpet.models.guided_pet import GuidedPet
from relumen.mrpet.models.joint import CrossModalContext, JointNetwork
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.pet_data import PetData, compute_mean_uptake
from relumen.mrpet.models.pet_network import PetNetwork
from relumen.mrpet.models.unrolled_mr import UnrolledMr
from relumen.mrpet.models.upscaler import Upscaler
from relumen.networks.export import Exportable

_VERSION_1_PET_KEY = "pet.first.stem.0.weight"


class CompactNetwork(JointNetwork, Exportable):
    """An unrolled MR reconstruction, an upscaler and an MR-guided PET denoiser.

    Loading version 1 weights replaces `pet`, and removes the MR's multi-scale branch.
    """

    in_channels = 2

    def __init__(
        self, hankel: bool = True, attention: bool = True, consistency: bool = True
    ) -> None:
        super().__init__()
        self.hankel = hankel
        self.attention = attention
        self.consistency = consistency
        self.mr = UnrolledMr(consistency=consistency)
        self.upscaler = Upscaler()
        self.pet: PetNetwork | GuidedPet = PetNetwork(hankel=hankel, attention=attention)
        self.register_load_state_dict_pre_hook(_match_loaded_version)

    def match_version(self, state_keys: Iterable[str]) -> None:
        """Switch to the layers that a state dict with these keys was saved from."""
        is_version_1 = any(key.endswith(_VERSION_1_PET_KEY) for key in state_keys)
        pet_class = GuidedPet if is_version_1 else PetNetwork
        if not isinstance(self.pet, pet_class):
            pet = pet_class(hankel=self.hankel, attention=self.attention)
            self.pet = pet.to(self.seen.device).train(self.training)
            # The optimiser state of a version 1 checkpoint has no entries for this branch.
            context = None if is_version_1 else UnrolledMr().context
            self.mr.context = context and context.to(self.seen.device)

    def get_pet_network(self) -> PetNetwork | None:
        return self.pet if isinstance(self.pet, PetNetwork) else None

    def forward(self, image: Tensor) -> Tensor:
        """Denoise an image by the MR stages without coils or k-space. This is the exported graph.

        Args:
            image: (batch, 2, x, y, z): a magnitude with tissue at about 1, and its noise RMS.
        """
        return self.mr.denoise(image[:, 0], image[:, 1])[:, None]

    def reconstruct_mr(
        self, mr: MrData, upsample: bool, context: CrossModalContext | None = None
    ) -> tuple[Tensor, Tensor | None]:
        image = self.mr(mr)
        return image, self.upscaler(image.detach().abs()) if upsample else None

    def reconstruct_pet(
        self, frames: Sequence[PetData], context: CrossModalContext | None = None
    ) -> list[Tensor]:
        total = self._denoise_total(frames[0])
        results = [total, *(self._denoise_frame(frame, frames[0], total) for frame in frames[1:])]
        # Training omits this correction, so that the network learns regional uptake itself.
        if self.training or not self.consistency:
            return results
        return list(map(PetData.match_regional_uptake, frames, results))

    def _denoise_total(self, total: PetData, low_rank: Tensor | None = None) -> Tensor:
        if isinstance(self.pet, GuidedPet):
            result: Tensor = self.pet(total, low_rank=low_rank)
            return result
        mean_uptake = compute_mean_uptake(total.image)
        channels = torch.stack(
            [total.image / mean_uptake, total.mr_guidance, total.mr_coverage_mask], 1
        )
        scaled_low_rank = None if low_rank is None else (low_rank / mean_uptake)[:, None]
        return self.pet.denoise_with_mr(channels, scaled_low_rank)[:, 0] * mean_uptake

    def _denoise_frame(self, frame: PetData, total: PetData, denoised_total: Tensor) -> Tensor:
        if isinstance(self.pet, GuidedPet):
            result: Tensor = self.pet(frame, denoised_total)
            return result
        mean_uptake = compute_mean_uptake(total.image)
        channels = torch.stack([frame.image, total.image, denoised_total.detach()], 1)
        return self.pet.denoise_frame(channels / mean_uptake[:, None])[:, 0] * mean_uptake


class PetPart(CompactNetwork):
    """The exportable PET layers of `CompactNetwork`: all except the Hankel step."""

    in_channels = 4

    def forward(self, image: Tensor) -> Tensor:
        """Denoise the first of four channels: PET, Hankel step result, MR and MR coverage."""
        data = PetData(image[:, 0], None, image[:, 2], image[:, 3])
        return self._denoise_total(data, low_rank=image[:, 1])[:, None]


def _match_loaded_version(network: CompactNetwork, state: Mapping[str, Tensor], *_: Any) -> None:
    network.match_version(state)
