"""`hdngan_flair` as a MONAI dictionary transform."""

from collections.abc import Hashable
from typing import Any

from relumen.errors import prefix_errors
from relumen.flair.inference.predictor import FlairPredictor
from relumen.inference.bundle_transform import BundleTransform, copy_metadata


class DenoiseFlaird(BundleTransform[FlairPredictor]):
    """Denoises FLAIR scans, and keeps their grid, units and metadata.

    Args:
        keys: The keys of the scans, each shaped (1, x, y, z) or (x, y, z).
        allow_missing_keys: Whether to skip a key that the data does not have.
        **settings: The predictor's settings, as for `relumen.load`, such as `strength=0.8`.
    """

    bundle_name = "hdngan_flair"

    def update_data(self, predictor: FlairPredictor, data: dict[Hashable, Any]) -> None:
        """Replace each scan with the denoised one."""
        for key in self.key_iterator(data):
            with prefix_errors(key):
                data[key] = copy_metadata(predictor(data[key]), data[key])
