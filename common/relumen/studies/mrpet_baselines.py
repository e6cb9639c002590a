"""The scored MR slab and the OSEM baseline, for the MR-PET study and benchmark."""

from collections.abc import Iterator

from monai.data import MetaTensor
from torch import Tensor

from relumen.data.volume import create_volume
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.mrpet.reconstruction.pet_frames import PetFrames

_OSEM_ITERATION_COUNTS = (1, 2, 4)
_FILTER_FWHMS_MM = (3, 4, 5, 6, 7, 8, 10, 12, 15, 19)


def crop_central_slab(volume: MetaTensor, plane_count: int) -> MetaTensor:
    """Crop the central planes along the readout, which is fully sampled and so separable."""
    start = max(0, (len(volume) - plane_count) // 2)
    return create_volume(volume.numpy()[start : start + plane_count].copy(), volume.affine.numpy())


def iterate_filtered_osem(acquisition: PetAcquisition) -> Iterator[Tensor]:
    """Yield the OSEM image for each candidate iteration count and Gaussian filter width."""
    for iteration_count in _OSEM_ITERATION_COUNTS:
        frames = PetFrames.from_input(acquisition, iteration_count, "cpu")
        for fwhm_mm in _FILTER_FWHMS_MM:
            yield frames.apply_filter(frames.images, fwhm_mm) * frames.unit_factors
