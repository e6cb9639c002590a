from .coils import (
    apply_coil_matrix,
    compute_compression_matrix,
    compute_whitening_matrix,
    estimate_map_sets,
    estimate_noise_range,
    estimate_noise_std,
    simulate_coil_maps,
)
from .emission import EmissionModel, thin
from .fourier import (
    add_high_frequencies,
    centre_crop,
    double_by_padding,
    fft_centred,
    halve_by_cropping,
    ifft_centred,
)
from .hankel import shrink_hankel
from .noise import KSpaceWindow, add_rician_noise, sample_complex_noise
from .pet_projector import PetProjector, RayTracingProjector
from .phase_contrast import decode_velocity, encode_velocity, unwrap_dual_venc
from .sampling import find_calibration_shape, find_sampling_mask, sample_variable_density_mask
from .sense import SenseOperator, apply_multi_set_normal

__all__ = [
    "EmissionModel",
    "KSpaceWindow",
    "PetProjector",
    "RayTracingProjector",
    "SenseOperator",
    "add_high_frequencies",
    "add_rician_noise",
    "apply_coil_matrix",
    "apply_multi_set_normal",
    "centre_crop",
    "compute_compression_matrix",
    "compute_whitening_matrix",
    "decode_velocity",
    "double_by_padding",
    "encode_velocity",
    "estimate_map_sets",
    "estimate_noise_range",
    "estimate_noise_std",
    "fft_centred",
    "find_calibration_shape",
    "find_sampling_mask",
    "halve_by_cropping",
    "ifft_centred",
    "sample_complex_noise",
    "sample_variable_density_mask",
    "shrink_hankel",
    "simulate_coil_maps",
    "thin",
    "unwrap_dual_venc",
]
