"""Settings that hold for a whole process, so that only commands make them."""

import atexit
import ctypes
import gc
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK, _MOST_KEPT = 2**25, 2**29
"""In bytes. Larger blocks, which are whole textures, go back to the system, or their gaps would add up."""
_YOUNG_OBJECTS = 20_000
"""New objects between two searches for cycles. At Python's 700, importing torch and Numba starts hundreds."""


def _skip_last_collection() -> None:
    """Triton would report all that it then still holds as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def tune_process() -> None:
    """Spend less time on collecting garbage, and on memory that glibc returned to the system after each frame."""
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(_skip_last_collection)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
