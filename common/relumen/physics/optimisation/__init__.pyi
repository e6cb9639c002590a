from .conjugate_gradient import solve_conjugate_gradient
from .wavelets import shrink_wavelets

__all__ = ["shrink_wavelets", "solve_conjugate_gradient"]
