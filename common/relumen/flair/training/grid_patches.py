"""The paper's training samples: blocks on a regular grid."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from relumen.data.volume import compute_bounding_box
from relumen.flair.data.scans import Scan
from relumen.flair.data.standardisation import standardise
from relumen.flair.simulation import NoiseSimulator
from relumen.physics.noise import add_rician_noise
from relumen.transforms.batch_random import BatchRandom, use_seed
from relumen.transforms.boxes import crop_or_pad

_CHANNELS = ("image", "target", "brain", "loss_mask")


class GridPatchDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Standardised, overlapping blocks spread evenly over each brain, and their mirror images.

    Each pass yields every block once, in a new random order, and is an epoch unless `length` is
    given. A clean scan gets one simulated fast scan, as a pair has one measured. `added_noise` is
    the standard deviation of further Rician noise on either, relative to the brain's mean.
    """

    def __init__(
        self,
        scans: Sequence[Scan],
        size: int,
        noise: NoiseSimulator,
        seed: int = 0,
        flips: bool = True,
        added_noise: float = 0.0,
        length: int | None = None,
    ) -> None:
        self.size = size
        self.seed = seed
        self.length = length
        rng = np.random.default_rng(seed)
        self.volumes = [
            _create_standardised_volumes(scan, noise, added_noise, rng) for scan in scans
        ]
        self.blocks = [
            (scan_index, centre, flipped)
            for scan_index, scan in enumerate(scans)
            for centre in compute_block_centres(scan.brain, size)
            for flipped in ((False, True) if flips else (False,))
        ]

    def __len__(self) -> int:
        return self.length or len(self.blocks)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        pass_index, position = divmod(index, len(self.blocks))
        order = np.random.default_rng([self.seed, pass_index]).permutation(len(self.blocks))
        scan_index, centre, flipped = self.blocks[order[position]]
        block = crop_block(self.volumes[scan_index], centre, self.size)
        if flipped:
            block = block.flip(1)  # scans are held in RAS order, so this is left to right
        return dict(zip(_CHANNELS, block.split(1), strict=True))


def crop_block(volumes: Sequence[Tensor], centre: Sequence[int], size: int) -> Tensor:
    """Stack the same cube of each volume as float channels, with zeros outside the volume."""
    corner = [index - size // 2 for index in centre]
    return torch.stack([crop_or_pad(volume, corner, [size] * 3).float() for volume in volumes])


def compute_block_centres(brain: Tensor, size: int) -> list[tuple[int, ...]]:
    """Cover the brain's bounding box with the minimum number of blocks, omitting empty ones."""
    axis_centres = []
    for axis in compute_bounding_box(brain.numpy()):
        count = math.ceil((axis.stop - axis.start) / size)
        starts = np.linspace(axis.start, max(axis.start, axis.stop - size), count)
        axis_centres.append([round(start) + size // 2 for start in starts])
    return [
        centre
        for centre in itertools.product(*axis_centres)
        if crop_block([brain], centre, size).any()
    ]


def _create_standardised_volumes(
    scan: Scan, noise: NoiseSimulator, added_noise: float, rng: np.random.Generator
) -> list[Tensor]:
    fast = scan.fast
    standard = scan.reference
    if fast is None:
        volume = standard[None, None]
        random = BatchRandom(1, standard.shape, standard.device)
        with use_seed(int(rng.integers(2**62)), standard.device):
            simulated = noise.simulate(volume, volume, noise.sample_noise_level(random), random)
        fast = simulated["image"][0, 0]
        standard = simulated["target"][0, 0]
    fast = add_rician_noise(fast, added_noise, rng) if added_noise else fast
    image, target = (standardise(volume, fast, scan.brain) for volume in (fast, standard))
    return [image, target, scan.brain, scan.loss_mask]
