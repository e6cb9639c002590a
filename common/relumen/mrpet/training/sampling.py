"""Sampling that is learned with the network, at a fixed budget."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from relumen.errors import RelumenError, wrap_errors
from relumen.io.atomic import write_bytes
from relumen.io.raw.cfl import write_cfl
from relumen.io.weights import read_tensors
from relumen.physics.fourier import centre_crop

_KSPACE_GRID_SIZE = 33
_ANGLE_COUNT = 32
_CALIBRATION_FRACTION = 0.14


class LearnedSampling(nn.Module):
    """Learned logits of k-space locations and PET angles, from which to sample masks of any size.

    A mask is binary and has exactly the budgeted sample count. Its gradient is that of the logits'
    sigmoid (a straight-through estimator). The parameters named `*_odds` hold the logits, and
    `view_share` is the fraction of PET views to retain.
    """

    def __init__(self, acceleration: float = 8.0, view_share: float = 0.5) -> None:
        super().__init__()
        self.acceleration = acceleration
        self.view_share = view_share
        y, z = torch.meshgrid(*[torch.linspace(-1, 1, _KSPACE_GRID_SIZE)] * 2, indexing="ij")
        self.kspace_odds = nn.Parameter(-torch.log1p((y**2 + z**2) / 0.25**2))
        self.view_odds = nn.Parameter(torch.zeros(_ANGLE_COUNT))

    def load_checkpoint(self, checkpoint: Path) -> Self:
        """Load and freeze the logits of the EMA model in a training `checkpoint`."""
        stored = read_tensors(checkpoint)
        with wrap_errors(f"{checkpoint}: is not the checkpoint of a run with learned sampling"):
            model = stored["parts"]["averaged"]
            self.load_state_dict({name: model[f"sampling.{name}"] for name in self.state_dict()})
        return self.requires_grad_(False)

    def sample_kspace_mask(
        self, shape: Sequence[int], generator: torch.Generator | None = None
    ) -> Tensor:
        """Sample a mask (1, *shape) with a fully sampled centre for coil calibration."""
        logits = functional.interpolate(
            self.kspace_odds[None, None], tuple(shape), mode="bilinear", align_corners=True
        )[0]
        calibration_logits = torch.zeros_like(logits)
        count = round(logits.numel() / self.acceleration)
        centre = centre_crop(
            calibration_logits,
            [1, *(max(min(8, size), round(_CALIBRATION_FRACTION * size)) for size in shape)],
        ).fill_(100)
        if not centre.numel() <= count <= logits.numel():
            raise RelumenError(
                f"acceleration must be between 1 and {logits.numel() / centre.numel():.3g}, "
                f"got {self.acceleration:g}"
            )
        return _sample_top_k(logits + calibration_logits, count, generator)

    def sample_view_mask(self, view_count: int, generator: torch.Generator | None = None) -> Tensor:
        """Sample a binary mask of shape (view_count,)."""
        logits = functional.interpolate(self.view_odds[None, None], view_count, mode="linear")[0, 0]
        return _sample_top_k(logits, max(1, round(self.view_share * view_count)), generator)


def _sample_top_k(logits: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Sample `count` entries without replacement, by the Gumbel top-k method."""
    scores = logits - torch.empty(logits.shape).exponential_(generator=generator).log().to(logits)
    top_k = scores.detach().flatten().topk(count)
    hard = torch.zeros_like(logits).flatten().index_fill(0, top_k.indices, 1).view_as(logits)
    soft = torch.sigmoid(scores - top_k.values[-1])
    return hard + (soft - soft.detach())


def export_masks(
    checkpoint: Path,
    output_dir: Path,
    shape: Sequence[int],
    acceleration: float,
    views: int = 252,
    view_share: float = 0.5,
) -> None:
    """Write a k-space mask in BART's format, and the indices of the PET views to retain."""
    sampling = LearnedSampling(acceleration, view_share).load_checkpoint(checkpoint)
    mask = sampling.sample_kspace_mask(shape, torch.Generator().manual_seed(0))
    view_mask = sampling.sample_view_mask(views, torch.Generator().manual_seed(0))
    write_cfl(output_dir / "mask.cfl", mask[None].numpy() + 0j)
    write_bytes(
        output_dir / "views.json", json.dumps(view_mask.nonzero().flatten().tolist()).encode()
    )
