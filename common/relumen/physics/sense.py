"""The multi-coil Cartesian MR encoding operator."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from relumen.physics.fourier import fft_centred, ifft_centred
from relumen.physics.noise import SPATIAL_AXES

_SLAB_SAMPLES = 2**18  # fits in a CPU core's cache


class SenseOperator:
    """Maps an image to sampled k-space: `mask * FFT(maps * image)`.

    Args:
        maps: Coil sensitivities, (coils, x, y, z).
        mask: The sampling mask; it may have size 1 along fully sampled axes.
    """

    def __init__(self, maps: Tensor, mask: Tensor) -> None:
        self.maps = maps
        self.mask = mask

    def forward(self, image: Tensor) -> Tensor:
        return fft_centred(self.maps * image) * self.mask

    def adjoint(self, kspace: Tensor) -> Tensor:
        return self._combine_coils(coil * self.mask for coil in kspace)

    def consistent(self, image: Tensor, kspace: Tensor) -> Tensor:
        """Replace the image's k-space by the measured samples, per coil (MR-PET paper, Eq. 8)."""
        return self._combine_coils(torch.where(self.mask, kspace, fft_centred(self.maps * image)))

    def apply_normal(self, image: Tensor) -> Tensor:
        """Compute `adjoint(forward(image))`, several times faster than those two calls.

        Masking is a circular convolution, so it needs no shifts, and no transform along an axis
        that is fully sampled.
        """
        axes = [axis for axis in SPATIAL_AXES if self.mask.shape[axis] > 1] or [-1]
        mask = torch.fft.ifftshift(self.mask, axes).to(image.dtype)
        mask = mask / math.prod(image.shape[axis] for axis in axes)  # normalises the inverse FFT
        plane_count = len(image) if -3 in axes else max(1, _SLAB_SAMPLES // self.maps[:, 0].numel())
        slabs = []
        for maps, slab in zip(
            self.maps.split(plane_count, 1), image.split(plane_count), strict=True
        ):
            kspace = torch.fft.fftn(maps * slab, dim=axes) * mask
            aliased = torch.fft.ifftn(kspace, dim=axes, norm="forward")
            slabs.append(torch.linalg.vecdot(maps, aliased, dim=0))
        return torch.cat(slabs)

    def _combine_coils(self, kspace: Iterable[Tensor]) -> Tensor:
        image = torch.zeros_like(self.maps[0])
        for sensitivity, coil in zip(self.maps, kspace, strict=True):  # one at a time, for memory
            image = image + sensitivity.conj() * ifft_centred(coil)
        return image


def apply_multi_set_normal(map_sets: Tensor, mask: Tensor, images: Tensor) -> Tensor:
    """Apply the normal operator of maps (sets, coils, x, y, z) to images (sets, x, y, z)."""
    axes = [axis for axis in SPATIAL_AXES if mask.shape[axis] > 1] or [-1]
    mask = torch.fft.ifftshift(mask, axes)
    result = torch.zeros_like(images)
    for sensitivities in map_sets.unbind(1):  # one coil at a time, for memory
        kspace = torch.fft.fftn((sensitivities * images).sum(0), dim=axes) * mask
        result += sensitivities.conj() * torch.fft.ifftn(kspace, dim=axes)
    return result
