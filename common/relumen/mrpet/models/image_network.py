"""The paper's learned baseline: a U-Net on each modality's image, without a physics model."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from relumen.mrpet.models.joint import CrossModalContext, JointNetwork
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.models.pet_data import PetData, compute_mean_uptake
from relumen.networks.two_level_net import TwoLevelNet
from relumen.transforms.filters import apply_gaussian_blur


class ImageNetwork(JointNetwork):
    """Corrects the zero-filled MR and a smoothed OSEM image, independently of each other."""

    def __init__(self, channels: int = 24) -> None:
        super().__init__()
        self.mr = _create_u_net(2, 2, channels)
        self.pet = _create_u_net(2, 1, channels)

    def reconstruct_mr(
        self, mr: MrData, upsample: bool, context: CrossModalContext | None = None
    ) -> tuple[Tensor, Tensor | None]:
        residual = self.mr(torch.view_as_real(mr.aliased).movedim(-1, 1)).float()
        return (mr.aliased + torch.complex(*residual.unbind(1))) * mr.phase.abs(), None

    def reconstruct_pet(
        self, frames: Sequence[PetData], context: CrossModalContext | None = None
    ) -> list[Tensor]:
        results = []
        for frame in frames:
            mean_uptake = compute_mean_uptake(frame.image)
            smoothed = apply_gaussian_blur(frame.image / mean_uptake, 1.4)
            residual = self.pet(
                torch.stack([smoothed, (frame.image / mean_uptake - smoothed).asinh()], 1)
            )
            results.append((smoothed + residual[:, 0].float()) * mean_uptake)
        return results


def _create_u_net(in_channels: int, out_channels: int, channels: int) -> nn.Module:
    head = nn.Conv3d(channels, out_channels, 1)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    body = TwoLevelNet(in_channels, channels, 2 * channels, 2)
    return nn.Sequential(OrderedDict(body=body, head=head))
