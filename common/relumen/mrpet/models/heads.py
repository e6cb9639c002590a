"""The task heads: findings from the circle of Willis and from dynamic PET."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.mrpet.data.labels import COLLATERAL_GRADES, STENOSIS_SITES
from relumen.networks.two_level_net import Block, TwoLevelNet
from relumen.transforms.filters import apply_gaussian_blur

_CHANNELS = 16
_SUMMARY_FEATURES = 17
# One voxel must dominate a softmax over 50,000.
_LOCATION_LOGIT_GAIN = 4.0
_ABSENT_LOGIT = 10.0


class TaskHeads(nn.Module):
    """Predicts findings from the inputs of `task_inputs`, which are zero for a missing modality."""

    def __init__(self) -> None:
        super().__init__()
        self.perfusion = TwoLevelNet(12, _CHANNELS, 2 * _CHANNELS, 0)
        self.map_head = nn.Conv3d(_CHANNELS, 2, 1)
        self.lumen = nn.Sequential(
            nn.Conv3d(2, _CHANNELS, 4, 2, 1), nn.ReLU(), Block(_CHANNELS), Block(_CHANNELS)
        )
        self.narrow_head = nn.Conv3d(_CHANNELS, 1, 1)
        self.tree = nn.Sequential(
            nn.Conv3d(_CHANNELS + 4, 2 * _CHANNELS, 3, 2, 1),
            nn.ReLU(),
            Block(2 * _CHANNELS),
            Block(2 * _CHANNELS),
        )
        self.site_head = nn.Conv3d(2 * _CHANNELS, len(STENOSIS_SITES) + 1, 1)
        self.clot_head = nn.Conv3d(2 * _CHANNELS, 1, 1)
        # A nonlinear classifier, whose output is added to that of `task_head`.
        self.judge = nn.Sequential(nn.Linear(_SUMMARY_FEATURES, 64), nn.GELU(), nn.Linear(64, 3))
        self.task_head = nn.Linear(_SUMMARY_FEATURES, 3)
        assert self.map_head.bias is not None
        nn.init.constant_(self.map_head.bias, -4.0)

    def forward(self, perfusion: Tensor, arteries: Tensor) -> dict[str, Tensor]:
        """Compute the logits of each finding.

        Returns:
            `hypoperfusion` has two channels: all hypoperfused tissue, and the core. The last class
            of `stenosis` is no stenosis. `narrow` (the stenosis location) and `clot` are log
            probabilities of each voxel, followed by that of absence.
        """
        maps, pet_features = self.map_perfusion(perfusion)
        outputs, mr_features = self._analyse_arteries(arteries)
        with torch.autocast(perfusion.device.type, enabled=False):
            features = torch.cat([pet_features, mr_features], 1)
            occlusion, mismatch, grade = (self.task_head(features) + self.judge(features)).unbind(1)
        # Grades are ordinal, so their logits are distances along one scale.
        grades = torch.arange(COLLATERAL_GRADES).to(grade) - (COLLATERAL_GRADES - 1) / 2
        collaterals = -((grade[:, None] - grades) ** 2)
        tasks = {"occlusion": 3 * occlusion, "mismatch": 3 * mismatch, "collaterals": collaterals}
        return {"hypoperfusion": maps, **outputs, **tasks}

    def map_perfusion(self, perfusion: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the hypoperfusion logits, and summary features of the predicted regions."""
        blurred_narrow = apply_gaussian_blur(perfusion, 0.6)
        blurred_wide = apply_gaussian_blur(perfusion, 1.5)
        channels = [
            blurred_narrow,
            blurred_wide,
            blurred_wide - blurred_wide.flip(2),
            2 * (blurred_wide - blurred_wide.mean(1, True)),
        ]
        maps = self.map_head(self.perfusion(torch.cat(channels, 1)).relu()).float()
        hypoperfused, core = maps.detach().sigmoid().split(1, 1)
        penumbra = (hypoperfused - core).relu()
        volumes = (
            torch.cat([hypoperfused, core, penumbra], 1).square().sum((2, 3, 4)).add(3).log() - 5
        )

        def compute_delay_features(weights: Tensor) -> Tensor:
            ipsilateral, contralateral = (
                ((weights * phases).sum((2, 3, 4)).relu() + 3).log()
                for phases in (perfusion, perfusion.flip(2))
            )
            delays = ipsilateral[:, :2] - ipsilateral[:, 2:]
            return 4 * torch.cat([delays, ipsilateral - contralateral], 1) + 1

        features = [
            volumes / 2,
            compute_delay_features(penumbra**2),
            compute_delay_features(hypoperfused**2),
        ]
        is_present = perfusion.flatten(1).any(1, keepdim=True)
        return maps, torch.cat([*features, torch.ones_like(volumes[:, :1])], 1) * is_present

    def _analyse_arteries(self, arteries: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        # Dividing by the local intensity makes a vessel's calibre independent of its signal.
        local_intensity = apply_gaussian_blur(arteries**3, 2.5) / (
            apply_gaussian_blur(arteries**2, 2.5) + 0.003
        )
        channels = torch.cat([arteries, 2 * arteries / (local_intensity + 0.4)], 1)
        lumen = self.lumen(channels.contiguous(memory_format=torch.channels_last_3d))
        axes = (torch.linspace(-2, 2, size) for size in lumen.shape[2:])
        x, y, z = torch.meshgrid(*axes, indexing="ij")
        positional_encoding = (
            torch.stack([x, x.abs(), y, z]).to(lumen).expand(len(lumen), -1, -1, -1, -1)
        )
        tree = self.tree(torch.cat([lumen, positional_encoding], 1)).relu()
        sites = self.site_head(tree).float()
        # A stenosis is a narrowing that lies on one of the sites.
        site_log_probabilities = functional.interpolate(
            sites.detach().log_softmax(1)[:, :-1], scale_factor=2
        )
        on_site = site_log_probabilities.logsumexp(1, keepdim=True)
        narrow = _compute_spatial_log_softmax(
            _LOCATION_LOGIT_GAIN * self.narrow_head(lumen.relu()).float() + on_site
        )
        site_given_location = (site_log_probabilities - on_site).flatten(2)
        by_site = (narrow[:, None, :-1] + site_given_location).logsumexp(2)
        clot = _compute_spatial_log_softmax(_LOCATION_LOGIT_GAIN * self.clot_head(tree).float())
        stenosis = torch.cat([by_site, narrow[:, -1:]], 1)
        sector_intensities = (
            arteries.relu().square().mean((3, 4))[:, 0].unflatten(1, (6, -1)).mean(2) + 1e-3
        )
        asymmetry = (sector_intensities[:, 0] / sector_intensities[:, -1]).log().abs()
        features = torch.stack(
            [clot[:, -1].detach().exp(), asymmetry, torch.ones_like(asymmetry)], 1
        )
        outputs = {"stenosis": stenosis, "narrow": narrow, "sites": sites, "clot": clot}
        return outputs, features * arteries.flatten(1).any(1, keepdim=True)


def _compute_spatial_log_softmax(logits: Tensor) -> Tensor:
    return functional.pad(logits.flatten(1), (0, 1), value=_ABSENT_LOGIT).log_softmax(1)
