"""The conjugate gradient method for matrix-free linear systems."""

from collections.abc import Callable

import torch
from torch import Tensor

_RELATIVE_TOLERANCE = 1e-10  # of the squared residual norm


def solve_conjugate_gradient(
    operator: Callable[[Tensor], Tensor], right_hand_side: Tensor, max_iterations: int
) -> Tensor:
    """Solve `operator(x) = right_hand_side` for a positive definite `operator`."""
    solution = torch.zeros_like(right_hand_side)
    residual = right_hand_side
    direction = residual
    squared_norm = _compute_inner_product(residual, residual)
    tolerance = _RELATIVE_TOLERANCE * squared_norm
    for _ in range(max_iterations):
        if squared_norm <= tolerance:
            break
        operator_direction = operator(direction)
        step_size = squared_norm / _compute_inner_product(direction, operator_direction)
        solution = solution + step_size * direction
        residual = residual - step_size * operator_direction
        previous_squared_norm = squared_norm
        squared_norm = _compute_inner_product(residual, residual)
        direction = residual + squared_norm / previous_squared_norm * direction
    return solution


def _compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
    return torch.vdot(first.flatten(), second.flatten()).real
