"""The `preprocessing` and `postprocessing` of MR and PET."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from monai.data import MetaTensor

from relumen.data.volume import is_same_grid
from relumen.inference.predictor import Prediction
from relumen.inference.transform_chain import (
    INVERSION_ADVICE,
    TransformChain,
    Transforms,
    from_channel_first,
    resample_like,
    to_channel_first,
)
from relumen.mrpet.data.pet_acquisition import PetImage

_INPUT_NAMES = {"image": "mr", "pet": "pet"}  # by key of `preprocessing`
_RESULT_NAMES = {"pred": "mra", "pet_pred": "pet"}  # by key of `postprocessing`
# These compare a reconstruction with its data, so they do not describe a postprocessed volume.
_DATA_FIT_MEASUREMENTS = {"mra": ["mr_departure"], "pet": ["pet_count_ratio", "pet_misfit"]}


class MrPetProcessing:
    """Applies both chains. The angiogram may end on any grid, and the PET on its input's."""

    def __init__(self, preprocessing: Transforms, postprocessing: Transforms) -> None:
        self.preprocessing = TransformChain(
            "preprocessing", preprocessing, list(_INPUT_NAMES), quantitative_keys=["pet"]
        )
        self.postprocessing = TransformChain(
            "postprocessing", postprocessing, list(_RESULT_NAMES), list(_INPUT_NAMES), ["pet_pred"]
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The chains' entries in a record's settings."""
        return self.preprocessing.settings | self.postprocessing.settings

    def run_prediction[PredictionT: Prediction](
        self, predict: Callable[[Mapping[str, Any]], PredictionT], scans: Mapping[str, Any]
    ) -> PredictionT:
        """Call `predict` between the chains. `scans` are those of `MrPetPredictor.predict`."""
        if not (self.preprocessing or self.postprocessing):
            return predict(scans)
        inputs = {
            key: scan.frames if isinstance(scan, PetImage) else scan
            for key, name in _INPUT_NAMES.items()
            if (scan := scans.get(name)) is not None
        }
        images = {key: scan for key, scan in inputs.items() if isinstance(scan, MetaTensor)}
        data = self.preprocessing(
            {key: to_channel_first(image) for key, image in images.items()},
            raw_keys=inputs.keys() - images.keys(),
        )
        preprocessed = dict(scans)
        for key, image in images.items():
            name = _INPUT_NAMES[key]
            volume = from_channel_first(data[key], image)
            is_wrapped = isinstance(scans[name], PetImage)
            preprocessed[name] = replace(scans[name], frames=volume) if is_wrapped else volume
        prediction = predict(preprocessed)
        self._postprocess(prediction, data, images.get("pet", prediction.volumes.get("pet")))
        return prediction

    def _postprocess(
        self, prediction: Prediction, data: Mapping[str, Any], pet_grid: MetaTensor | None
    ) -> None:
        """Update the volumes and measurements of `prediction`."""
        volumes = prediction.volumes
        measurements = prediction.measurements
        names = {key: name for key, name in _RESULT_NAMES.items() if name in volumes}
        data = self.postprocessing(
            {**data, **{key: to_channel_first(volumes[name]) for key, name in names.items()}}
        )
        for key, name in names.items():
            result = from_channel_first(data[key], volumes[name])
            self.postprocessing.require_finite(key, result)
            if not (is_same_grid(result, volumes[name]) and result.equal(volumes[name])):
                for measurement in _DATA_FIT_MEASUREMENTS[name]:
                    if measurement in measurements:
                        value = measurements.pop(measurement)
                        measurements[f"{measurement}_before_postprocessing"] = value
            volumes[name] = result
        if pet_grid is not None:
            # The DICOM series and the SUV are written slice by slice from the input's.
            self.postprocessing.require_grid("pet_pred", volumes["pet"], pet_grid, INVERSION_ADVICE)
            volumes["pet"].affine = pet_grid.affine
            if "hypoperfusion" in volumes:
                volumes["hypoperfusion"] = resample_like(volumes["hypoperfusion"], pet_grid)
