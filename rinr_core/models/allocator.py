"""Memory: settings for a model on a CPU, and what to say when it runs out."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from rinr_core.errors import RinrError

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
MMAP_BYTES, TRIM_BYTES = 32 * 2**20, 2**31 - 1
# The same settings, for a child process.
KEEPING_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(MMAP_BYTES), "MALLOC_TRIM_THRESHOLD_": str(TRIM_BYTES)}


@contextmanager
def naming_the_remedy(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only CUDA's allocator has an exception of its own.
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory")):
            raise RinrError(f"Out of memory. {remedy}.") from error
        raise


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape, in two caches. Ours change at every step; 1,024 of each held 0.5 GB."""
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "256")


def keep_freed_memory() -> None:
    """By default glibc gives each freed tensor back to the kernel, and the next one faults all its pages in again."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, MMAP_BYTES)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, TRIM_BYTES)


def return_freed_memory() -> None:
    """Once a stage, so that the gaps in a heap that is never trimmed do not add up."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
