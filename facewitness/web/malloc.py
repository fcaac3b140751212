"""Limit glibc's heap fragmentation in a long-running server."""

import ctypes
import platform

_M_ARENA_MAX = -8


def limit_malloc_arenas() -> None:
    """Use one arena: with one for each thread, each retains the freed frames of the largest file that it decoded.

    Call this before any thread starts.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
