"""Keeping a CPU step's working memory from one step to the next."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Call it before JAX computes anything or lists its devices.

    XLA:CPU allocates a step's working memory as one block. glibc hands any block over 32 MB back
    to the kernel when it is freed, so every step would fault each of its pages in again, which
    takes a third of its time. This changes the whole process, so it is for a program's entry
    point to call. With another C library it does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_ARENA_MAX, 1)  # a thread's own arena cannot hold a block over 64 MB
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
