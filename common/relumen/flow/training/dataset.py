"""Patches of high-resolution flow, which `FlowBatchSimulator` turns into training batches."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from relumen.errors import RelumenError
from relumen.flow.data.references import SparseReferenceFlow
from relumen.flow.simulation import MARGIN, PaperAcquisition
from relumen.transforms.boxes import crop_or_pad
from relumen.transforms.random import sample_choice, sample_log_uniform
from relumen.transforms.symmetry import Symmetry

MAX_LOCATION_ATTEMPTS = 2000
MAX_NEIGHBOUR_ATTEMPTS = 5
NEIGHBOUR_SPEED_RATIO = (0.2, 2.0)


class PatchLocation(NamedTuple):
    """The source, position and orientation of a patch. `rows` indexes `flow.values`."""

    flow: SparseReferenceFlow
    frame: int
    corner: list[int]  # in low-resolution voxels, margin included
    symmetry: Symmetry
    rows: Tensor

    def read_reference(self) -> Tensor:
        """Return the velocity and the lumen fraction, shaped (4, x, y, z)."""
        reference = self.flow.gather_channels(self.frame, self.rows)
        reference[:3] = self.symmetry.rotate_components(reference)
        return reference


class FlowPatchDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Randomly rotated patches. A sample depends on its index and `seed` only.

    Args:
        flows: The references.
        length: The number of samples in an epoch.
        size: The patch size in low-resolution voxels, without the margin.
        acquisition: Simulates the scan of a patch that has no stored scan. If None,
            `FlowBatchSimulator` does so.
        seed: Selects the sequence of samples.
        min_lumen_fraction: The minimum lumen fraction of a patch.
        stored_scan_probability: The probability of using a flow's stored scan, if it has one.
        neighbour_probability: The probability of adding a second vessel to a simulated patch.
    """

    def __init__(
        self,
        flows: Sequence[SparseReferenceFlow],
        length: int,
        size: int,
        acquisition: Callable[[Tensor, Tensor, Generator], PaperAcquisition] | None = None,
        seed: int = 0,
        min_lumen_fraction: float = 0.05,
        stored_scan_probability: float = 1.0,
        neighbour_probability: float = 0.0,
    ) -> None:
        self.flows = flows
        self.length = length
        self.size = size
        self.acquisition = acquisition
        self.seed = seed
        self.min_lumen_fraction = min_lumen_fraction
        self.stored_scan_probability = stored_scan_probability
        self.neighbour_probability = neighbour_probability
        # A compromise between equal probabilities for files and for subjects.
        file_counts = Counter(flow.subject for flow in flows)
        weights = np.array([file_counts[flow.subject] ** -0.25 for flow in flows])
        self.probabilities = weights / weights.sum()

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        """Return a sample. `scan` has velocity and magnitude, unless `range_m_s` is 0."""
        rng = np.random.default_rng([self.seed, index])
        location = self._sample_location_with_lumen(rng)
        reference = location.read_reference()
        scan = torch.zeros(4, *[self.size + 2 * MARGIN] * 3)
        range_m_s = 0.0
        if location.flow.scan is not None and rng.random() < self.stored_scan_probability:
            frame = location.flow.scan[location.frame]
            patch = crop_or_pad(frame, location.corner, scan.shape[1:])
            scan[: len(frame)] = location.symmetry.transform_volume(patch)
            scan[:3] = location.symmetry.rotate_components(scan)
            range_m_s = frame[:3].abs().max().item()
        else:
            if rng.random() < self.neighbour_probability:
                reference = self._add_neighbour(reference, rng)
            reference[:3] *= sample_choice(rng, [-1, 1])
            if self.acquisition is not None:
                simulated = self.acquisition(reference[:3], reference[3:], rng)
                scan = torch.cat([simulated.velocity, simulated.magnitude])
                range_m_s = simulated.velocity.abs().max().item()
        return {
            "reference": reference,
            "scan": scan,
            "range_m_s": torch.tensor(range_m_s),
            "spacing_mm": 2 * location.flow.spacing_mm[list(location.symmetry.order)],
            "seed": torch.tensor(rng.integers(2**62)),
        }

    def _add_neighbour(self, reference: Tensor, rng: Generator) -> Tensor:
        for _ in range(MAX_NEIGHBOUR_ATTEMPTS):
            location = self._sample_location(rng)
            if not torch.any((location.rows > 0) & (reference[3] > 0)):
                neighbour = location.read_reference()
                ratio = reference[:3].abs().max() / neighbour[:3].abs().max().clamp_min(1e-6)
                speed_ratio = sample_log_uniform(rng, *NEIGHBOUR_SPEED_RATIO)
                ratio *= speed_ratio * sample_choice(rng, [-1, 1])
                neighbour[:3] *= ratio
                return reference + neighbour
        return reference

    def _sample_location_with_lumen(self, rng: Generator) -> PatchLocation:
        for _ in range(MAX_LOCATION_ATTEMPTS):
            location = self._sample_location(rng)
            rows = location.rows[(slice(2 * MARGIN, -2 * MARGIN),) * 3].flatten()
            fractions = location.flow.values[location.frame, :, 3].index_select(0, rows)
            if torch.count_nonzero(fractions >= 0.5) >= self.min_lumen_fraction * len(rows):
                return location
        raise RelumenError(
            f"min_fluid: none of {MAX_LOCATION_ATTEMPTS} sampled patches has a lumen fraction "
            f">= {self.min_lumen_fraction:g}; lower the setting"
        )

    def _sample_location(self, rng: Generator) -> PatchLocation:
        flow = self.flows[rng.choice(len(self.flows), p=self.probabilities)]
        centre = flow.lumen_voxels[rng.integers(len(flow.lumen_voxels))].numpy() // 2
        size = self.size + 2 * MARGIN
        corner = centre - MARGIN - rng.integers(self.size, size=3)
        # Keep the patch inside the grid if it fits, or vessels would end at the grid boundary.
        max_corner = np.array(flow.rows.shape) // 2 - size
        corner = np.where(max_corner >= 0, corner.clip(0, max_corner.clip(0)), corner).tolist()
        # One extra plane, so that a flip maps the low-resolution voxels' centres onto each other.
        rows = crop_or_pad(flow.rows, [2 * index - 1 for index in corner], [2 * size + 1] * 3)
        symmetry = Symmetry.sample(rng)
        frame = int(rng.integers(len(flow.values)))
        rows = symmetry.transform_volume(rows)[1:, 1:, 1:].contiguous()
        return PatchLocation(flow, frame, corner, symmetry, rows)
