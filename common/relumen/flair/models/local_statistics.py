"""The networks' input channels: local statistics of a scan, in units of its local noise."""

import copy
from typing import Self

from torch import Tensor

from relumen.transforms.filters import apply_gaussian_blur, downsample_gaussian, upsample_gaussian

_SMOOTHING_SIGMA_VOXELS = 2.8  # applied twice, for a Gaussian of 4 voxels
_HIGH_PASS_SIGMA_VOXELS = 0.8


class LocalStatistics:
    """Local means over the measured voxels. An exact zero is masked or padding, not measured."""

    def __init__(self, image: Tensor) -> None:
        self.image = image
        self.support = (image != 0).float()
        self._coverage = _smooth(self.support).clamp_min_(1e-6)
        self.mean = self.compute_local_mean(image)
        self.high_pass = (image - apply_gaussian_blur(image, _HIGH_PASS_SIGMA_VOXELS)).mul_(
            self.support
        )

    def crop(self, roi: tuple[slice, ...]) -> Self:
        cropped = copy.copy(self)
        vars(cropped).update({name: volume[..., *roi] for name, volume in vars(self).items()})
        return cropped

    def compute_local_mean(self, values: Tensor) -> Tensor:
        """Compute the local mean of `values`, which must be zero outside the support."""
        return _smooth(values).div_(self._coverage)

    def compute_channels(self, sigma: Tensor, knee: float) -> list[Tensor]:
        """Compute five channels in units of the noise map `sigma`, with outliers compressed.

        Returns:
            The image minus its local mean, the high-pass image, the log SNR, the proximity to the
            Rician noise floor, and the support.
        """
        inverse_sigma = self.support / sigma
        return [
            compress_outliers((self.image - self.mean).mul_(inverse_sigma), knee),
            compress_outliers(self.high_pass * inverse_sigma, knee),
            self.mean.abs().mul_(inverse_sigma).log1p_().mul_(0.5),
            (self.image * inverse_sigma).mul_(-0.5).clamp_(-20, 1).exp_().mul_(self.support),
            self.support,
        ]


def compress_outliers(values: Tensor, knee: float) -> Tensor:
    """Map `values` almost linearly below `knee` and by a square root above it, to limit edges."""
    return values * values.square().div_(knee**2).add_(1).sqrt_().rsqrt()


def _smooth(values: Tensor) -> Tensor:
    downsampled = downsample_gaussian(values, _SMOOTHING_SIGMA_VOXELS)
    return upsample_gaussian(downsampled, values.shape, _SMOOTHING_SIGMA_VOXELS)
