"""The simulated acquisition with which a reference is evaluated. The case name seeds it."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from monai.data import MetaTensor
from numpy.random import Generator
from torch import Tensor

from relumen.data.kspace import RawMr
from relumen.mrpet.data.intensity import estimate_mr_tissue_intensity
from relumen.mrpet.data.pet_acquisition import PetAcquisition
from relumen.mrpet.data.references import Reference
from relumen.mrpet.simulation.mr_acquisition import (
    add_phase,
    apply_motion_blur,
    sample_coils,
    simulate_kspace,
)
from relumen.mrpet.simulation.pet_counts import simulate_frame_motion, simulate_pet_acquisition
from relumen.physics.fourier import halve_by_cropping
from relumen.physics.sampling import sample_variable_density_mask

_COIL_COUNT = 8
_FULL_DOSE_COUNTS = 4e7
_SCAN_DURATION_S = 300.0
_TISSUE_SNR_RANGE = (20, 40)  # when fully sampled


@dataclass(frozen=True)
class Protocol:
    """The settings of a simulated MR and PET acquisition.

    Args:
        acceleration: The MR undersampling factor.
        count_share: The fraction of a full-dose PET scan's true counts.
        blur_voxels: The length of the head's drift during the MR scan.
        motion_mm: The maximum displacement of each PET frame.
    """

    acceleration: float = 8.0
    count_share: float = 0.0625
    blur_voxels: float = 0.0
    motion_mm: float = 0.0

    def simulate_mr(self, reference: MetaTensor, name: str, mask: Tensor | None = None) -> RawMr:
        """Simulate k-space, with the readout along axis 0. `mask` overrides `acceleration`."""
        rng = _create_rng(name, "mr")
        tissue_intensity = estimate_mr_tissue_intensity(reference.as_tensor())
        image = tissue_intensity * add_phase(reference.as_tensor() / tissue_intensity, rng)
        if self.blur_voxels:
            image = apply_motion_blur(image, self.blur_voxels, _create_rng(name, "blur"))
        maps = sample_coils(image.shape, _COIL_COUNT, rng)
        kspace = simulate_kspace(
            image, maps, tissue_intensity / rng.uniform(*_TISSUE_SNR_RANGE), rng
        )
        calibration_size = min(24, min(size for size in image.shape[1:] if size > 1) // 4)
        if mask is None:
            mask = sample_variable_density_mask(
                image.shape[1:], self.acceleration, rng, calibration_size
            )
        kspace *= mask
        return RawMr(kspace.numpy(), tuple(image.shape), reference.affine.numpy(), in_scanner=True)

    def simulate_pet(self, reference: Reference, name: str) -> PetAcquisition:
        """Simulate the sinograms of `reference.pet`."""
        frames = reference.pet
        assert frames is not None
        durations_s = reference.labels.frame_durations_s or [_SCAN_DURATION_S / len(frames)] * len(
            frames
        )
        if self.motion_mm:
            frames = simulate_frame_motion(frames, self.motion_mm, _create_rng(name, "motion"))
        acquisition = simulate_pet_acquisition(
            frames, durations_s, self.count_share * _FULL_DOSE_COUNTS, _create_rng(name, "pet")
        )
        # Findings describe a stroke's perfusion, so they imply a perfusion tracer.
        return (
            replace(acquisition, tracer="perfusion") if reference.labels.findings else acquisition
        )


def get_scan_matrix_reference(reference: Reference) -> MetaTensor:
    """Return the angiogram at the scan's matrix size. Gibbs ringing may make voxels negative."""
    mra = reference.mra
    assert mra is not None
    if not reference.labels.halved:
        return mra
    voxels: Tensor = halve_by_cropping(mra.as_tensor()).real.contiguous()
    return MetaTensor(voxels, affine=mra.affine * mra.affine.new_tensor([2, 2, 2, 1]))


def _create_rng(name: str, purpose: str) -> Generator:
    return np.random.default_rng(zlib.crc32(f"{name}/{purpose}".encode()))
