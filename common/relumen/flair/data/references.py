"""The check that keeps noisy scans from serving as clean references."""

import dataclasses
import logging
from pathlib import Path

from relumen.errors import RelumenError
from relumen.flair.data.discovery import ScanFiles, find_scans
from relumen.flair.data.noise_measurement import measure_noise_level
from relumen.flair.data.scans import Scan, load_scan

logger = logging.getLogger(__name__)


def load_checked_scan(files: ScanFiles, register: bool, max_reference_noise: float | None) -> Scan:
    """Read a scan or pair, unless its reference's noise level is above `max_reference_noise`.

    The level is relative to the brain's mean. None skips the check. A pair gets only a warning:
    its reference's noise is independent of its input's, so the content loss stays unbiased.
    """
    if max_reference_noise is None:
        return load_scan(files, register)
    reference = _load_reference(files)
    _require_clean(reference, files, max_reference_noise)
    return load_scan(files, register) if files.fast else reference


def require_clean_references(dataset_dir: str | Path, max_reference_noise: float | None) -> None:
    """Apply the check of `load_checked_scan` to each readable reference in `dataset_dir`."""
    if max_reference_noise is None:
        return
    for files in find_scans(Path(str(dataset_dir))):
        try:
            reference = _load_reference(files)
        except RelumenError:
            continue  # the evaluator reports this case as failed, and scores the others
        _require_clean(reference, files, max_reference_noise)


def _load_reference(files: ScanFiles) -> Scan:
    """Read the reference on its own grid, since resampling would lower its noise."""
    if files.fast:
        files = dataclasses.replace(files, fast=None, mask=None, lesions=None)
    return load_scan(files)


def _require_clean(scan: Scan, files: ScanFiles, max_reference_noise: float) -> None:
    noise_level = measure_noise_level(scan.reference, scan.brain, scan.spacing_mm)
    if noise_level > max_reference_noise and files.fast:
        message = "%s: this reference has noise of %.3f of the brain's mean, which adds to the MSE"
        logger.warning(message, files.reference, noise_level)
    elif noise_level > max_reference_noise:
        raise RelumenError(
            f"{files.reference}: too noisy for a clean reference: its noise level is "
            f"{noise_level:.3f} of the brain's mean, and max_reference_noise is "
            f"{max_reference_noise:g}. To fine-tune on noisy scans, use train.yaml with "
            "configs/self_supervised.yaml. To accept this reference, raise --max_reference_noise "
            "or set it to null"
        )
