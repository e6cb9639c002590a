"""A preprocessed MR scan, with the steps before and after any reconstruction method."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.kspace import RawMr
from relumen.mrpet.models.mr_data import MrData
from relumen.mrpet.reconstruction.classical_mr import reconstruct_wavelet_cs
from relumen.mrpet.reconstruction.kspace_preprocessing import PreprocessedKSpace, preprocess_kspace
from relumen.mrpet.reconstruction.wrap_around import separate_second_set
from relumen.physics.fourier import (
    add_high_frequencies,
    centre_crop,
    double_by_padding,
    fft_centred,
)
from relumen.physics.sense import SenseOperator
from relumen.runtime.device import to_device

NOISE_MARGINS = (1.2, 2.0)
MODEL_ERROR = 0.05  # relative to the samples' RMS
MIN_CENTRE_SIZE = 6
CENTRE_FRACTION = 0.25
_MIN_PARTIAL_ECHO_COVERAGE = 0.999  # of the sampled lines x the sampled readout positions


@dataclass(frozen=True)
class MrScan:
    """A SENSE problem with its output geometry.

    `shape` and `affine` describe the central crop of the problem's image that is the output.
    `second_image` belongs to a second set of coil maps. The problem's `aliased` and `power` then
    exclude its signal, and `kspace` does not.
    """

    problem: PreprocessedKSpace
    shape: Sequence[int]
    affine: NDArray[np.float64]
    second_image: Tensor | None = None

    @classmethod
    def from_input(cls, mr: RawMr | MetaTensor, device: torch.device | str) -> "MrScan":
        """Preprocess raw data, or an image as the fully sampled k-space of one coil."""
        if isinstance(mr, MetaTensor):
            kspace = fft_centred(to_device(device, mr.as_tensor())[None] + 0j)
            return cls(preprocess_kspace(kspace, fully_sampled=True), mr.shape, mr.affine.numpy())
        reference = None if mr.reference is None else torch.from_numpy(mr.reference).to(device)
        noise = None if mr.noise is None else torch.from_numpy(mr.noise).to(device)
        problem = preprocess_kspace(
            to_device(device, torch.from_numpy(mr.kspace)), reference, noise
        )
        problem, second_image = separate_second_set(problem)
        return cls(problem, mr.shape, mr.affine, second_image)

    def drop_kspace(self) -> "MrScan":
        """Return a copy without k-space, which is a fifth of a large scan's memory.

        The network needs only its adjoint.
        """
        return replace(self, problem=replace(self.problem, kspace=torch.empty(0)))

    @property
    def crop_offset(self) -> list[int]:
        """The index of the output's first voxel in the problem's image."""
        sizes = zip(self.problem.aliased.shape, self.shape, strict=True)
        return [encoded_size // 2 - output_size // 2 for encoded_size, output_size in sizes]

    def create_angiogram(
        self, images: Tensor, upscale: int, detail: Tensor | None = None
    ) -> MetaTensor:
        """Combine complex images by root sum of squares, cropped and in the input's unit.

        Args:
            images: (images, x, y, z), on the problem's grid.
            upscale: The factor of the matrix size, 1 or 2.
            detail: The network's high frequencies, at twice the problem's matrix size.
        """
        if self.second_image is not None and len(images) == 1:
            images = torch.cat([images, self.second_image[None]])
        images = centre_crop(images, self.shape)
        if detail is None:
            power = torch.tensor(0.0)
            for image in images:
                power = power + (double_by_padding(image) if upscale == 2 else image).abs() ** 2
            magnitude = power.sqrt_()
        else:
            roi = [
                slice(2 * start, 2 * (start + size))
                for start, size in zip(self.crop_offset, self.shape, strict=True)
            ]
            magnitude = functools.reduce(torch.hypot, images.abs())
            magnitude = add_high_frequencies(magnitude, detail[*roi]).relu_()
        affine = self.affine / [*(min(size, upscale) for size in self.shape), 1]
        return MetaTensor(magnitude.mul_(self.problem.scale).cpu(), affine=torch.from_numpy(affine))

    def compute_data_residual(self, image: Tensor) -> tuple[float, float]:
        """Return the RMS of the k-space residual and of the noise, relative to the samples' RMS."""
        problem = self.problem
        operator = problem.operator
        # |y - Ax|² = |y|² - Re(xᴴ(2Aᴴy - AᴴAx)), which needs no k-space.
        explained_power = (image.conj() * (2 * problem.aliased - operator.apply_normal(image))).real
        sample_count = operator.maps.numel() * operator.mask.float().mean().item()
        residual_fraction = max(0, 1 - explained_power.sum().item() / problem.power)
        return math.sqrt(residual_fraction), problem.noise * math.sqrt(sample_count / problem.power)

    def measure_wrap_around(self, image: Tensor) -> float:
        """Return RMS(`second_image`) / RMS(`image`), away from the faces of the slab.

        An object that fills the readout or the slab needs the second set there, without wrapping.
        """
        if self.second_image is None:
            return 0.0
        shape = ((self.shape[0] + 1) // 2, self.shape[1], (self.shape[2] + 1) // 2)
        norm = centre_crop(image, shape).norm().clamp_min(1e-30)
        return float(centre_crop(self.second_image, shape).norm() / norm)

    def compute_residual_limit(self, noise_fraction: float) -> float:
        """Return the largest relative data residual that noise and inexact coil maps explain."""
        problem = self.problem
        correlation_margin = problem.outer_rms / problem.noise if problem.noise else 0
        return math.hypot(noise_fraction * np.clip(correlation_margin, *NOISE_MARGINS), MODEL_ERROR)

    def complete_centre(self) -> "MrScan":
        """Fill the gaps in the centre of k-space by wavelet CS, and count them as sampled.

        The network estimates the phase from that centre, and was never trained without one.
        """
        problem = self.problem
        maps = problem.operator.maps
        mask = _fill_partial_echo(problem.operator.mask)
        is_central = torch.zeros_like(mask)
        min_shape = [min(size, MIN_CENTRE_SIZE) for size in mask.shape]
        if len(maps) == 1 or centre_crop(mask, min_shape).all():
            return self
        sizes = [
            max(min_size, round(CENTRE_FRACTION * size))
            for min_size, size in zip(min_shape, mask.shape, strict=True)
        ]
        centre_crop(is_central, sizes).fill_(True)
        centre_image = SenseOperator(maps, is_central & ~mask).apply_normal(
            reconstruct_wavelet_cs(problem)[0]
        )
        operator = SenseOperator(maps, mask | is_central)
        return replace(
            self,
            problem=replace(problem, operator=operator, aliased=problem.aliased + centre_image),
        )

    def create_network_data(self, strength: float) -> tuple[MrData, list[int]]:
        """Return the network's input and its axis order, any fully sampled axis first."""
        problem = self.problem
        mask = _fill_partial_echo(problem.operator.mask)
        slab_axis = min(
            range(3), key=lambda axis: (problem.aliased.shape[axis] > 1, mask.shape[axis] > 1)
        )
        axis_order = sorted(range(3), key=lambda axis: (axis != slab_axis, mask.shape[axis] == 1))
        maps = problem.operator.maps.permute(0, *(axis + 1 for axis in axis_order))
        noise = torch.tensor([strength * problem.noise], device=mask.device)
        operator = SenseOperator(maps, mask.permute(axis_order))
        aliased = problem.aliased.permute(axis_order).contiguous()[None]
        return MrData.from_aliased([operator], aliased, noise), axis_order


def _fill_partial_echo(mask: Tensor) -> Tensor:
    """Mark readouts that all lack the same end as fully sampled, with zeros at that end."""
    line_mask = mask.any(0, keepdim=True)
    readout_length = mask.flatten(1).any(1).sum()
    is_separable = mask.sum() >= _MIN_PARTIAL_ECHO_COVERAGE * line_mask.sum() * readout_length
    return line_mask if is_separable else mask
