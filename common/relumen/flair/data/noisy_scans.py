"""Noisy scans in memory, with the noise that was measured in them."""

import dataclasses
import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.errors import prefix_errors
from relumen.flair.data.discovery import ScanFiles
from relumen.flair.data.noise_measurement import MAX_LAG_VOXELS, measure_noise
from relumen.flair.data.scans import load_scan

_BRAIN_MARGIN_VOXELS = 16
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NoisyScan:
    """A scan in RAS order, cropped around its brain and scaled to a mean of 1 there.

    Attributes:
        volumes: `scan`, its `noise_std` and the `loss_mask`, each shaped (x, y, z).
        correlation: The noise's autocorrelation, as in `MeasuredNoise`.
        centres: The voxel indices on which a patch may be centred.
    """

    subject: str
    volumes: dict[str, Tensor]
    correlation: Tensor
    centres: NDArray[np.int64]


def load_noisy_scan(files: ScanFiles) -> NoisyScan:
    """Read a scan, or only the fast scan of a pair, and measure its noise."""
    path = files.fast or files.reference
    scan = load_scan(dataclasses.replace(files, reference=path, fast=None, lesions=None))
    roi = compute_bounding_box(scan.brain.numpy(), _BRAIN_MARGIN_VOXELS)
    voxels = scan.reference[roi].clone()
    brain = scan.brain[roi] & (voxels != 0)
    with prefix_errors(path):
        noise = measure_noise(voxels, brain, scan.spacing_mm)
    centre = [MAX_LAG_VOXELS] * 3
    logger.info(
        "%s: noise level %.3f, neighbour correlations %.2f, %.2f, %.2f",
        path,
        noise.std[brain].square().mean().sqrt(),
        *(noise.correlation.roll(1, axis)[*centre] for axis in range(3)),
    )
    return NoisyScan(
        scan.subject,
        {"scan": voxels, "noise_std": noise.std.half(), "loss_mask": brain},
        noise.correlation,
        scan.brain_voxels - [axis.start for axis in roi],
    )
