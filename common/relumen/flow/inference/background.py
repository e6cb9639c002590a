"""The background phase offset from eddy currents, fitted to tissue that is static over time."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from relumen.data.quality import QualityWarning
from relumen.flow.inference.smooth_field import (
    CELL_SIZE,
    MAX_INLIER_RESIDUAL,
    ZERO_FIELD,
    ZERO_ORDER,
    Cells,
    SmoothField,
    fit_field,
    get_degrees,
    sample_cells,
    solve_least_squares,
)

MAX_CELL_COUNT = 6000
MIN_CELL_COUNT = 24
MAX_ORDER = 10
MAX_PHASE_NOISE = 0.36  # of the venc; pure phase noise has 0.58
MAX_VARIANCE_RATIO = 3.0  # within a cell, between the two largest principal components
MIN_FLOW_RESIDUAL = 5.0
MAX_TISSUE_NOISE = 4.0  # relative to the least noisy cells
MIN_INLIER_FRACTION = 0.5
MIN_ENCLOSING_FRACTION = 0.05
MIN_TISSUE_FRACTION = 0.35  # of the field of view, which is more than vessels usually fill
MIN_VESSEL_SPEED_M_S = 0.03
MAX_PLAUSIBLE_OFFSET_M_S = 0.1
MODEL_TOLERANCE = 0.001  # of the velocity range, added to each standard error


@dataclass(frozen=True)
class Background:
    """The cycle's offset, and the static `tissue` that shows it. Both are None if it is unknown."""

    offset: SmoothField | None = None
    tissue: Cells | None = None
    is_extrapolated: bool = False

    @property
    def warnings(self) -> list[QualityWarning]:
        if self.is_extrapolated:
            message = (
                "The background offset is extrapolated from little static tissue at the edge of "
                "the field of view. Check the flow rates, or use a wider crop."
            )
            return [QualityWarning("flow_background_extrapolated", message)]
        if self.offset is not None and self.offset.order > 2:
            message = (
                "The background offset is not quadratic. It was corrected by a more flexible fit, "
                "which may also have removed slow flow in wide vessels."
            )
            return [QualityWarning("flow_background_irregular", message)]
        if self.tissue is not None:
            return []
        message = (
            "The background offset is unknown and was not corrected, since no static tissue with "
            "a smooth offset was identified. If the scan is already corrected, give "
            "--keep-background (correct_background=false)."
        )
        return [QualityWarning("flow_background_unknown", message)]

    def compute_offset(self, velocity: Tensor, weight: float = 1.0) -> Tensor | None:
        """Return the offset of `velocity` (3, x, y, z), or None if it has no significant one.

        Args:
            velocity: A frame, or a linear combination of frames.
            weight: The sum of that combination's weights.
        """
        if self.offset is None or self.tissue is None:
            return None
        # Prospective gating adds a per-frame offset to the cycle's.
        samples = sample_cells(velocity, self.tissue.indices)
        residual = samples.mean(2).T - weight * self.offset.evaluate_cells(self.tissue)
        max_order = 1 if self.offset.order < 2 else 2
        frame_offset = fit_field(replace(self.tissue, velocity=residual), max_order)
        terms = [
            factor * field.evaluate_volume(self.tissue.shape)
            for factor, field in ((weight, self.offset), (1.0, frame_offset))
            if field.order != ZERO_ORDER
        ]
        return torch.stack(terms).sum(0) if terms else None


def estimate_background(
    mean_velocity: Tensor,
    fluctuation: Tensor | None,
    magnitude: Tensor | None,
    velocity_range_m_s: float,
    frame_count: int,
) -> Background:
    """Find the static tissue of a cycle, and fit its offset.

    Args:
        mean_velocity: The temporal mean, shaped (3, x, y, z), in m/s. Exact zeros are a mask.
        fluctuation: The main temporal component around that mean, scaled to one frame's noise.
        magnitude: The mean magnitude, shaped (x, y, z).
        velocity_range_m_s: The venc or, if it is unknown, the largest component.
        frame_count: The number of frames in the mean.
    """
    shape = tuple(mean_velocity.shape[1:])
    grid_shape = [size // CELL_SIZE for size in shape]
    if math.prod(grid_shape) < MIN_CELL_COUNT:
        return Background()
    indices = torch.cartesian_prod(*map(torch.arange, grid_shape))
    order = torch.randperm(len(indices), generator=torch.Generator().manual_seed(0))
    indices = indices[order[:MAX_CELL_COUNT]]
    samples = sample_cells(mean_velocity, indices)
    # The smoothest component shows the noise, since a flow gradient adds to the others.
    noise = samples.var(2).median(0).values.sqrt()
    has_signal = noise * frame_count**0.5 < MAX_PHASE_NOISE * velocity_range_m_s
    has_signal &= (noise > 0) & (samples != 0).any(0).all(1)
    if has_signal.sum() < MIN_CELL_COUNT:
        return Background()
    centred = (samples - samples.mean(2, keepdim=True)).transpose(0, 1)
    covariances = centred @ centred.mT / (CELL_SIZE**3 - 1)
    whitening = _compute_whitening(covariances[has_signal])
    variances = torch.linalg.eigvalsh(whitening @ covariances @ whitening.T).clamp_min(0)
    # Shear varies the velocity along one direction, and noise along all.
    is_flow = has_signal & (variances[:, 2] > MAX_VARIANCE_RATIO * variances[:, 1])
    # A cell's estimate is too noisy to weight it by, unless it is far above the typical one.
    noise = variances[:, 1].sqrt()
    noise = noise.clamp_min(1.2 * noise[has_signal].quantile(0.25))
    tolerance = torch.tensor(MODEL_TOLERANCE * velocity_range_m_s)
    standard_error = (noise / CELL_SIZE**1.5).hypot(tolerance)
    cells = Cells(shape, indices, samples.mean(2).T, standard_error, whitening)

    if fluctuation is not None:
        fluctuation_cells = replace(cells, velocity=sample_cells(fluctuation, indices).mean(2).T)
        fluctuation_cells = replace(
            fluctuation_cells, standard_error=standard_error * frame_count**0.5
        )
        residuals = fit_field(fluctuation_cells[has_signal], max_order=1).compute_residuals(
            fluctuation_cells
        )
        is_flow |= has_signal & (residuals > MIN_FLOW_RESIDUAL)
    is_static = has_signal & ~is_flow
    if is_static.sum() < MIN_CELL_COUNT / 2:
        return Background()
    brightness = None if magnitude is None else sample_cells(magnitude[None], indices)[0].mean(1)
    return _identify_tissue(cells, has_signal, is_static, brightness)


def _compute_whitening(covariances: Tensor) -> Tensor:
    """Return the matrix that makes the smoothest cells' noise isotropic, at its mean variance."""
    traces = covariances.diagonal(dim1=1, dim2=2).sum(1)
    covariance = covariances[traces <= traces.quantile(0.4)].mean(0)
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp_min(variances.max() / 10 + 1e-30)
    return torch.matmul(axes * (variances.mean() / variances).sqrt(), axes.T)


def _identify_tissue(
    cells: Cells, has_signal: Tensor, is_static: Tensor, brightness: Tensor | None
) -> Background:
    """Fit the static cells, and reject a fit that describes steady flow in a wide vessel."""
    fit = fit_field(cells[is_static], MAX_ORDER)
    residuals = fit.compute_residuals(cells)
    # Filtered noise exceeds the standard error, which assumes independent voxels.
    threshold = MAX_INLIER_RESIDUAL * residuals[is_static].median().clamp(1, 2.5)
    is_inlier = is_static & (residuals < threshold)
    min_count = max(MIN_INLIER_FRACTION * int(is_static.sum()), MIN_CELL_COUNT / 2)
    is_tissue = int(is_inlier.sum()) >= min_count
    is_tissue = is_tissue and (
        fit.order == ZERO_ORDER or _is_tissue(fit, cells, is_inlier, has_signal)
    )

    # Tissue encloses vessels, so cells with a planar offset that enclose the rest take precedence.
    candidates = [~is_inlier] if fit.order != ZERO_ORDER or not is_tissue else []
    if not is_tissue:
        if brightness is not None:
            candidates.append(brightness < 0.75 * brightness[has_signal].quantile(0.9))
        candidates += [is_static, cells.velocity.norm(dim=1) < 2.5 * cells.standard_error]
    # A vessel's wall next to air looks like a shell of slow tissue.
    is_eligible = is_static & ~cells.find_adjacent(cells[~has_signal])
    lowest_error = cells.standard_error[has_signal].quantile(0.05)
    is_eligible &= cells.standard_error < MAX_TISSUE_NOISE * lowest_error
    for is_candidate in candidates:
        enclosing = _fit_enclosing_tissue(
            cells[has_signal], (is_candidate & is_eligible)[has_signal]
        )
        if enclosing is not None:
            return enclosing
    if not is_tissue:
        return Background()
    is_flow = has_signal & (residuals > 1.5 * threshold)
    return Background(*_refit_away_from_flow(cells[is_inlier], cells[is_flow], fit.order))


def _refit_away_from_flow(tissue: Cells, flow: Cells, max_order: int) -> tuple[SmoothField, Cells]:
    """Fit the `tissue` that is not adjacent to `flow`, whose slow edge would bias the offset."""
    distant = tissue[~tissue.find_adjacent(flow)]
    if len(distant) >= max(MIN_CELL_COUNT / 2, len(tissue) / 4):
        tissue = distant
    return fit_field(tissue, max_order), tissue


def _fit_enclosing_tissue(cells: Cells, is_candidate: Tensor) -> Background | None:
    """Fit a plane to the candidates, if it describes them and they enclose the other cells."""
    min_count = max(MIN_CELL_COUNT / 2, MIN_ENCLOSING_FRACTION * len(cells))
    if is_candidate.sum() < min_count:
        return None
    residuals = fit_field(cells[is_candidate], max_order=1).compute_residuals(cells)
    is_flow = residuals > MAX_INLIER_RESIDUAL
    tissue = cells[is_candidate & ~is_flow]
    if len(tissue) < max(min_count, MIN_INLIER_FRACTION * int(is_candidate.sum())):
        return None
    if is_flow.sum() < len(tissue) / 5 or tissue.extent < 2 * cells[is_flow].extent:
        return None
    offset, tissue = _refit_away_from_flow(tissue, cells[is_flow], max_order=1)
    # Most of these cells are near the vessel's wall, which biases them by up to a standard error.
    if offset.evaluate_cells(tissue).norm(dim=1).mean() < 1.5 * tissue.standard_error.median():
        return Background(ZERO_FIELD, tissue)
    return Background(offset, tissue, is_extrapolated=len(tissue) < len(cells) / 3)


def _is_tissue(fit: SmoothField, cells: Cells, is_inlier: Tensor, has_signal: Tensor) -> bool:
    """Return whether `fit` is a typical offset, or else contains a vessel that is distinct."""
    inliers = cells[is_inlier]
    values = fit.evaluate_cells(inliers)
    speed = values.norm(dim=1).mean()
    is_pipe_flow = fit.order > 1 and _is_pipe_flow(inliers)
    is_plausible_offset = len(inliers) > MIN_TISSUE_FRACTION * len(cells) and fit.order < 3
    is_plausible_offset = is_plausible_offset and not is_pipe_flow
    if is_plausible_offset and speed < MIN_VESSEL_SPEED_M_S:
        return True
    # Blood slows down towards a wall that borders on air or a mask, and tissue does not.
    border = cells[has_signal & cells.find_adjacent(cells[~has_signal])]
    if len(border) >= MIN_CELL_COUNT:
        mean = values.mean(0)
        is_uniform = mean @ mean > values.square().sum(1).mean() / 2
        is_slower = (border.velocity @ mean).median() < 0.75 * (mean @ mean)
        if is_pipe_flow or (is_uniform and is_slower):
            return False
    if is_plausible_offset and speed < MAX_PLAUSIBLE_OFFSET_M_S:
        return True

    plane = solve_least_squares(inliers, 1, torch.ones(len(inliers))).evaluate_cells(inliers)
    curved_range = (values - plane).norm(dim=1).max() if fit.order > 1 else 0.0
    # A vessel counts if tissue precedes and follows it along two or more axes.
    enclosing_axis_count = torch.zeros(len(cells))
    occupancy = inliers.to_grid().long()
    for axis in range(3):
        before = occupancy.cumsum(axis) - occupancy
        after = occupancy.sum(axis, keepdim=True) - before - occupancy
        enclosing_axis_count += ((before > 0) & (after > 0))[*cells.indices.T]
    interior = cells[has_signal & (enclosing_axis_count >= 2)]
    speed = (interior.velocity - fit.evaluate_cells(interior)).norm(dim=1)
    is_flow = (fit.compute_residuals(interior) > MIN_FLOW_RESIDUAL / 2) & (speed > 2 * curved_range)
    return bool(is_flow.sum() >= 2)


def _is_pipe_flow(cells: Cells) -> bool:
    """Return whether the velocity is a paraboloid around a line along which it points."""
    quadratic = solve_least_squares(cells, 2, torch.ones(len(cells)))
    scale = 1 / (torch.tensor(cells.shape).double() - 1)
    hessians = torch.zeros(3, 3, 3, dtype=torch.float64)
    terms = zip(get_degrees(2, cells.shape), quadratic.coefficients, strict=True)
    for degrees, coefficients in terms:
        if degrees.sum() == 2:
            i, j = torch.arange(3).repeat_interleave(degrees).tolist()
            curvature = (2 if i == j else 1) * coefficients * scale[i] * scale[j]
            hessians[:, i, j] = curvature
            hessians[:, j, i] = curvature
    direction = hessians.diagonal(dim1=1, dim2=2).sum(1)
    direction = direction / direction.norm().clamp_min(1e-30)
    hessian = torch.tensordot(direction, hessians, 1)
    pipe = torch.eye(3) - direction.outer(direction)
    return bool((hessian * pipe).sum() > 0.85 * hessians.norm() * pipe.norm())
