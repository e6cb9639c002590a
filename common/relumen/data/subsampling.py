"""Subsampling large arrays for statistics such as quantiles."""

from typing import Any, Protocol


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def subsample[T: _Sliceable](values: T, target_count: int) -> T:
    """Return a view of evenly spaced items of `values`: fewer than twice `target_count`.

    The stride is odd, so that it does not alias with the even sizes of a flattened volume.
    """
    sample: T = values[:: len(values) // target_count | 1]
    return sample
