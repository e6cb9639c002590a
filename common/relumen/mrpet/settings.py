"""The settings of `mrpet_vascular`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from relumen.bundle.settings import BidsInferenceSettings, SettingsModel, Weights

NETWORK = "network"
_OSEM_FILTER_MM = 5.0
_MAX_SCALE = 1e6


class ReconstructionSettings(SettingsModel):
    """The settings that the predictor takes, and that a case's record stores."""

    method: Literal["network", "zero_filling", "sense", "grappa", "wavelet_cs", "hankel_cs"] = (
        "network"
    )
    """The network, or a classical MR reconstruction with OSEM for PET."""
    strength: float = Field(default=1.0, ge=0, lt=_MAX_SCALE)
    """A factor on the MR regularisation, which is otherwise derived from the noise level."""
    mra_upscale: int = Field(default=1, ge=1, le=2)
    """2 doubles the angiogram's matrix."""
    pet_iterations: int = Field(default=3, ge=1)
    """The number of OSEM iterations. The network also starts from OSEM."""
    pet_filter_mm: float | None = Field(default=None, ge=0, lt=_MAX_SCALE)
    """The FWHM of a Gaussian filter on the PET result. By default 5 for OSEM, and else 0."""
    motion_correction: bool = False
    """Align the PET frames to each other and to the MR, and deblur raw MR."""
    findings: bool = False
    """Write the scores of the task heads, which were trained on simulations only."""

    @model_validator(mode="after")
    def _validate_findings(self) -> Self:
        if self.findings and self.method != NETWORK:
            raise ValueError(f"findings: requires the method {NETWORK}, got {self.method}")
        return self

    @property
    def filter_mm(self) -> float:
        """The FWHM of the PET filter, with the method's default filled in."""
        if self.pet_filter_mm is None:
            return 0.0 if self.method == NETWORK else _OSEM_FILTER_MM
        return self.pet_filter_mm


class MrPetSettings(ReconstructionSettings, BidsInferenceSettings):
    """The settings of `inference.yaml`, `relumen mrpet` and `relumen.load`."""

    weights: Weights = "default"
    """The name of the shipped weights (default), or a weights file."""
    vessels: bool = False
    """Also write the angiogram's vessel mask and centreline graph."""
