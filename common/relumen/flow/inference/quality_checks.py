"""Checks for permuted components and for aliasing. Only strong evidence fails a case."""

import itertools
from collections.abc import Container
from dataclasses import replace

import numpy as np
import torch
from nibabel import affines
from torch import Tensor

from relumen.data.flow_series import COMPONENTS
from relumen.data.quality import QualityCheckError, QualityWarning
from relumen.data.volume import get_axis_directions
from relumen.flow.data.velocity_convention import VECTOR_FRAMES, Matrix, VelocityConvention
from relumen.transforms.filters import apply_gaussian_blur

_UNDETECTED_ERRORS = {
    "directions": "swapped or flipped velocity components",
    "aliasing": "velocity aliasing",
}
_MIN_LUMEN_VOXELS = 150
_MIN_DIVERGENCE_RATIO = 0.5
# Jumps are relative to a component's largest value; a full wrap is 2.
_MIN_WRAP_JUMP = 1.3
_MAX_SMOOTH_JUMP = 0.5
_MIN_WRAP_COUNT = 12
_NOISE_WRAPS_PER_VOXEL = 5e-4  # of the lumen


def describe_skipped_checks(skip_checks: Container[str]) -> list[QualityWarning]:
    """Return a warning for each check in `skip_checks`."""
    return [
        QualityWarning(
            f"flow_{check}_skipped",
            f"The {check} check was skipped (skip_checks), so {error} would go undetected.",
        )
        for check, error in _UNDETECTED_ERRORS.items()
        if check in skip_checks
    ]


def check_directions(
    velocity: Tensor, lumen: Tensor, affine: Matrix, convention: VelocityConvention
) -> None:
    """Raise if another convention gives far less divergence, since blood is incompressible."""
    ratio, best = find_min_divergence_convention(velocity, lumen, affine, convention)
    if ratio < _MIN_DIVERGENCE_RATIO:
        opposite = ",".join(f"-{c}".replace("--", "") for c in str(best.components).split(","))
        raise QualityCheckError(
            f"the components look swapped or flipped: with components={best.components} and "
            f"vector_frame={best.vector_frame} the divergence is {ratio**-0.5:.1f} times "
            f"smaller. Give those settings, or components={opposite} if the blood then runs "
            "backwards; or give skip_checks=directions",
            check="flow_directions",
        )


def check_aliasing(velocity: Tensor, lumen: Tensor, vencs: Tensor | None = None) -> None:
    """Raise if phase wraps remain. Unwrapped `velocity` exceeds its range, so it needs `vencs`."""
    counts = count_wraps(velocity, lumen, vencs)
    noise_wrap_count = 3 * min(counts) + _NOISE_WRAPS_PER_VOXEL * int(lumen.sum())
    for name, wrap_count in zip(COMPONENTS, counts, strict=True):
        if wrap_count >= _MIN_WRAP_COUNT + noise_wrap_count:
            raise QualityCheckError(
                f"the velocity looks aliased: {name} jumps from one end of its range to the other "
                f"at {wrap_count} voxel pairs within smooth flow. Give the right venc_m_s for "
                "unwrapping, use `relumen unwrap` with a second venc, or give skip_checks=aliasing",
                check="flow_aliasing",
            )


def find_min_divergence_convention(
    velocity: Tensor, lumen: Tensor, affine: Matrix, convention: VelocityConvention
) -> tuple[float, VelocityConvention]:
    """Find the convention that minimises the squared divergence.

    Noise adds the same divergence to every convention, so it cannot cause a false positive.

    Returns:
        The minimum / the squared divergence under `convention`, and the best convention.
    """
    if torch.count_nonzero(lumen) < _MIN_LUMEN_VOXELS or min(lumen.shape) < 5:
        return 1.0, convention
    spacing = affines.voxel_sizes(affine).tolist()
    near_lumen = apply_gaussian_blur(lumen.float(), 0.8) > 0.05
    for axis in range(3):  # one-sided filters at the faces would show divergence where none is
        near_lumen.movedim(axis, 0)[[0, 1, -2, -1]] = False
    smoothed = apply_gaussian_blur(velocity * lumen, 0.8)
    gradients = torch.gradient(smoothed, spacing=spacing, dim=(1, 2, 3))
    samples = torch.cat([gradient[:, near_lumen] for gradient in gradients]).double()
    moments = (samples @ samples.T).numpy()

    def compute_squared_divergence(candidate: VelocityConvention) -> float:
        weights = candidate.get_array_axes_matrix(affine).ravel()
        return float(weights @ moments @ weights)

    # On an axis-aligned grid, the scanner's axes are a signed permutation of the array's.
    is_oblique = np.abs(get_axis_directions(affine)).max(0).min() < 0.999
    vector_frames = VECTOR_FRAMES if is_oblique else [convention.vector_frame]
    candidates = [
        replace(convention, components=",".join(map(str.__add__, signs, order)), vector_frame=frame)
        for signs in (("", "", ""), ("", "", "-"), ("", "-", ""), ("-", "", ""))
        for order in itertools.permutations(COMPONENTS)
        for frame in vector_frames
    ]
    best = min(candidates, key=compute_squared_divergence)
    current_divergence = compute_squared_divergence(convention)
    if current_divergence > 0:
        return max(compute_squared_divergence(best) / current_divergence, 1e-6), best
    return 1.0, best


def count_wraps(velocity: Tensor, lumen: Tensor, vencs: Tensor | None = None) -> list[int]:
    """Count, for each component, the lumen's neighbours that lie at opposite ends of its range.

    Noise wraps single voxels, in all three components equally. So a jump counts only if the next
    voxel in each direction has the same sign, and if the other two components are smooth there.
    """
    ranges = (velocity.abs().flatten(1).amax(1) if vencs is None else vencs).view(3, 1, 1, 1)
    scaled = velocity / ranges.clamp_min(ranges.max() / 3 + 1e-12)
    # The lumen may lack a wrapped core.
    closed_lumen = lumen | (apply_gaussian_blur(lumen.float(), 1.0) > 0.4)
    counts = torch.zeros(3, dtype=torch.long)
    for axis in (axis for axis, size in enumerate(lumen.shape) if size >= 4):
        is_inside = closed_lumen.unfold(axis, 4, 1)[..., 1:3].all(-1)
        before, left, right, after = scaled.unfold(axis + 1, 4, 1)[:, is_inside].unbind(-1)
        jump = (left - right).abs()
        is_rough = (torch.minimum(jump, (2 - jump).abs()) > _MAX_SMOOTH_JUMP).long()
        is_supported = (before * left > 0) & (after * right > 0)
        is_supported &= (left * right < 0) & (left.abs().minimum(right.abs()) > _MIN_WRAP_JUMP - 1)
        counts += ((jump > _MIN_WRAP_JUMP) & is_supported & (is_rough.sum(0) == is_rough)).sum(1)
    return counts.tolist()
