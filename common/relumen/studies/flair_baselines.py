"""The classical baselines of hdngan_flair, each tuned against the reference."""

import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.flair.data.scans import Scan
from relumen.io.atomic import stage_files
from relumen.metrics.similarity import mse
from relumen.physics.noise import KSpaceWindow

STRENGTHS = 0.6, 0.8, 1.0
_ANTS_PROGRAM = """
import sys, ants, numpy
path, noise_model = sys.argv[1:]
image = ants.denoise_image(ants.from_numpy(numpy.load(path)), noise_model=noise_model)
numpy.save(path, image.numpy())
"""


def run_non_local_means(scan: Scan, noisy: Tensor, sigma: float, patch_radius: int = 1) -> Tensor:
    """Run dipy's classic method in the brain. Its default method is worse than no denoising."""
    from dipy.denoise.nlmeans import nlmeans

    roi = compute_bounding_box(scan.brain.numpy())
    filtered = noisy.clone()
    filter_settings = {
        "patch_radius": patch_radius,
        "block_radius": 3,
        "num_threads": torch.get_num_threads(),
    }
    means = nlmeans(
        noisy[roi].numpy(), sigma, mask=scan.brain[roi].numpy(), method="classic", **filter_settings
    )
    filtered[roi] = torch.from_numpy(means)
    return filtered


def run_adaptive_non_local_means(scan: Scan, noisy: Tensor, noise_level: float) -> Tensor:
    """Run Coupé et al.'s soft matching of two patch radii, at the strength with the lowest MSE."""
    from dipy.denoise.adaptive_soft_matching import adaptive_soft_matching

    candidates = []
    for strength in STRENGTHS:
        sigma = strength * noise_level
        sharp = run_non_local_means(scan, noisy, sigma, patch_radius=1)
        smooth = run_non_local_means(scan, noisy, sigma, patch_radius=2)
        volumes = (volume.double().numpy() for volume in (noisy, sharp, smooth))
        candidates.append(torch.from_numpy(adaptive_soft_matching(*volumes, noise_level)).float())
    return _select_lowest_mse(candidates, scan)


def run_bm4d(
    scan: Scan,
    noisy: Tensor,
    noise_level: float,
    cache_directory: Path,
    g_factor: Tensor | None = None,
    window: KSpaceWindow | None = None,
) -> tuple[Tensor, float]:
    """Run BM4D on the brain's bounding box, and apply the bias correction with the lowest MSE.

    Args:
        scan: The reference and its brain mask.
        noisy: The image to denoise.
        noise_level: The true standard deviation of the noise.
        cache_directory: Caches BM4D's output, by subject and noise.
        g_factor: The noise level's variation in space. BM4D filters the image divided by it.
        window: The filter that correlates the noise. BM4D is given its power spectrum.

    Returns:
        The image, and BM4D's time in seconds.
    """
    roi = compute_bounding_box(scan.brain.numpy())
    gain = torch.ones_like(noisy) if g_factor is None else g_factor
    path = (
        cache_directory
        / f"bm4d_{scan.subject}_{noise_level:g}{'_correlated' if window else ''}.npz"
    )
    if not path.exists():
        import bm4d

        vars(np)["trapz"] = np.trapezoid  # bm4d 4.2.5 calls this removed name for a spectrum
        stabilised = (noisy / gain)[roi]
        noise = (
            noise_level
            if window is None
            else _compute_spectrum(window, stabilised.shape, noise_level)
        )
        start_time = time.perf_counter()
        filtered = bm4d.bm4d(stabilised.numpy(), noise)
        seconds = time.perf_counter() - start_time
        with stage_files(cache_directory) as directory:
            np.savez(directory / path.name, filtered=filtered.astype(np.float32), seconds=seconds)
    stored = np.load(path)
    biased = torch.zeros_like(noisy)
    biased[roi] = torch.from_numpy(stored["filtered"])
    signal = np.linspace(0, 20, 2001)
    bias = np.interp(
        biased / noise_level, stats.rice.mean(signal), stats.rice.mean(signal) - signal
    )
    candidates = [(biased**2 - k * noise_level**2).clamp_min(0).sqrt() for k in (0, 0.5, 1, 1.5, 2)]
    candidates.append((biased - noise_level * torch.from_numpy(bias).float()).clamp_min(0))
    return _select_lowest_mse([gain * image for image in candidates], scan), float(
        stored["seconds"]
    )


def run_ants(scan: Scan, noisy: Tensor, name: str, cache_directory: Path, python: Path) -> Tensor:
    """Run ANTs' `DenoiseImage` on the brain's bounding box, with the better of its noise models.

    `python` belongs to an environment with antspyx, which needs an older NumPy than this package.
    """
    roi = compute_bounding_box(scan.brain.numpy())
    candidates = []
    for noise_model in ("Rician", "Gaussian"):
        path = cache_directory / f"ants_{scan.subject}_{name}_{noise_model}.npy"
        if not path.exists():
            with stage_files(cache_directory) as directory:
                np.save(directory / path.name, noisy[roi].numpy())
                subprocess.run(
                    [python, "-c", _ANTS_PROGRAM, directory / path.name, noise_model], check=True
                )
        candidates.append(noisy.clone())
        candidates[-1][roi] = torch.from_numpy(np.load(path))
    return _select_lowest_mse(candidates, scan)


def _compute_spectrum(window: KSpaceWindow, shape: torch.Size, noise_level: float) -> np.ndarray:
    """Compute the noise's power spectrum in BM4D's scale: white noise has `sigma**2 * size`."""
    impulse = torch.zeros(shape)
    impulse[0, 0, 0] = 1
    power = torch.fft.fftn(window.apply(impulse)).abs().square()
    return np.asarray(power / power.mean() * power.numel() * noise_level**2)


def _select_lowest_mse(images: list[Tensor], scan: Scan) -> Tensor:
    return min(images, key=lambda image: mse(image, scan.reference, scan.brain))
