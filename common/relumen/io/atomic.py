"""Atomic writes of files and directories."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from relumen.errors import RelumenError

_STAGING_PREFIX = ".partial"
_LOCK_SUFFIX = ".lock"
_STAGING_NAME = re.compile(r"\.partial[a-z0-9_]{8}")


@contextmanager
def stage_files(
    directory: Path,
    protected_paths: Container[Path] = (),
    commit_marker: str | None = None,
    obsolete_paths: Iterable[Path] = (),
) -> Iterator[Path]:
    """Yield a hidden staging directory, and move its files into `directory` if the block succeeds.

    Args:
        directory: The destination. A staged subdirectory replaces an existing one entirely.
        protected_paths: From `collect_ancestor_paths`. Nothing moves if one would be replaced.
        commit_marker: The name of a file that exists only if all the others do.
        obsolete_paths: Deleted as the new files move in. It is iterated after the block.
    """
    created_directories = [
        path for path in (directory, *directory.parents) if not os.path.lexists(path)
    ]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        remove_stale_staging(directory)
        with _create_staging_directory(directory) as staging_directory:
            yield staging_directory
            # The lock may be invisible to a run on another host, which then deletes the files.
            _get_lock_path(staging_directory).stat()
            _commit_files(
                staging_directory, directory, protected_paths, commit_marker, obsolete_paths
            )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise RelumenError(f"{directory}: cannot be written to: {reason}") from error
    finally:
        with suppress(OSError):  # only empty directories are removed
            for path in created_directories:
                path.rmdir()


def _commit_files(
    staging_directory: Path,
    directory: Path,
    protected_paths: Container[Path],
    commit_marker: str | None,
    obsolete_paths: Iterable[Path],
) -> None:
    staged_paths = sorted(
        staging_directory.iterdir(), key=lambda path: (path.name == commit_marker, path)
    )
    for path in staged_paths:
        if (target := (directory / path.name).resolve()) in protected_paths:
            raise RelumenError(f"{target}: is an input; choose another output directory")
        if path.is_file():  # fsync detects a full network disk, and protects against power loss
            with path.open("r+b") as file:
                os.fsync(file)
    if commit_marker:
        (directory / commit_marker).unlink(missing_ok=True)
    for path in obsolete_paths:
        path.replace(staging_directory / f".old{path.name}")
    for path in staged_paths:
        target = directory / path.name
        if path.is_dir() and target.is_dir():
            target.replace(path.with_name(f".old{path.name}"))
        path.replace(target)


def remove_stale_staging(directory: Path) -> None:
    """Delete the staging directories that killed processes left in `directory`.

    A live process holds the lock of its staging directory from before that exists.
    """
    paths = directory.glob(f"{_STAGING_PREFIX}*")
    names = {path.name.removesuffix(_LOCK_SUFFIX) for path in paths}
    for name in filter(_STAGING_NAME.fullmatch, names):
        # `filelock.Timeout`, for a lock that is held, is an `OSError`.
        with suppress(OSError), FileLock(_get_lock_path(directory / name), timeout=0):
            _remove_staging_directory(directory / name)


@contextmanager
def _create_staging_directory(directory: Path) -> Iterator[Path]:
    staging_directory = directory / f"{_STAGING_PREFIX}{secrets.token_hex(4)}"
    lock_path = _get_lock_path(staging_directory)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
                raise
            lock_path.touch()  # this file system has no locks, so no run can mark it as stale
        stack.callback(_remove_staging_directory, staging_directory)
        staging_directory.mkdir()
        yield staging_directory


def _remove_staging_directory(staging_directory: Path) -> None:
    shutil.rmtree(staging_directory, ignore_errors=True)
    with suppress(OSError):
        _get_lock_path(staging_directory).unlink()


def _get_lock_path(staging_directory: Path) -> Path:
    return staging_directory.with_name(staging_directory.name + _LOCK_SUFFIX)


def collect_ancestor_paths(paths: Iterable[Path]) -> set[Path]:
    """Return the resolved `paths` and all their parent directories."""
    return {ancestor for path in map(Path.resolve, paths) for ancestor in (path, *path.parents)}


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write `content` to `path` atomically."""
    with stage_files(path.parent) as staging_directory:
        (staging_directory / path.name).write_bytes(content)
