"""GRAPPA for any Cartesian mask: missing readouts are predicted from the nearest sampled ones."""

import torch
from torch import Tensor
from torch.nn import functional

_SOURCE_LINE_COUNT = 6
_LINE_BATCH_SIZE = 128
_KERNEL_RADII = (1, 3, 3)
PERIODIC_DAMPING = 0.02
MAX_NOISE_GAIN = 8.0
MAX_PERIOD = 6
MIN_PERIODIC_FRACTION = 0.85


def fill_by_grappa(kspace: Tensor, mask: Tensor, calibration: Tensor, noise: float) -> Tensor:
    """Fill the missing lines of `kspace` (coils, read, phase, slice), given a sample's RMS `noise`.

    Each line has a separate kernel, damped according to the SNR of its sources. Under a periodic
    mask, damping leaves a coherent ghost. There it is scaled by `PERIODIC_DAMPING`, for each kernel
    that then amplifies the noise power by at most `MAX_NOISE_GAIN` / (R - 1)^2.
    """
    coil_count = len(kspace)
    device = kspace.device
    radii = [
        min(r, (size - 1) // 3)
        for r, size in zip(_KERNEL_RADII, calibration.shape[1:], strict=True)
    ]
    patches = calibration / calibration.abs().square().mean().sqrt()
    for axis, radius in enumerate(radii, start=1):
        patches = patches.unfold(axis, 2 * radius + 1, 1)
    rows = patches.permute(5, 6, 0, 4, 1, 2, 3).flatten(0, 3).flatten(1)
    gram = rows @ rows.mH
    weights_per_line = coil_count * (2 * radii[0] + 1)

    taps = torch.cartesian_prod(*(torch.arange(-r, r + 1, device=device) for r in radii[1:]))
    margins = [end for r in radii[::-1] for end in (r, r)]
    padded = functional.pad(kspace, margins)
    sampled = mask.expand(kspace.shape[1:]).any(0)
    available = functional.pad(sampled, margins[:4])
    targets = len(taps) // 2 * weights_per_line + torch.arange(
        radii[0], weights_per_line, 2 * radii[0] + 1
    )
    filled = kspace.clone()
    mean_power = gram.diagonal().real.mean()
    max_gain = MAX_NOISE_GAIN / (1 / sampled.float().mean() - 1).clamp_min(1) ** 2
    is_periodic = _is_periodic(sampled)
    line_batches = () if sampled.all() else (~sampled).nonzero().split(_LINE_BATCH_SIZE)
    for lines in line_batches:
        neighbours = lines[:, None] + taps + lines.new_tensor(radii[1:])
        distances = taps.float().norm(dim=1).where(available[*neighbours.unbind(-1)], torch.inf)
        distances, nearest = distances.topk(min(_SOURCE_LINE_COUNT, len(taps)), largest=False)
        y, z = neighbours.take_along_dim(nearest[..., None], 1).unbind(-1)
        sources = padded.permute(2, 3, 0, 1)[y, z].unfold(-1, kspace.shape[1], 1).flatten(1, 3)
        is_used = distances.isfinite().repeat_interleave(weights_per_line, 1)
        index = (
            nearest[..., None] * weights_per_line + torch.arange(weights_per_line, device=device)
        ).flatten(1)
        system = gram[index[:, :, None], index[:, None]] * (is_used[:, :, None] & is_used[:, None])
        power = sources.abs().square().sum((1, 2)) / (
            is_used.sum(1).clamp_min(1) * sources.shape[2]
        )
        damping = 1e-5 + noise**2 / (power - noise**2).clamp_min(noise**2 / 100 + 1e-30)
        right_hand_side = gram[:, targets][index] * is_used[..., None]
        kernels = _solve_kernels(system, right_hand_side, damping * mean_power)
        if is_periodic:
            light_damping = PERIODIC_DAMPING * damping
            exact_kernels = _solve_kernels(system, right_hand_side, light_damping * mean_power)
            noise_gains = exact_kernels.abs().square().sum((1, 2), keepdim=True) / coil_count
            kernels = torch.where(noise_gains <= max_gain, exact_kernels, kernels)
        filled[:, :, *lines.T] = (kernels.mH @ sources).permute(1, 2, 0)
    return filled


def _solve_kernels(system: Tensor, right_hand_side: Tensor, ridge: Tensor) -> Tensor:
    damped = system.clone()
    damped.diagonal(dim1=1, dim2=2).add_(ridge[:, None])
    kernels: Tensor = torch.linalg.solve(damped, right_hand_side)
    return kernels


def _is_periodic(sampled: Tensor) -> bool:
    """Return whether most of the lines (phase, slice) recur at one short period along each axis."""
    for lines in (sampled, sampled.T):
        fractions = [
            (lines[:-period] & lines[period:]).sum() / lines[:-period].sum().clamp_min(1)
            for period in range(1, min(MAX_PERIOD + 1, len(lines)))
        ]
        if fractions and max(fractions) < MIN_PERIODIC_FRACTION:
            return False
    return True
