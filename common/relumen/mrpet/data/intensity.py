"""The intensity scale of an MR image."""

from torch import Tensor

from relumen.data.subsampling import subsample

_SUBSAMPLE_SIZE = 200_000


def estimate_mr_tissue_intensity(magnitude: Tensor) -> float:
    """Return the median of the voxels of at least a quarter of the 90th percentile."""
    # An odd stride does not align with even matrix sizes.
    sample = subsample(magnitude.flatten(), _SUBSAMPLE_SIZE)
    air_threshold = sample[sample > 0].quantile(0.9) / 4
    return sample[sample >= air_threshold].median().item()
