"""`4dflow_wgan` as a MONAI dictionary transform."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor

from relumen.data.volume import get_axis_directions
from relumen.errors import RelumenError, prefix_errors
from relumen.flow.inference.predictor import FlowPredictor
from relumen.inference.bundle_transform import BundleTransform, copy_metadata

_REORIENTING_CLASS_NAME = re.compile("Flip|Rotate|Orientation|Affine")


class SuperResolveFlowd(BundleTransform[FlowPredictor]):
    """Replaces velocity with one in m/s along the array's axes, at twice the resolution.

    The result has the input's metadata, and the affine of its own grid.

    Args:
        keys: The keys of the velocities, each shaped (3, x, y, z) or (frames, 3, x, y, z).
        magnitude_key: The key of the magnitude: one volume, or one for each frame.
        mask_key: The key of a given lumen, on the input's grid or the result's.
        allow_missing_keys: Whether to skip a key that the data does not have.
        **settings: The predictor's settings, as for `relumen.load`, such as `venc_m_s=1.5`.
    """

    bundle_name = "4dflow_wgan"

    def __init__(
        self,
        keys: KeysCollection,
        magnitude_key: Hashable | None = None,
        mask_key: Hashable | None = None,
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys, **settings)
        self.magnitude_key = magnitude_key
        self.mask_key = mask_key

    def update_data(self, predictor: FlowPredictor, data: dict[Hashable, Any]) -> None:
        """Replace each velocity with the super-resolved one."""
        for key in self.key_iterator(data):
            magnitude, mask = (
                None
                if name is None or (self.allow_missing_keys and name not in data)
                else data[name]
                for name in (self.magnitude_key, self.mask_key)
            )
            with prefix_errors(key):
                if predictor.convention.vector_frame == "array" and _is_reoriented(data[key]):
                    raise RelumenError(
                        "an earlier transform changed the array's axes, but not the velocity's "
                        "components; remove it, or give vector_frame if they are in RAS or LPS"
                    )
                data[key] = copy_metadata(predictor(data[key], magnitude, mask), data[key])


def _is_reoriented(velocity: Any) -> bool:
    """Return whether a MONAI transform has flipped, permuted or rotated the array's axes."""
    if not isinstance(velocity, MetaTensor):
        return False
    if "original_affine" in velocity.meta:
        original = get_axis_directions(np.asarray(velocity.meta["original_affine"]))
        return not np.allclose(original, get_axis_directions(velocity.affine.numpy()), atol=1e-3)
    return any(
        _REORIENTING_CLASS_NAME.search(operation["class"]) and operation.get("do_transforms", True)
        for operation in velocity.applied_operations
    )
