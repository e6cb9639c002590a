"""MSE, PSNR and SSIM inside a mask."""

import math

from torch import Tensor

from relumen.transforms.filters import apply_gaussian_blur

_SSIM_WINDOW_VOXELS = 1.5


def mse(image: Tensor, reference: Tensor, mask: Tensor) -> float:
    """Compute the mean squared error within `mask`."""
    return (image - reference)[mask].double().square().mean().item()


def psnr_db(image: Tensor, reference: Tensor, mask: Tensor, peak: float) -> float:
    """Compute the PSNR within `mask`, relative to the intensity `peak`."""
    error = mse(image, reference, mask)
    return 10 * math.log10(peak**2 / error) if error else math.inf


def ssim(image: Tensor, reference: Tensor, mask: Tensor, peak: float) -> float:
    """Compute Wang et al.'s SSIM in a 3D Gaussian window, with both volumes zeroed outside `mask`.

    MONAI's convolves with the full 11³ window, which takes a minute for a brain on a CPU.
    """
    x = image * mask / peak
    y = reference * mask / peak
    mean_x, mean_y, squares, product = (
        apply_gaussian_blur(moment, _SSIM_WINDOW_VOXELS)[mask]
        for moment in (x, y, x * x + y * y, x * y)
    )
    mean_product = mean_x * mean_y
    mean_squares = mean_x**2 + mean_y**2
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return (luminance * structure).mean().item()
