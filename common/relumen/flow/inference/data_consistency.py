"""Agreement of the network's result with the measurement, in the interior of wide vessels."""

import math

import torch
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.flow.inference.neighbours import dilate_mask
from relumen.transforms.filters import apply_gaussian_blur
from relumen.transforms.upsampling import upsample_linear

SIGMA_VOXELS = 1.5
AVERAGED_VOXEL_COUNT = (2 * math.sqrt(math.pi) * SIGMA_VOXELS) ** 3
MIN_COVERAGE = 0.15  # of that filter, by the interior; thin vessels have less
MIN_RESIDUAL_POWER = 4.0  # relative to that of the filtered noise
MEDIAN_SQUARED_NORM = 2.37  # of three standard normal values
MARGIN_VOXELS = 4


def apply_data_consistency(result: Tensor, measured: Tensor) -> Tensor:
    """Add the smooth residual to `result` in place, where it exceeds the noise.

    The interior has no partial-volume bias, so such a residual is the network's error.

    Args:
        result: The network's velocity and logit, shaped (4, 2x, 2y, 2z).
        measured: Its input, shaped (3, x, y, z).
    """
    is_interior = ~dilate_mask((result[3, ::2, ::2, ::2] <= 0).numpy())
    if not is_interior.any():
        return result
    roi = compute_bounding_box(is_interior, MARGIN_VOXELS)
    interior = torch.from_numpy(is_interior[roi])
    cropped = result[:, *(slice(2 * axis.start, 2 * axis.stop) for axis in roi)]
    residual = (measured[:, *roi] - cropped[:3, ::2, ::2, ::2]) * interior
    sums = apply_gaussian_blur(torch.cat([residual, interior[None]]), SIGMA_VOXELS)
    coverage = sums[3].clamp_min(1e-6)
    smooth = sums[:3] / coverage
    variance = (residual - smooth)[:, interior].square().sum(0).median() / MEDIAN_SQUARED_NORM
    noise_power = 3 * variance / (AVERAGED_VOXEL_COUNT * coverage)
    gain = (1 - MIN_RESIDUAL_POWER * noise_power / (smooth.square().sum(0) + 1e-20)).relu()
    gain *= (coverage / MIN_COVERAGE - 1).clamp(0, 1)
    if gain.any():
        cropped[:3] += upsample_linear(smooth * gain) * (2 * cropped[3].sigmoid() - 1).relu()
    return result
