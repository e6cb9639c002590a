"""PET reconstructors: from OSEM's or the user's frames to the result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from relumen.data.quality import QualityWarning
from relumen.inference.predictor import LoadedNetwork
from relumen.mrpet.models.joint import JointNetwork
from relumen.mrpet.reconstruction.mr import MrResult
from relumen.mrpet.reconstruction.pet_frames import PetFrames


@dataclass(frozen=True)
class PetResult:
    """The output of a `PetReconstructor`.

    Args:
        images: (frames, x, y, z), in the unit of `PetFrames.images`.
        task_input: The frames for this method's task heads, in the same shape and unit.
        warnings: The method's quality warnings.
    """

    images: Tensor
    task_input: Tensor
    warnings: Sequence[QualityWarning] = ()


class PetReconstructor(ABC):
    """The interface of all PET reconstruction methods."""

    @abstractmethod
    def reconstruct(self, frames: PetFrames, mr: MrResult | None = None) -> PetResult:
        """Reconstruct all frames. `mr` is given if it shares the PET's coordinates."""


class OsemPetReconstructor(PetReconstructor):
    """Returns OSEM's frames, for the post-filter to smooth."""

    def reconstruct(self, frames: PetFrames, mr: MrResult | None = None) -> PetResult:
        return PetResult(frames.images, frames.images)


@dataclass(frozen=True)
class JointPetReconstructor(PetReconstructor):
    """Runs a network that takes the counts and the whole object at once, as the paper's does."""

    loaded: LoadedNetwork[JointNetwork]
    warnings: Sequence[QualityWarning] = ()

    def reconstruct(self, frames: PetFrames, mr: MrResult | None = None) -> PetResult:
        data = frames.create_network_data(None if mr is None else mr.angiogram)
        with self.loaded.engine.autocast():
            results = self.loaded.network.reconstruct_pet(data, None if mr is None else mr.context)
        images = frames.insert_results(results, data[0].roi)
        return PetResult(images, frames.images, self.warnings)
