"""The references in a directory, split by subject, and random training samples of them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from relumen.errors import RelumenError
from relumen.mrpet.data.references import Reference, ReferenceFiles


class Sampler(Protocol):
    """Generates the training samples of one entry of `parts`.

    Training requires at least one source without a true `is_auxiliary` attribute.
    """

    def create_source(self, reference: Reference) -> Any | None:
        """Extract what `sample_example` needs from `reference`, or return None if it is missing."""

    def sample_example(
        self, sources: Sequence[Any], batch_rng: Generator, rng: Generator
    ) -> dict[str, Tensor]:
        """Sample one example. `batch_rng` has the same state for all examples of a batch."""


def get_stage_epochs(epochs: int, parts: str | Sequence[str], among: Sequence[str]) -> int:
    """Return `epochs` if any of `parts` is in `among`, and otherwise 0, which skips the stage."""
    return epochs if set(_split_part_names(parts)) & set(among) else 0


def _split_part_names(parts: str | Sequence[str]) -> list[str]:
    return parts.split(",") if isinstance(parts, str) else list(parts)


class MrPetDataset(Dataset[dict[str, Tensor]]):
    """Merges one example for each of `parts` into a sample. Shapes are equal within a batch."""

    def __init__(
        self,
        cases: Sequence[ReferenceFiles],
        samplers: dict[str, Sampler],
        parts: str | Sequence[str],
        length: int,
        batch_size: int,
        seed: int = 0,
    ) -> None:
        names = _split_part_names(parts)
        if unknown := set(names) - set(samplers):
            raise RelumenError(f"parts must be among {', '.join(samplers)}, got {min(unknown)!r}")
        self.samplers = samplers
        self.length = length
        self.batch_size = batch_size
        self.seed = seed
        self.sources: dict[str, list[Any]] = {name: [] for name in names}
        for case in cases:
            reference = case.read()
            for name, sources in self.sources.items():
                if (source := samplers[name].create_source(reference)) is not None:
                    sources.append(source)
        for name, sources in self.sources.items():
            if all(getattr(source, "is_auxiliary", False) for source in sources):
                raise RelumenError(
                    f"{cases[0].directory.parent}: no case for {name}; remove it from `parts`"
                )

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        sample: dict[str, Tensor] = {}
        for part_index, (name, sources) in enumerate(self.sources.items()):
            batch_rng = np.random.default_rng([self.seed, part_index, 0, index // self.batch_size])
            rng = np.random.default_rng([self.seed, part_index, 1, index])
            sample |= self.samplers[name].sample_example(sources, batch_rng, rng)
        return sample
