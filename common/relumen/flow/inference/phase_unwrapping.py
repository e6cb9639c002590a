"""Single-venc unwrapping over space and time. Velocities here are in units of the venc."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from relumen.data.types import Array
from relumen.flow.inference.graph_cut import minimise_wrap_energy
from relumen.flow.inference.neighbours import Mask, dilate_mask, find_edges, find_neighbours
from relumen.transforms.filters import apply_gaussian_blur

# Mean squared wrapped difference between neighbours. Pure phase noise has 1/3.
MAX_SIGNAL_ROUGHNESS = 0.24
MAX_SEED_ROUGHNESS = 0.2
MAX_REVERSAL_ROUGHNESS = 0.07
MIN_REVERSAL_VOXELS = 40
MAX_STATIC_VELOCITY = 0.3
MIN_EDGE_VARIANCE = 0.1
MIN_TEMPORAL_VARIANCE = 0.5
NO_SIGNAL_EDGE_WEIGHT = 0.3
VELOCITY_WEIGHT = 0.02
LOCAL_MINIMUM_WEIGHT = 12.0
MIN_DIRECTION_COHERENCE = 0.7
MIN_INVERTED_PHASE = 0.6
MIN_SHELL_FRACTION = 0.15
MIN_ALIGNMENT = 0.8
MIN_PEAK_COHERENCE = 0.85


class PhaseUnwrapper:
    """Unwraps consecutive frames, the first of which should have the slowest flow.

    Each component minimises its squared differences to its six neighbours and to the previous
    frame. A difference is weighted by the inverse of its expected variance, so that a vessel wall
    may hold a jump and smooth flow may not.

    Args:
        magnitude: The cycle's mean magnitude (x, y, z), which marks voxels without signal.
    """

    def __init__(self, magnitude: Tensor | None = None) -> None:
        self.magnitude = magnitude
        self.is_ambiguous = False  # whether any frame may still be wrapped
        self._previous: Tensor | None = None
        self._edge_variance: Tensor | None = None

    def find_wraps(self, wrapped: Tensor) -> Tensor:
        """Return the int8 counts k for which `wrapped` + 2k, shaped (3, x, y, z), is unwrapped."""
        differences = [_compute_differences(wrapped, axis) for axis in range(3)]
        variance = torch.stack([_wrap(values).square_().mean(0) for values in differences])
        history = variance if self._edge_variance is None else self._edge_variance
        self._edge_variance = (history + variance) / 2
        roughness = apply_gaussian_blur(self._edge_variance.mean(0), 1.0)
        has_signal = self._find_signal(roughness)

        has_jump = torch.stack([values.abs() > 1 for values in differences]).any(0)
        if self._previous is not None:
            has_jump |= (wrapped - self._previous).abs() > 1
        seeds = has_jump & has_signal & (roughness < MAX_SEED_ROUGHNESS)
        unwrapped = wrapped.clone()
        for component in range(3):
            if seeds[component].any():
                previous = None if self._previous is None else self._previous[component]
                values = wrapped[component] * has_signal
                region = _find_search_region(values, previous, seeds[component], has_signal)
                if region.any():
                    edge_variance = (3 * self._edge_variance).numpy()
                    solution = _unwrap_region(values, previous, region, has_signal, edge_variance)
                    unwrapped[component].numpy()[region] = solution
        counts = ((unwrapped - wrapped) / 2).round_().to(torch.int8)
        if counts.any():
            counts *= torch.from_numpy(_find_coherent_wraps(unwrapped.numpy(), counts.numpy()))
        self._previous = (wrapped + 2 * counts) * has_signal
        if not self.is_ambiguous and seeds.any():
            # Noise is rough in every direction, and a vessel wall is smooth along the vessel.
            is_smooth = apply_gaussian_blur(variance, 1.0).amin(0) < MAX_REVERSAL_ROUGHNESS
            is_smooth &= ~torch.from_numpy(_is_inverted(wrapped.numpy()))
            self.is_ambiguous = _has_reversal_surface(self._previous * is_smooth)
        return counts

    def _find_signal(self, roughness: Tensor) -> Tensor:
        is_smooth = roughness < MAX_SIGNAL_ROUGHNESS
        if self.magnitude is None or is_smooth.all() or not is_smooth.any():
            return is_smooth
        signal_magnitude = self.magnitude[is_smooth].median()
        noise_magnitude = self.magnitude[~is_smooth].median()
        if noise_magnitude > signal_magnitude / 3:  # the rough voxels are steep flow
            return self.magnitude > signal_magnitude / 4
        return self.magnitude > 2 * noise_magnitude


def _wrap(values: Tensor) -> Tensor:
    return values - 2 * (values / 2).round_()


def _compute_differences(values: Tensor, axis: int) -> Tensor:
    """Return forward differences along a spatial `axis`, and backward ones in the last plane."""
    return values.diff(
        dim=axis - 3, append=values.narrow(axis - 3, -min(2, values.shape[axis - 3]), 1)
    )


def _find_search_region(
    values: Tensor, previous: Tensor | None, seeds: Tensor, has_signal: Tensor
) -> Mask:
    """Return the voxels that may be wrapped: those connected to a seed, static tissue excluded."""
    speed = values.abs() if previous is None else values.abs().maximum(previous.abs())
    is_moving = (apply_gaussian_blur(speed, 0.7) > MAX_STATIC_VELOCITY) | seeds
    labels, _ = ndimage.label((has_signal & ~is_moving).numpy())
    # Flow near 2 venc looks static too, but is enclosed by a larger volume of moving voxels.
    sizes = np.bincount(labels.ravel())
    is_tissue = sizes > int(is_moving.sum())
    is_tissue[0] = False
    labels, _ = ndimage.label(
        dilate_mask(has_signal.numpy() & ~is_tissue[labels]) & has_signal.numpy()
    )
    has_seed = np.bincount(labels[seeds.numpy()], minlength=labels.max() + 1) > 0
    return np.asarray(has_seed[labels])


def _unwrap_region(
    values: Tensor,
    previous: Tensor | None,
    region: Mask,
    has_signal: Tensor,
    edge_variance: NDArray[np.float32],
) -> Array:
    """Return the unwrapped `values[region]`. Voxels outside `region` keep their values."""
    voxels = np.flatnonzero(region)
    flat_values = values.numpy().ravel()
    weights = 1 / (MIN_EDGE_VARIANCE + edge_variance.reshape(3, -1))
    edges, axes = find_edges(region)

    # Every quadratic term on one node adds to `quadratic` x² - 2 `linear` x.
    quadratic = np.full(len(voxels), VELOCITY_WEIGHT)
    linear = np.zeros(len(voxels))
    for axis in range(3):
        for step in (-1, 1):
            neighbours = find_neighbours(voxels, region.shape, axis, step)
            weight = np.where(
                has_signal.numpy().ravel()[neighbours],
                weights[axis, np.minimum(voxels, neighbours)],
                NO_SIGNAL_EDGE_WEIGHT,
            )
            weight *= ~region.ravel()[neighbours]
            quadratic += weight
            linear += weight * flat_values[neighbours]
    if previous is not None:
        temporal_difference = _wrap(values - previous).numpy()[region]
        weight = (1 - np.abs(temporal_difference)) / (
            MIN_TEMPORAL_VARIANCE + temporal_difference**2
        )
        quadratic += weight
        linear += weight * previous.numpy()[region]

    edge_weights = weights[axes, voxels[edges[0]]]
    solution = minimise_wrap_energy(
        flat_values[voxels], edges, edge_weights, lambda x: (quadratic * x - 2 * linear) * x
    )

    # In a narrow jet, true differences exceed the venc. Its core is then left as a local minimum
    # of the flow around it, which a second solution penalises.
    estimate = values.clone()
    estimate.numpy()[region] = solution
    local_mean = apply_gaussian_blur(estimate, 1.0).numpy()[region]

    def compute_node_cost(x: Array) -> Array:
        deficit = (np.abs(local_mean) - x * np.sign(local_mean)).clip(0)
        penalty = LOCAL_MINIMUM_WEIGHT * (np.abs(local_mean) > MAX_STATIC_VELOCITY / 2) * deficit**2
        return np.asarray((quadratic * x - 2 * linear) * x + penalty)

    return minimise_wrap_energy(solution, edges, edge_weights, compute_node_cost)


def _find_coherent_wraps(unwrapped: NDArray[np.float32], counts: NDArray[np.int8]) -> Mask:
    """Return the connected regions of `counts` whose vectors are parallel to their neighbours'.

    Phase noise can be made smoother too, but its directions stay random.
    """
    labels, label_count = ndimage.label(counts.any(0))
    voxels = np.flatnonzero(labels)
    neighbours = voxels[None]
    for axis in range(3):
        steps = [find_neighbours(neighbours, labels.shape, axis, step) for step in (0, -1, 1)]
        neighbours = np.concatenate(steps)
    vectors = unwrapped.reshape(3, -1)[:, neighbours]
    vectors[:, 1:] *= neighbours[1:] != voxels  # at a face, a voxel neighbours itself
    speeds = np.linalg.norm(vectors, axis=0)
    resultant = vectors[:, 1:].sum(1)
    length = np.linalg.norm(resultant, axis=0) + 1e-9
    coherence = length / (speeds[1:].sum(0) + 1e-9)
    alignment = (vectors[:, 0] * resultant).sum(0) / (speeds[0] * length + 1e-9)
    is_coherent = np.zeros(label_count + 1, bool)
    is_peak = np.minimum(coherence, alignment) > MIN_PEAK_COHERENCE
    is_coherent[labels.ravel()[voxels[is_peak]]] = True
    for score, minimum in ((coherence, MIN_DIRECTION_COHERENCE), (alignment, MIN_ALIGNMENT)):
        is_coherent &= np.bincount(labels.ravel()[voxels], score - minimum) > 0

    # Gibbs ringing inverts the signal in a void. Unlike a jet, that has no slower flow around it.
    is_inverted = _is_inverted(vectors - 2 * counts.reshape(3, -1)[:, neighbours])
    projections = (vectors * vectors[:, :1]).sum(0) / (speeds[0] ** 2 + 1e-9)
    is_slower_flow = (projections > 0.15) & (projections * speeds[0] > 0.95 * speeds)
    shell_scores = ((is_slower_flow - MIN_SHELL_FRACTION) * ~is_inverted).sum(0)
    has_shell = np.bincount(labels.ravel()[voxels], shell_scores) > 0
    is_coherent &= has_shell | (np.bincount(labels.ravel()[voxels], is_inverted[0] - 0.5) < 0)
    return np.asarray(is_coherent[labels])


def _is_inverted(wrapped: Array) -> Mask:
    """Return where the phases of all three components, along axis 0, are near ±π."""
    return np.asarray(np.abs(wrapped).min(0) > MIN_INVERTED_PHASE)


def _has_reversal_surface(velocity: Tensor) -> bool:
    """Return whether fast flow reverses between neighbours along a connected surface.

    A blunt jet near 2 venc looks static except for such a surface at its wall; its sign is unknown.
    """
    for values in velocity.numpy():
        backward = values < -MAX_STATIC_VELOCITY
        forward = values > MAX_STATIC_VELOCITY
        surface = (forward & dilate_mask(backward)) | (backward & dilate_mask(forward))
        if surface.sum() >= MIN_REVERSAL_VOXELS:
            labels, _ = ndimage.label(surface)
            if np.bincount(labels[surface]).max() >= MIN_REVERSAL_VOXELS:
                return True
    return False
