"""Reusing large blocks of memory between a network's layers."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_RETAINING_SETTINGS = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
_DEFAULT_SETTINGS = {_M_MMAP_MAX: 65536, _M_TRIM_THRESHOLD: 64 << 20}

_is_enabled = False


def enable_memory_reuse() -> None:
    """Allow `retain_freed_memory` to change this process's allocator. Entry points call this."""
    global _is_enabled
    _is_enabled = platform.libc_ver()[0] == "glibc"


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process until the block ends, if `enable_memory_reuse` was called.

    glibc hands each large tensor back to the kernel, and faulting the next one in page by page
    takes nearly as long as the convolution that fills it.
    """
    if not _is_enabled:
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for setting in _RETAINING_SETTINGS.items():
            libc.mallopt(*setting)
        yield
    finally:
        for setting in _DEFAULT_SETTINGS.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
