"""The loss of the task heads."""

import torch
from torch import Tensor
from torch.nn import functional

from relumen.data.types import Tensors
from relumen.mrpet.training.image_losses import create_zero_loss
from relumen.mrpet.training.task_samples import UNKNOWN

_NOMINAL_LESION_VOXELS = 1500


def compute_task_loss(outputs: Tensors, batch: Tensors) -> Tensor:
    """Sum the cross-entropies of the findings, and of their supporting maps where labelled."""
    if "occlusion" not in outputs:
        return create_zero_loss(outputs)
    losses = []
    for name in ("occlusion", "mismatch", "collaterals", "stenosis"):
        logits = outputs[name]
        logits = logits if logits.ndim == 2 else functional.pad(logits[:, None], (1, 0))
        losses.append(
            0.5
            * functional.cross_entropy(logits, batch[name], ignore_index=UNKNOWN, reduction="none")
        )
    map_losses = functional.binary_cross_entropy_with_logits(
        outputs["hypoperfusion"], batch["hypoperfusion"], reduction="none"
    )
    losses.append(batch["mapped"] * map_losses.flatten(1).sum(1) / _NOMINAL_LESION_VOXELS)
    location_loss = (
        _compute_location_loss(outputs["narrow"], batch["narrow"])
        + _compute_location_loss(outputs["clot"], batch["clot"]) / 2
    )
    # The background class fills most of the volume, and includes untraced segments of sites.
    weights = torch.tensor([1.0] * (outputs["sites"].shape[1] - 1) + [0.02]).to(location_loss)
    location_loss = location_loss + functional.cross_entropy(
        outputs["sites"], batch["sites"], weights
    )
    return (torch.stack(losses).sum(0) + batch["traced"] * location_loss).mean()


def _compute_location_loss(log_probabilities: Tensor, target_mask: Tensor) -> Tensor:
    """Compute the negative log probability of `target_mask`, or of absence if it is empty."""
    target_mask = target_mask.flatten(1)
    is_correct = torch.cat([target_mask, ~target_mask.any(1, keepdim=True)], 1)
    return -(log_probabilities + is_correct.log()).logsumexp(1)
