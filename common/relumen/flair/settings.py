"""The settings of `hdngan_flair`."""

from pydantic import Field

from relumen.bundle.settings import BidsInferenceSettings


class FlairSettings(BidsInferenceSettings):
    """The settings of `inference.yaml`, `relumen flair` and `relumen.load`."""

    strength: float = Field(default=1.0, ge=0, le=3)
    """A factor on the noise level that the network assumes. 0 returns the input."""
