"""The 4D flow paper's errors between two sets of vectors (its Eq. 10)."""

import torch
from torch import Tensor

_EPSILON = 1e-6


def compute_velocity_errors(
    result: Tensor, reference: Tensor, peak_speed: float
) -> dict[str, float]:
    """Compute the errors between two velocity arrays (3, voxels), in m/s.

    vNRMSE is the RMS error divided by `peak_speed`. The paper's direction error is 0 for reversed
    flow, for which the signed direction error is 2.
    """
    result = result.double()
    reference = reference.double()
    error = (result - reference).norm(dim=0)
    speed = reference.norm(dim=0)
    cosine = (result * reference).sum(0) / (result.norm(dim=0) * speed + _EPSILON)
    metrics = {
        "mre": (error / (speed + _EPSILON)).tanh().mean(),
        "mae_m_s": error.mean(),
        "vnrmse": error.square().mean().sqrt() / peak_speed,
        "direction_error": 1 - cosine.abs().mean(),
        "signed_direction_error": 1 - cosine.mean(),
    }
    x = reference - reference.mean(1, keepdim=True)
    y = result - result.mean(1, keepdim=True)
    xx = (x * x).sum(1)
    xy = (x * y).sum(1)
    yy = (y * y).sum(1)
    for name, values in (("slope", xy / xx), ("r2", xy**2 / (xx * yy))):
        metrics |= {f"{name}_{axis}": value for axis, value in zip("uvw", values, strict=True)}
    # A component that does not vary has no slope.
    return {name: value.item() for name, value in metrics.items() if torch.isfinite(value)}
