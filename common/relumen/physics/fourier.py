"""Centred Fourier transforms, and resampling in k-space."""

from collections.abc import Sequence

import torch
from torch import Tensor

from relumen.physics.noise import SPATIAL_AXES


def fft_centred(image: Tensor, axes: Sequence[int] = SPATIAL_AXES) -> Tensor:
    """Compute the unitary FFT, with the origin at index n // 2 of each axis in both domains."""
    spectrum = torch.fft.fftn(torch.fft.ifftshift(image, axes), dim=axes, norm="ortho")
    kspace: Tensor = torch.fft.fftshift(spectrum, axes)
    return kspace


def ifft_centred(kspace: Tensor, axes: Sequence[int] = SPATIAL_AXES) -> Tensor:
    """Compute the inverse of `fft_centred`, and so its adjoint."""
    uncentred = torch.fft.ifftn(torch.fft.ifftshift(kspace, axes), dim=axes, norm="ortho")
    image: Tensor = torch.fft.fftshift(uncentred, axes)
    return image


def centre_crop(volume: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return a view of the last three axes, cropped to `sizes` around the origin at n // 2."""
    for axis, size in zip(SPATIAL_AXES, sizes, strict=True):
        volume = volume.narrow(axis, volume.shape[axis] // 2 - size // 2, size)
    return volume


def double_by_padding(image: Tensor) -> Tensor:
    """Sinc-interpolate the axes longer than 1, with output voxel 2i on input voxel i."""
    spectrum = torch.fft.fftn(image, dim=SPATIAL_AXES, norm="forward")
    sizes = image.shape[-3:]
    padded = image.new_zeros(*image.shape[:-3], *(size * min(size, 2) for size in sizes))
    centre_crop(padded, sizes).copy_(torch.fft.fftshift(spectrum, SPATIAL_AXES))
    upsampled: Tensor = torch.fft.ifftn(
        torch.fft.ifftshift(padded, SPATIAL_AXES), dim=SPATIAL_AXES, norm="forward"
    )
    return upsampled


def add_high_frequencies(image: Tensor, detail: Tensor) -> Tensor:
    """Upsample a real `image` by 2, taking the k-space beyond its matrix from `detail`."""
    return double_by_padding(image - halve_by_cropping(detail)).real + detail


def halve_by_cropping(image: Tensor) -> Tensor:
    """Keep the central half of k-space along the last three axes, whose lengths must be even.

    Output voxel i is centred on input voxel 2i, and a uniform image keeps its value.
    """
    for axis in SPATIAL_AXES:
        size = image.shape[axis]
        frequencies = torch.fft.fftfreq(size // 2, device=image.device) * (size // 2)
        indices = frequencies.round().long() % size
        image = torch.fft.fft(image, dim=axis, norm="forward").index_select(axis, indices)
    downsampled: Tensor = torch.fft.ifftn(image, dim=SPATIAL_AXES, norm="forward")
    return downsampled
