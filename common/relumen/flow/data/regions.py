"""The paper's regions: the wall layer of the lumen, and its core."""

from torch import Tensor
from torch.nn import functional


def split_wall_and_core(lumen_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the wall layer, and the core that remains after one 6-connected erosion."""
    padded = functional.pad(lumen_mask, [1] * 6)
    core = lumen_mask.clone()
    for axis in range(3):
        for shift in (slice(None, -2), slice(2, None)):
            slices: list[slice] = [slice(1, -1)] * 3
            slices[axis] = shift
            core &= padded[..., slices[0], slices[1], slices[2]]
    return lumen_mask & ~core, core
