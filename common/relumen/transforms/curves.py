"""Synthetic curves, for vessels of which only the endpoints and the length are known."""

import numpy as np
from numpy.random import Generator
from scipy import optimize

from relumen.data.types import Float64Array


def sample_winding_curve(
    start: Float64Array, end: Float64Array, length: float, rng: Generator, bend_length: float = 8
) -> Float64Array:
    """Sample a smooth path of `length` from `start` to `end`, with one bend per `bend_length`."""
    alpha = np.linspace(0, 1, max(6, round(3 * length)))[:, None]
    orders = np.arange(1, 2 + int(length / bend_length))
    chord = (end - start) / max(1e-12, float(np.linalg.norm(end - start)))
    normals = np.cross(rng.standard_normal((len(orders), 3)), chord)
    deflection = np.sin(np.pi * alpha * orders) @ normals

    def build_path(amplitude: float) -> Float64Array:
        return np.asarray(start + alpha * (end - start) + amplitude * deflection)

    def compute_excess_length(amplitude: float) -> float:
        return float(np.linalg.norm(np.diff(build_path(amplitude), axis=0), axis=1).sum() - length)

    if compute_excess_length(0) < 0:
        return build_path(optimize.brentq(compute_excess_length, 0, 1e3 * length))
    return build_path(0)
