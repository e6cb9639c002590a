"""Objects that wrap around the field of view, whose overlap needs a second set of coil maps."""

from dataclasses import replace

import torch
from torch import Tensor

from relumen.mrpet.reconstruction.classical_mr import solve_two_sets
from relumen.mrpet.reconstruction.kspace_preprocessing import PreprocessedKSpace
from relumen.physics.sense import SenseOperator


def separate_second_set(problem: PreprocessedKSpace) -> tuple[PreprocessedKSpace, Tensor | None]:
    """Subtract the signal of the second set of maps, so that any one-set method fits the rest.

    Returns:
        The remaining problem, and the second set's image, which is None if there is no such set.
    """
    second_maps = problem.second_maps
    problem = replace(problem, second_maps=None)
    if second_maps is None:
        return problem, None
    image = solve_two_sets(problem, second_maps)[1]
    samples = SenseOperator(second_maps, problem.operator.mask).forward(image)
    remainder = samples.neg_().add_(problem.kspace)
    power = torch.view_as_real(remainder).square().sum().item()
    return replace(problem, aliased=problem.operator.adjoint(remainder), power=power), image
