"""Robust fits of a smooth vector field to the means of small cubes of voxels."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache

import torch
from scipy import ndimage
from torch import Tensor

CELL_SIZE = 3  # voxels
MIN_CELLS_PER_TERM = 4
ZERO_ORDER = -1  # the field without terms
MAX_INLIER_RESIDUAL = 2.0  # the RMS over components, in standard errors
MIN_OFFSET = 0.4  # in standard errors; slow flow within the noise biases a fit by about this


@dataclass(frozen=True)
class Cells:
    """Cubes of `CELL_SIZE` voxels in a volume of `shape`. Each tensor has a row for each cell."""

    shape: tuple[int, ...]
    indices: Tensor  # (count, 3), in the grid of cells
    velocity: Tensor  # (count, 3), the mean in m/s
    standard_error: Tensor  # (count,), of `velocity`
    whitening: Tensor  # (3, 3); components share the noise of the reference image

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor) -> "Cells":
        return replace(
            self,
            indices=self.indices[rows],
            velocity=self.velocity[rows],
            standard_error=self.standard_error[rows],
        )

    @property
    def positions(self) -> Tensor:
        """The centres, from -1 to 1 along each axis of the volume."""
        centres = CELL_SIZE * self.indices.double() + CELL_SIZE // 2
        return 2 * centres / (torch.tensor(self.shape) - 1) - 1

    def to_grid(self) -> Tensor:
        """Return the grid of cells, True at these cells."""
        grid = torch.zeros([size // CELL_SIZE for size in self.shape], dtype=torch.bool)
        grid[*self.indices.T] = True
        return grid

    def find_adjacent(self, others: "Cells") -> Tensor:
        """Return whether each cell shares a face with one of `others`."""
        return torch.from_numpy(ndimage.binary_dilation(others.to_grid().numpy()))[*self.indices.T]

    @property
    def extent(self) -> float:
        """The determinant of the indices' covariance, which is larger for enclosing cells."""
        return float((self.indices.double().T.cov(correction=0) + torch.eye(3) / 12).det())


@dataclass(frozen=True)
class SmoothField:
    """A vector field with `coefficients` (terms, 3) for the terms of `get_degrees`."""

    order: int
    coefficients: Tensor

    def evaluate_cells(self, cells: Cells) -> Tensor:
        return _compute_terms(cells, self.order) @ self.coefficients

    def compute_residuals(self, cells: Cells) -> Tensor:
        """Return each cell's RMS residual, in standard errors."""
        error = (cells.velocity - self.evaluate_cells(cells)) @ cells.whitening.T
        return error.square().mean(1).sqrt() / cells.standard_error

    def evaluate_volume(self, shape: tuple[int, ...]) -> Tensor:
        size = max(self.order, 0) + 1
        table = torch.zeros(size, size, size, 3, dtype=torch.float64)
        table[*get_degrees(self.order, shape).T] = self.coefficients
        x, y, z = (_evaluate_basis(torch.linspace(-1, 1, n).double(), size) for n in shape)
        return (torch.einsum("ijkc,xi,yj->cxyk", table, x, y) @ z.T).float()


ZERO_FIELD = SmoothField(ZERO_ORDER, torch.zeros(0, 3, dtype=torch.float64))


def fit_field(cells: Cells, max_order: int) -> SmoothField:
    """Fit each order robustly, and return the one with the lowest penalised residual."""
    fits = [ZERO_FIELD]
    residuals = [fits[0].compute_residuals(cells)]
    current = SmoothField(0, cells.velocity.median(0, keepdim=True).values).compute_residuals(cells)
    for order in range(max_order + 1):
        if order > 0 and len(get_degrees(order, cells.shape)) * MIN_CELLS_PER_TERM > len(cells):
            break
        # Higher orders could follow a vessel, so they are tried only if most cells need them.
        if (order == 3 and current.median() < 0.95) or (order > 3 and current.median() < 0.8):
            break
        for _ in range(5):  # Tukey's biweight
            weights = (1 - (current / (3 * current.median() + 1e-9)) ** 2).clamp_min(0)
            fit = solve_least_squares(cells, order, weights)
            current = fit.compute_residuals(cells)
        fits.append(fit)
        residuals.append(current)
    scale = min(values.median() for values in residuals).clamp_min(1e-9)
    scores = [
        (values / scale).clamp_max(MAX_INLIER_RESIDUAL).square().sum()
        + len(fit.coefficients) * math.log(len(cells)) / max(1, fit.order - 1) ** 0.5
        for fit, values in zip(fits, residuals, strict=True)
    ]
    best = fits[int(torch.stack(scores).argmin())]
    mean_offset = best.evaluate_cells(cells).norm(dim=1).mean()
    return best if mean_offset > MIN_OFFSET * cells.standard_error.median() else fits[0]


def solve_least_squares(cells: Cells, order: int, root_weights: Tensor) -> SmoothField:
    """Fit a field of `order`, with each cell's residual scaled by `root_weights` / its error."""
    weights = (root_weights / cells.standard_error)[:, None]
    terms = _compute_terms(cells, order) * weights
    gram = terms.T @ terms
    # The ridge bounds terms that the cells leave undetermined, as in a thin slab.
    ridge = (1e-7 * gram[0, 0] + 1e-30) * torch.eye(len(gram))
    return SmoothField(
        order, torch.linalg.solve(gram + ridge, terms.T @ (cells.velocity * weights))
    )


@cache
def get_degrees(order: int, shape: tuple[int, ...]) -> Tensor:
    """Return each term's degrees (terms, 3). Above order 2, a shorter axis has lower ones."""
    rows = [
        degrees
        for degrees in itertools.product(range(order + 1), repeat=3)
        if sum(degrees) <= min(order, 2)
        or sum(n * max(shape) / size for n, size in zip(degrees, shape, strict=True)) <= order
    ]
    return torch.tensor(rows, dtype=torch.long).view(-1, 3)


def _evaluate_basis(positions: Tensor, count: int) -> Tensor:
    """Return `count` functions of `positions`: 1, x, x², then cosines, which stay bounded."""
    degrees = torch.arange(count)
    cosines = torch.cos(degrees * math.pi / 2 * (positions[..., None] + 1))
    return cosines.where(degrees > 2, positions[..., None] ** degrees)


def _compute_terms(cells: Cells, order: int) -> Tensor:
    x, y, z = _evaluate_basis(cells.positions.T, order + 1)
    i, j, k = get_degrees(order, cells.shape).T
    terms: Tensor = x[:, i] * y[:, j] * z[:, k]
    return terms


def sample_cells(volume: Tensor, indices: Tensor) -> Tensor:
    """Return the cells' voxels, shaped (channels, count, `CELL_SIZE`³)."""
    for axis in (1, 2, 3):
        volume = volume.unfold(axis, CELL_SIZE, CELL_SIZE)
    return volume[:, *indices.T].flatten(2).double()
