"""Opening HDF5 files safely."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relumen.errors import RelumenError, wrap_errors

if TYPE_CHECKING:
    import h5py


@contextmanager
def open_hdf5(path: Path) -> Iterator["h5py.File"]:
    """Open a file to read, and reject external links, external storage and virtual datasets."""
    import h5py

    def find_external_reference(name: str, link: object) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_external = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_external or isinstance(link, h5py.ExternalLink) else None

    if not path.is_file():
        raise RelumenError(f"{path}: no such file")
    error_message = f"{path}: truncated, damaged or not an HDF5 file"
    with wrap_errors(error_message):
        file = h5py.File(path, "r", locking="best-effort")
    with file:
        with wrap_errors(error_message):
            if name := file.visititems_links(find_external_reference):
                raise RelumenError(f"{path}: `{name}` links to another file; copy its data in")
        yield file


@contextmanager
def create_hdf5(path: Path) -> Iterator[tuple["h5py.File", Callable[[], None]]]:
    """Yield a new file, and a function that raises any deferred write error, as closing does."""
    import h5py

    with _DeferredErrorFile(path, "w+") as target:
        try:
            with h5py.File(target, "w") as file:
                yield file, target.raise_deferred_error
        finally:
            target.raise_deferred_error()


class _DeferredErrorFile(io.FileIO):
    """A file that defers write errors, since HDF5 crashes the process on a full disk."""

    deferred_error: OSError | None = None

    def write(self, content: Any) -> int:
        remaining = buffer = memoryview(content).cast("B")
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.deferred_error = error.with_traceback(None)
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.deferred_error = error
            return size or 0

    def raise_deferred_error(self) -> None:
        if self.deferred_error is not None:
            raise self.deferred_error
