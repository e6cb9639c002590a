"""The settings of `4dflow_wgan`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from relumen.bundle.settings import (
    CommaSeparated,
    DisablingFlag,
    InferenceSettings,
    Weights,
    split_commas,
)

MAX_SPEED_M_S = 15.0  # no VENC in use is this high
BLOOD_DENSITY_KG_M3 = 1060.0

Venc = Annotated[float, Field(gt=0, le=MAX_SPEED_M_S)]


def _split_vencs(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return split_commas(value) if "," in str(value) else value


class FlowSettings(InferenceSettings):
    """The settings of `inference.yaml`, `relumen flow` and `relumen.load`."""

    formats: CommaSeparated[Literal["hdf5", "nifti", "paraview", "dicom"]] = Field(
        default=["hdf5", "nifti", "paraview", "dicom"]
    )
    """The result formats to write. DICOM is written for DICOM input only."""
    velocity_unit: Literal["m/s", "cm/s", "mm/s", "rad"] | None = None
    """The unit of the stored velocity. NIfTI requires it; HDF5 is read as m/s by default."""
    venc_m_s: Annotated[list[Venc] | Venc | None, BeforeValidator(_split_vencs)] = None
    """One VENC, or one per component as in 0.8,0.8,1.5. For unwrapping, and required for rad."""
    dicom_directions: str | list[str] | None = None
    """The directions of the DICOM velocity series, in order, as in rl,ap,fh."""
    components: str | list[str] = "u,v,w"
    """The order and signs of the stored components, as in --components=v,-u,w."""
    vector_frame: Literal["array", "RAS", "LPS"] = "array"
    """The axes along which the stored components run."""
    frame_duration_s: PositiveFloat | None = None
    """The time between frames. By default it is read from the file."""
    alpha: float = Field(default=1.0, ge=0, le=1)
    """The interpolation between smooth_weights (0) and weights (1)."""
    smooth_weights: Weights = "smooth"
    """The first training stage's weights, for an alpha below 1."""
    use_magnitude: Annotated[bool, DisablingFlag("no_magnitude")] = True
    """Use the magnitude image, if the case has one."""
    correct_background: Annotated[bool, DisablingFlag("keep_background")] = True
    """Subtract the background phase offset, fitted to static tissue."""
    unwrap: Annotated[bool, DisablingFlag("no_unwrap")] = True
    """Correct velocity aliasing, if the VENC is known or evident."""
    mask: Path | None = None
    """The lumen: a NIfTI or HDF5 file, or a directory with a mask file for each case."""
    haemodynamics: Annotated[bool, DisablingFlag("no_haemodynamics")] = True
    """Measure flow, relative pressure and wall shear."""
    planes: Path | None = None
    """A table of planes to measure flow through. By default each vessel gets one."""
    # The range is from hot water to the most viscous phantom fluid.
    viscosity_pa_s: float = Field(default=0.0035, ge=0.0003, le=0.1)
    """The viscosity of blood, for wall shear and relative pressure. 3.5 cP is 0.0035 Pa s."""
    density_kg_m3: float = Field(default=BLOOD_DENSITY_KG_M3, ge=500, le=2500)
    """The density of blood, for relative pressure. 1.06 g/ml is 1060 kg/m³."""
    skip_checks: CommaSeparated[Literal["directions", "aliasing"]] = Field(default=[])
    """The quality checks that must not fail a case."""

    @field_validator("venc_m_s")
    @classmethod
    def _validate_venc_count(cls, vencs: list[float] | float | None) -> list[float] | float | None:
        if isinstance(vencs, list) and len(vencs) not in (1, 3):
            raise ValueError(f"venc_m_s: should be one or three numbers, got {vencs}")
        return vencs

    @model_validator(mode="after")
    def _validate_planes(self) -> Self:
        if self.planes and not self.haemodynamics:
            raise ValueError("planes: requires haemodynamics to be true")
        return self
