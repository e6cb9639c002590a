"""The `preprocessing` and `postprocessing` of 4D flow, which apply to one frame at a time."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from monai import transforms
from monai.data import MetaTensor

from relumen.errors import RelumenError
from relumen.flow.inference.scan import (
    CycleInput,
    check_frame_shape,
    check_magnitude_shape,
    to_float_tensor,
)
from relumen.flow.settings import MAX_SPEED_M_S
from relumen.inference.transform_chain import (
    TransformChain,
    Transforms,
    from_channel_first,
    to_channel_first,
)

_FIXED_GRID_REASON = (
    "4D flow has a fixed grid, and MONAI's spatial transforms do not rotate velocity vectors"
)
_SPATIAL_MODULES = ("monai.transforms.spatial", "monai.transforms.croppad")
_INPUT_NAMES = {"image": "velocity", "magnitude": "magnitude"}  # by key of `preprocessing`


class FlowProcessing:
    """Applies both chains, neither of which may change a grid."""

    def __init__(self, preprocessing: Transforms, postprocessing: Transforms) -> None:
        self.preprocessing = TransformChain(
            "preprocessing", preprocessing, list(_INPUT_NAMES), quantitative_keys=["image"]
        )
        self.postprocessing = TransformChain(
            "postprocessing", postprocessing, ["pred", "mask"], ["image"], ["pred"]
        )
        for chain in (self.preprocessing, self.postprocessing):
            for step in chain.steps:
                is_spatial = type(step).__module__.startswith(_SPATIAL_MODULES)
                if is_spatial or isinstance(step, transforms.Invertd):
                    raise RelumenError(
                        f"{chain.get_step_label(step)}: is not supported: {_FIXED_GRID_REASON}"
                    )

    @property
    def settings(self) -> dict[str, Any]:
        """The chains' entries in a record's settings."""
        return self.preprocessing.settings | self.postprocessing.settings

    def preprocess_cycle(self, cycle: CycleInput, use_magnitude: bool) -> CycleInput:
        """Return `cycle` with `preprocessing` applied to each frame as it is read."""
        if not self.preprocessing:
            return cycle

        def read_frame(index: int) -> dict[str, MetaTensor]:
            volumes = dict(cycle.read_frame(index))
            if not use_magnitude:
                volumes.pop("magnitude", None)
            with cycle.prefix_errors(index):
                return volumes | self._preprocess_frame(volumes)

        return dataclasses.replace(cycle, read_frame=read_frame)

    def postprocess_frame(self, volumes: Mapping[str, MetaTensor]) -> dict[str, MetaTensor]:
        """Return a prediction's `volumes` after `postprocessing`.

        A changed mask acts as a given one: it is the lumen, and the velocity is 0 outside it.
        """
        results = dict(volumes)
        if not self.postprocessing:
            return results
        inputs = {"pred": volumes["velocity"], "mask": volumes["mask"], "image": volumes["input"]}
        outputs = _apply_on_fixed_grid(self.postprocessing, inputs)
        for key, volume in outputs.items():
            self.postprocessing.require_finite(key, volume)
        velocity = outputs["pred"].as_tensor()
        if velocity.abs().max() > MAX_SPEED_M_S:
            raise RelumenError(
                f"postprocessing: pred must remain in m/s, but has values of up to "
                f"{velocity.abs().max():.4g}, above the limit of {MAX_SPEED_M_S:g}"
            )
        affine = volumes["velocity"].affine
        mask = outputs["mask"].as_tensor() >= 0.5
        if not mask.equal(volumes["mask"].as_tensor()):
            velocity = velocity.where(mask, 0)
            results["mask"] = MetaTensor(mask, affine=affine)
            results["lumen_fraction"] = MetaTensor(mask.float(), affine=affine)
            if "labels" in volumes:
                results["labels"] = MetaTensor(volumes["labels"].as_tensor() * mask, affine=affine)
        return results | {"velocity": MetaTensor(velocity, affine=affine)}

    def _preprocess_frame(self, volumes: Mapping[str, MetaTensor]) -> dict[str, MetaTensor]:
        velocity = to_float_tensor(volumes["velocity"])
        affine = volumes["velocity"].affine
        check_frame_shape(velocity.shape)
        inputs = {"image": MetaTensor(velocity, affine=affine)}
        if "magnitude" in volumes:
            magnitude = to_float_tensor(volumes["magnitude"])
            check_magnitude_shape(magnitude.shape, velocity.shape[1:])
            inputs["magnitude"] = MetaTensor(magnitude.reshape_as(velocity[0]), affine=affine)
        outputs = _apply_on_fixed_grid(self.preprocessing, inputs)
        return {_INPUT_NAMES[key]: volume for key, volume in outputs.items()}


def _apply_on_fixed_grid(
    chain: TransformChain, inputs: Mapping[str, MetaTensor]
) -> dict[str, MetaTensor]:
    data = chain({key: to_channel_first(volume) for key, volume in inputs.items()})
    outputs = {}
    for key in inputs.keys() & set(chain.result_keys):
        outputs[key] = from_channel_first(data[key], inputs[key])
        chain.require_grid(key, outputs[key], inputs[key], _FIXED_GRID_REASON)
        outputs[key].affine = inputs[key].affine
    return outputs
