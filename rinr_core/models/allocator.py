"""Memory settings for a model on a CPU."""

import ctypes
import os
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape, in two caches. Ours change at every step; 1,024 of each held 0.5 GB."""
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "256")


def keep_freed_memory() -> None:
    """By default glibc gives each freed tensor back to the kernel, and the next one faults all its pages in again."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Once a stage, so that the gaps in a heap that is never trimmed do not add up."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
