"""Doubling the resolution of a vector field by filters that are predicted for each voxel."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.networks.export import is_exporting

_INNER_TAPS = list(itertools.product((-1, 0, 1), repeat=3))
_TAPS = _INNER_TAPS + [tuple(2 * step for step in tap) for tap in _INNER_TAPS if any(tap)]
_SUBVOXEL_OFFSETS = list(itertools.product((0.0, 0.5), repeat=3))
_CHUNK_ROW_COUNT = 2**13


class KernelUpsampler(nn.Module):
    """Predicts eight sub-voxels of each selected voxel from 53 neighbours; others give zeros.

    The three components use the same filters, initialised to trilinear interpolation. Filters are
    learned in far fewer steps than the output values themselves, and hold at any amplitude.
    """

    taps: Tensor
    trilinear: Tensor

    def __init__(self, guide_channels: int, width: int) -> None:
        super().__init__()
        taps = torch.tensor(_TAPS)
        trilinear = (1 - (torch.tensor(_SUBVOXEL_OFFSETS)[:, None] - taps).abs()).relu().prod(-1)
        self.register_buffer("taps", taps, persistent=False)
        self.register_buffer("trilinear", trilinear, persistent=False)
        self.stem = nn.Linear(guide_channels + 3 * (len(taps) + 1) + 2, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.head = nn.Linear(width, len(_SUBVOXEL_OFFSETS) * (len(taps) + 1 + 3))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, field: Tensor, coordinates: Tensor, guides: Tensor) -> Tensor:
        """Upsample `field` at `coordinates`, rows of (sample, x, y, z), given their `guides`."""
        batch, _, x, y, z = field.shape
        vectors = field.movedim(1, 4).reshape(-1, 3)
        rows = []
        chunks = (
            [values] if is_exporting() else values.split(_CHUNK_ROW_COUNT)
            for values in (coordinates, guides)
        )
        for chunk_coordinates, guide in zip(*chunks, strict=True):
            index = chunk_coordinates[:, :1]
            for axis, size in enumerate((x, y, z)):
                positions = (chunk_coordinates[:, axis + 1, None] + self.taps[:, axis]).clamp_min(0)
                index = index * size + positions.clamp_max(size - 1)
            neighbours = vectors.index_select(0, index.flatten()).view(-1, len(_TAPS), 3)
            rows.append(self._filter_neighbours(neighbours, guide))
        upsampled = field.new_zeros(batch, x, y, z, len(_SUBVOXEL_OFFSETS), 3)
        upsampled[coordinates.unbind(1)] = torch.cat(rows)
        nested = upsampled.view(batch, x, y, z, 2, 2, 2, 3).permute(0, 7, 1, 4, 2, 5, 3, 6)
        return nested.reshape(batch, 3, 2 * x, 2 * y, 2 * z)

    def _filter_neighbours(self, neighbours: Tensor, guide: Tensor) -> Tensor:
        # Subtracting the mean decorrelates the taps, which stabilises training.
        mean = neighbours[:, : len(_INNER_TAPS)].mean(1, keepdim=True)
        detail = neighbours - mean
        amplitude, detail_rms = (_compute_rms(values.detach()) for values in (neighbours, detail))
        inputs = [
            guide,
            detail / detail_rms,
            mean / amplitude,
            amplitude.log() / 2 + 1,
            detail_rms.log() / 2 + 1,
        ]
        features = functional.silu(
            self.stem(torch.cat([values.flatten(1) for values in inputs], 1))
        )
        for layer in self.hidden:
            features = features + functional.silu(layer(features))
        outputs = 0.05 * self.head(features).float().unflatten(1, (len(_SUBVOXEL_OFFSETS), -1))
        kernels, gain, offset = outputs.split([len(_TAPS), 1, 3], -1)
        with torch.autocast(outputs.device.type, enabled=False):
            upsampled: Tensor = (
                (self.trilinear + kernels) @ detail + (1 + gain) * mean + offset * detail_rms
            )
        return upsampled


def _compute_rms(vectors: Tensor) -> Tensor:
    return (vectors.square().mean((1, 2), keepdim=True) + 1e-8).sqrt()
