"""The Poisson model of PET counts, with OSEM and data consistency steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from relumen.data.sinogram import Scanner
from relumen.physics.optimisation.conjugate_gradient import solve_conjugate_gradient
from relumen.physics.pet_projector import PetProjector, get_cached_ray_tracing_projector

_VIEWS_PER_SUBSET = 8


@dataclass(frozen=True)
class _Subset:
    views: slice
    projector: PetProjector
    efficiency: Tensor
    sensitivity: Tensor


class EmissionModel:
    """Models counts as Poisson with the mean `efficiency * (projection + additive)`, as in STIR.

    Args:
        scanner: The sinogram's geometry.
        efficiency: The product of attenuation and normalisation; zero in dead bins.
        subsets: The number of OSEM subsets. By default, each has eight views or a few more.
    """

    def __init__(self, scanner: Scanner, efficiency: Tensor, subsets: int | None = None) -> None:
        subset_count = min(
            scanner.view_count, subsets or max(1, scanner.view_count // _VIEWS_PER_SUBSET)
        )
        self.subsets = []
        # Bit-reversed order keeps the angles of consecutive subsets far apart.
        for first_view in sorted(range(subset_count), key=lambda index: f"{index:016b}"[::-1]):
            views = slice(first_view, None, subset_count)
            projector = get_cached_ray_tracing_projector(
                scanner, range(scanner.view_count)[views], efficiency.device
            )
            subset_efficiency = efficiency[:, views].contiguous()
            self.subsets.append(
                _Subset(views, projector, subset_efficiency, projector.adjoint(subset_efficiency))
            )
        self.sensitivity = sum((subset.sensitivity for subset in self.subsets), torch.tensor(0.0))

    def compute_expected_counts(self, image: Tensor, additive: Tensor) -> Tensor:
        """Compute the expected counts of `image`."""
        means = additive.clone()
        for subset in self.subsets:
            means[:, subset.views] += subset.projector.forward(image)
            means[:, subset.views] *= subset.efficiency
        return means

    def reconstruct_osem(
        self, counts: Tensor, additive: Tensor | None = None, iterations: int = 3
    ) -> Tensor:
        """Reconstruct an image by OSEM (the MR-PET paper's Eq. 3 and 4)."""
        image = (self.sensitivity > 0) * (counts.sum() / self.sensitivity.sum().clamp_min(1e-30))
        for _ in range(iterations):
            for subset in self.subsets:
                is_sensitive = subset.sensitivity > 0
                ratio = _back_project_ratio(subset, image, counts, additive)
                gains = ratio / subset.sensitivity.where(is_sensitive, 1)
                image = torch.where(is_sensitive, image * gains, image)
        return image

    def compute_em_gain(
        self, image: Tensor, counts: Tensor, additive: Tensor | None = None
    ) -> Tensor:
        """Compute each voxel's relative increase in one EM step over all views."""
        ratios = sum(
            _back_project_ratio(subset, image, counts, additive) for subset in self.subsets
        )
        return (ratios - self.sensitivity) / self.sensitivity.clamp_min(1e-30)

    def apply_poisson_consistency(
        self,
        prior: Tensor,
        counts: Tensor,
        weight: float,
        additive: Tensor | None = None,
        iterations: int = 10,
    ) -> Tensor:
        """Maximise the log-likelihood minus `weight / 2 * |image - prior|^2` by EM."""
        image = prior.clamp_min(1e-3 * prior.mean())
        for _ in range(iterations):
            em_numerator = image * sum(
                _back_project_ratio(subset, image, counts, additive) for subset in self.subsets
            )
            linear_coefficient = self.sensitivity - weight * prior
            discriminant = linear_coefficient.square() + 4 * weight * em_numerator + 1e-30
            image = (discriminant.sqrt() - linear_coefficient) / (2 * weight)
        return image

    def apply_least_squares_consistency(
        self,
        prior: Tensor,
        counts: Tensor,
        weight: float,
        additive: Tensor | None = None,
        iterations: int = 10,
    ) -> Tensor:
        """Solve the MR-PET paper's Eq. 9, in which `weight` is μ."""
        background = torch.zeros_like(counts) if additive is None else additive

        def apply_normal_operator(image: Tensor) -> Tensor:
            back_projections = (
                subset.projector.adjoint(subset.efficiency**2 * subset.projector.forward(image))
                for subset in self.subsets
            )
            return sum(back_projections, weight * image)

        def back_project_residual(subset: _Subset) -> Tensor:
            mean = subset.efficiency * (
                subset.projector.forward(prior) + background[:, subset.views]
            )
            return subset.projector.adjoint(subset.efficiency * (counts[:, subset.views] - mean))

        right_hand_side = sum(map(back_project_residual, self.subsets), torch.zeros_like(prior))
        return prior + solve_conjugate_gradient(apply_normal_operator, right_hand_side, iterations)


def _back_project_ratio(
    subset: _Subset, image: Tensor, counts: Tensor, additive: Tensor | None
) -> Tensor:
    expected = subset.projector.forward(image)
    if additive is not None:
        expected = expected + additive[:, subset.views]
    valid_mask = (subset.efficiency > 0) & (expected > 1e-7 * expected.max())
    return subset.projector.adjoint(
        counts[:, subset.views] * valid_mask / expected.where(valid_mask, 1)
    )


def thin(counts: Tensor, fraction: float, generator: torch.Generator | None = None) -> Tensor:
    """Simulate a scan `fraction` times as long, by keeping each count with that probability."""
    return torch.binomial(counts, torch.full_like(counts, fraction), generator)
