"""The paper's generator. docs/methods/papers.md describes how the paper's text was interpreted."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relumen.mrpet.models.joint import CrossModalContext, JointNetwork, resample_to_grid
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.pet_data import PetData, compute_mean_uptake
from relumen.mrpet.models.physics_encoder import (
    FEATURES,
    STRIDE,
    PhysicsEncoder,
    SubPixelProjection,
)
from relumen.networks.cross_attention import CrossAttention
from relumen.networks.dense_generator import DenseBlock
from relumen.physics.hankel import shrink_hankel
from relumen.transforms.upsampling import upsample_linear

_TRUNK_CHANNELS = 64
_GROWTH_CHANNELS = 32
_ATTENTION_HEADS = 8
_KEY_CHANNELS = 128
_PET_HANKEL_THRESHOLD = 0.02
_PET_PRIOR_WEIGHT = 4.0


class PaperNetwork(JointNetwork):
    """Cross-attention between the modalities, followed by a shared trunk of dense blocks.

    If `poisson`, PET data consistency uses the Poisson likelihood; otherwise it uses Eq. 9.
    """

    def __init__(
        self,
        hankel: bool = True,
        attention: bool = True,
        consistency: bool = True,
        poisson: bool = True,
        pet_upsampling: bool = False,
        attention_layers: int = 12,
        dense_blocks: int = 32,
    ) -> None:
        super().__init__()
        self.hankel = hankel
        self.consistency = consistency
        self.poisson = poisson
        self.mr_encoder = PhysicsEncoder(2)
        self.pet_encoder = PhysicsEncoder(1)
        self.generator_attention = nn.ModuleList(
            CrossAttention(
                FEATURES,
                _ATTENTION_HEADS * _KEY_CHANNELS,
                _ATTENTION_HEADS,
                512,
                shift=2 * (layer % 2),
            )
            for layer in range(attention_layers if attention else 0)
        )
        self.generator_entry = nn.Conv3d(FEATURES, _TRUNK_CHANNELS, 1)
        self.generator_blocks = nn.Sequential(
            *(
                DenseBlock(_TRUNK_CHANNELS, _GROWTH_CHANNELS, layers=4, negative_slope=0)
                for _ in range(dense_blocks)
            )
        )
        self.mr_head = SubPixelProjection(_TRUNK_CHANNELS, 2, STRIDE)
        self.pet_head = SubPixelProjection(_TRUNK_CHANNELS, 1, STRIDE)
        self.mr_fine_head = SubPixelProjection(_TRUNK_CHANNELS, 1, 2 * STRIDE)
        self.pet_detail = (
            nn.Sequential(nn.Conv3d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv3d(16, 1, 3, padding=1))
            if pet_upsampling
            else None
        )

    def reconstruct_mr(
        self, mr: MrData, upsample: bool, context: CrossModalContext | None = None
    ) -> tuple[Tensor, Tensor | None]:
        real_imag, features = self._encode_mr(mr)
        context_features = None
        other_modality_image = None
        if context is not None:
            pet, pet_features = self._encode_pet(context.pet)
            context_features = resample_to_grid(
                pet_features, context.mr_to_pet, features.shape[2:], STRIDE
            )
            other_modality_image = resample_to_grid(pet, context.mr_to_pet, real_imag.shape[2:])
        features = self._generate(features, context_features)
        real_imag = self._apply_hankel_shrinkage(
            self.mr_head.add_residual(real_imag, features),
            other_modality_image,
            mr.noise.mean().item() / 2,
        )
        image = _to_complex(real_imag) * mr.phase.abs()
        if self.consistency:
            image = image + mr.compute_data_residual(image)  # with maps of unit norm, this is Eq. 8
        if not upsample:
            return image, None
        zeros = real_imag.new_zeros(len(real_imag), 1, *(2 * size for size in real_imag.shape[2:]))
        return image, self.mr_fine_head.add_residual(zeros, features)[:, 0]

    def reconstruct_pet(
        self, frames: Sequence[PetData], context: CrossModalContext | None = None
    ) -> list[Tensor]:
        context_features = None
        other_modality_image = None
        shape = frames[0].image.shape[1:]
        if context is not None:
            real_imag, mr_features = self._encode_mr(context.mr)
            to_mr = context.mr_to_pet.inverse()
            context_features = resample_to_grid(
                mr_features, to_mr, [-(-size // STRIDE) for size in shape], STRIDE
            )
            other_modality_image = resample_to_grid(real_imag[:, :1], to_mr, shape)
        results = []
        for frame in frames:
            image, features = self._encode_pet(frame)
            image = self.pet_head.add_residual(image, self._generate(features, context_features))
            image = self._apply_hankel_shrinkage(image, other_modality_image, _PET_HANKEL_THRESHOLD)
            image = image[:, 0] * compute_mean_uptake(frame.image)
            results.append(
                frame.apply_data_consistency(image, _PET_PRIOR_WEIGHT, self.poisson)
                if self.consistency
                else image
            )
        return results

    def upsample_pet(self, frames: Tensor) -> Tensor | None:
        if self.pet_detail is None:
            return None
        mean_uptake = compute_mean_uptake(frames.flatten(0, 1))[:, None]
        interpolated = upsample_linear(frames.flatten(0, 1)[:, None] / mean_uptake)
        upsampled: Tensor = (interpolated + self.pet_detail(interpolated)) * mean_uptake
        return upsampled.view(*frames.shape[:2], *upsampled.shape[2:])

    def _encode_mr(self, mr: MrData) -> tuple[Tensor, Tensor]:
        result: tuple[Tensor, Tensor] = self.mr_encoder(
            _to_real_imag(mr.aliased),
            lambda real_imag: _to_real_imag(mr.compute_data_residual(_to_complex(real_imag))),
        )
        return result

    def _encode_pet(self, pet: PetData) -> tuple[Tensor, Tensor]:
        mean_uptake = compute_mean_uptake(pet.image)
        result: tuple[Tensor, Tensor] = self.pet_encoder(
            (pet.image / mean_uptake)[:, None],
            lambda image: image * pet.compute_em_gain(image[:, 0] * mean_uptake)[:, None],
        )
        return result

    def _generate(self, query_features: Tensor, context_features: Tensor | None) -> Tensor:
        """Fuse the modalities by attention, or else by addition, and apply the trunk.

        Without `context_features`, the attention is self-attention.
        """
        if context_features is not None and not self.generator_attention:
            query_features = query_features + context_features
        for layer in self.generator_attention:
            query_features = layer(
                query_features, query_features if context_features is None else context_features
            )
        features = self.generator_entry(query_features)
        result: Tensor = features + 0.2 * self.generator_blocks(features)
        return result

    def _apply_hankel_shrinkage(
        self, image: Tensor, other_modality_image: Tensor | None, threshold: float
    ) -> Tensor:
        if not self.hankel:
            return image
        joined = (
            image if other_modality_image is None else torch.cat([image, other_modality_image], 1)
        )
        with torch.autocast(image.device.type, enabled=False):
            return torch.stack(
                [shrink_hankel(sample, threshold)[: image.shape[1]] for sample in joined]
            )


def _to_real_imag(image: Tensor) -> Tensor:
    return torch.view_as_real(image).movedim(-1, 1)


def _to_complex(real_imag: Tensor) -> Tensor:
    return torch.complex(real_imag[:, 0], real_imag[:, 1])
