"""PET series: their frames, their unit, and the conversion to SUV by body weight."""

from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from numpy.typing import NDArray

from relumen.data.volume import create_volume
from relumen.errors import RelumenError
from relumen.io.dicom import gating
from relumen.io.dicom.corrections import get_correction_names
from relumen.io.dicom.images import PHILIPS_ACTIVITY, PHILIPS_SUV, DicomImage
from relumen.io.dicom.pet_times import (
    DecayTimes,
    compute_remaining_fraction,
    find_decay_times,
    get_duration_s,
)
from relumen.io.dicom.series import Series
from relumen.io.dicom.stack import ImageStack

_MAX_DOSE_MBQ = 1e4  # a larger value is in Bq
_MAX_WEIGHT_KG = 1e3  # a larger value is in g
_MAX_HEIGHT_M = 3.0  # a larger value is in cm
_UNITS = {"Bq/ml": "BQML", "g/ml{SUVbw}": "GML"}


@dataclass(frozen=True)
class PetSeries:
    """The frames of a PET series. Counts with a Philips scale factor are read as Bq/ml or SUV."""

    stack: ImageStack

    @classmethod
    def of(cls, series: Series) -> "PetSeries":
        """Sort the images of `series` into frames, by gate or by time."""
        if gating.is_gated(series.images):
            return cls(ImageStack.from_series(series, series.images, gating.get_gate_sort_key))
        return cls(ImageStack.from_series(series, series.images))

    @property
    def images(self) -> list[DicomImage]:
        return [image for frame in self.stack.frames for image in frame]

    @property
    def is_gated(self) -> bool:
        return gating.is_gated(self.images)

    @property
    def tracer(self) -> str | None:
        """The radiopharmaceutical's name, or else its code's meaning or value."""
        first = self.stack.first
        return (
            first.get_text("Radiopharmaceutical").strip() or first.get_text("tracer_code") or None
        )

    @property
    def corrections(self) -> list[str]:
        """The corrections that the header declares, such as "attenuation" and "decay"."""
        return get_correction_names(self.stack.first)

    @property
    def units(self) -> str:
        """The unit of the voxels, as a defined term of DICOM's Units."""
        return _get_units_and_scale(self.stack.first)[0]

    @property
    def durations_s(self) -> NDArray[np.float64] | None:
        durations = [get_duration_s(frame[0]) for frame in self.stack.frames]
        return np.array(durations) if all(durations) else None

    def frames(self) -> MetaTensor:
        """Read the voxels, shaped (frames, x, y, z), in `units`."""
        frames = [
            self.stack.read_values(index)
            * np.array([_get_units_and_scale(image)[1] for image in images], np.float32)
            for index, images in enumerate(self.stack.frames)
        ]
        return create_volume(np.stack(frames), self.stack.affine)

    def suv_factors(self) -> NDArray[np.float32]:
        """Compute the factors that convert `frames()` to SUV, shaped (frames, 1, 1, slices).

        Raises:
            RelumenError: If a required attribute is missing or inconsistent. The message names it.
        """
        times = find_decay_times(self.images)
        factors = [
            [_compute_suv_factor(image, times) for image in frame] for frame in self.stack.frames
        ]
        return np.array(factors, np.float32)[:, None, None]


def get_dose_bq(image: DicomImage) -> float:
    """Return the injected dose, which the header may state in Bq or MBq."""
    dose = image.require_positive("RadionuclideTotalDose")
    return dose * 1e6 if dose < _MAX_DOSE_MBQ else dose


def _get_units_and_scale(image: DicomImage) -> tuple[str, float]:
    """Return the unit's defined term, and the factor that converts rescaled values to it."""
    units = (
        _UNITS.get(image.mapped_unit or "")
        or image.get_text("Units")
        or image.get_text("RescaleType")
    )
    for tag, scaled_units in ((PHILIPS_ACTIVITY, "BQML"), (PHILIPS_SUV, "GML")):
        if units == "CNTS" and (factor := image.get_number(tag)):
            return scaled_units, factor
    return units or "NONE", 1.0


def _compute_suv_factor(image: DicomImage, times: DecayTimes) -> float:
    units = _get_units_and_scale(image)[0]
    suv_type = image.get_text("SUVType") or "BW"
    if units not in ("BQML", "GML", "CM2ML"):
        raise RelumenError("its Units are none of BQML, GML and CM2ML")
    if units == "GML" and suv_type == "BW":
        return 1.0
    weight = image.require_positive("PatientWeight")
    weight_kg = weight / 1000 if weight > _MAX_WEIGHT_KG else weight
    if units == "BQML":
        return 1000 * weight_kg / (get_dose_bq(image) * compute_remaining_fraction(image, times))
    height = image.require_positive("PatientSize")
    height_cm = height if height > _MAX_HEIGHT_M else 100 * height
    if units == "CM2ML":  # Du Bois's surface area, in cm²
        return float(1000 * weight_kg / (71.84 * weight_kg**0.425 * height_cm**0.725))
    return weight_kg / _compute_reference_mass_kg(
        suv_type, image.get_text("PatientSex"), weight_kg, height_cm
    )


def _compute_reference_mass_kg(
    suv_type: str, sex: str, weight_kg: float, height_cm: float
) -> float:
    """Compute the lean or ideal body mass. An unknown `sex` gives the mean of both formulas."""
    bmi = weight_kg / (height_cm / 100) ** 2
    male_and_female_kg = {
        "LBM": (
            1.1 * weight_kg - 120 * (weight_kg / height_cm) ** 2,
            1.07 * weight_kg - 148 * (weight_kg / height_cm) ** 2,
        ),
        "LBMJAMES128": (
            1.1 * weight_kg - 128 * (weight_kg / height_cm) ** 2,
            1.07 * weight_kg - 148 * (weight_kg / height_cm) ** 2,
        ),
        "LBMJANMA": (9270 * weight_kg / (6680 + 216 * bmi), 9270 * weight_kg / (8780 + 244 * bmi)),
        "IBW": (48 + 1.06 * (height_cm - 152), 45.5 + 0.91 * (height_cm - 152)),
    }
    if suv_type not in male_and_female_kg:
        raise RelumenError("its SUVType is unknown")
    male_kg, female_kg = male_and_female_kg[suv_type]
    return {"M": male_kg, "F": female_kg}.get(sex, (male_kg + female_kg) / 2)
