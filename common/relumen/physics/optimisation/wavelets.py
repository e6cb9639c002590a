"""Shrinkage in an orthogonal wavelet basis, for complex volumes."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_WAVELET = "db2"
_LEVEL_COUNT = 3
_MIN_AXIS_SIZE = 2 ** (_LEVEL_COUNT + 1)  # shorter axes are not transformed


def shrink_wavelets(image: Tensor, threshold: float, shift: list[int]) -> Tensor:
    """Soft-threshold all but the coarsest coefficients, on a grid moved by `shift` voxels.

    A different shift at each iteration avoids block artefacts.
    """
    axes = [axis for axis, size in enumerate(image.shape) if size >= _MIN_AXIS_SIZE]
    padding = [
        -size % 2**_LEVEL_COUNT if axis in axes else 0 for axis, size in enumerate(image.shape)
    ]
    real_imag = torch.stack([image.real, image.imag])
    padded = functional.pad(real_imag, [end for width in padding[::-1] for end in (0, width)])
    shrunk = _shrink_levels(padded, axes, threshold, _LEVEL_COUNT, shift)
    return torch.complex(*shrunk[tuple(map(slice, real_imag.shape))])


def _shrink_levels(
    real_imag: Tensor, axes: list[int], threshold: float, level_count: int, shift: list[int]
) -> Tensor:
    if not level_count:
        return real_imag
    bases = {
        axis: _build_basis(real_imag.shape[axis + 1]).roll(shift[axis] % 2, 1).to(real_imag)
        for axis in axes
    }
    for axis, basis in bases.items():
        real_imag = _apply_along_axis(basis, real_imag, axis)
    sizes = [n // 2 if axis in axes else n for axis, n in enumerate(real_imag.shape[1:])]
    low_band = (slice(None), *map(slice, sizes))
    magnitude = (real_imag[0].square() + real_imag[1].square()).clamp_min(1e-30).sqrt()
    shrunk = real_imag * (1 - threshold / magnitude).relu()
    shrunk[low_band] = _shrink_levels(
        real_imag[low_band], axes, threshold, level_count - 1, [s // 2 for s in shift]
    )
    for axis, basis in bases.items():
        shrunk = _apply_along_axis(basis.T, shrunk, axis)
    return shrunk


def _apply_along_axis(matrix: Tensor, real_imag: Tensor, axis: int) -> Tensor:
    if axis == 2:
        return real_imag @ matrix.T
    return (matrix @ real_imag.flatten(axis + 2)).view(real_imag.shape)


@functools.cache
def _build_basis(size: int) -> Tensor:
    """Build one level of the periodic transform as a matrix: low-pass rows, then high-pass rows."""
    import pywt

    return torch.from_numpy(np.vstack(pywt.dwt(np.eye(size), _WAVELET, "periodization", axis=0)))
