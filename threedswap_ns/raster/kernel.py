"""Run one Python function as a threaded CPU kernel or as a CUDA kernel, on torch's tensors."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numba
import torch
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, overload
from torch import Tensor

from threedswap_ns.raster.shared import INLINED, announce_compiling, kernel_arguments, source_digest
from threedswap_ns.raster.threads import for_items, start_threads

Array = Any
"""A tensor as a kernel sees it."""

# NaN and infinity keep their meaning, so that a diverged surfel is culled instead of indexing out of bounds.
FAST_MATH = {"contract", "arcp", "nsz", "afn", "reassoc"}
CPU_OPTIONS = {"fastmath": FAST_MATH, "error_model": "numpy"}

# One launch fills every core, and the workqueue layer aborts on a second.
_one_launch = threading.RLock()


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels on both devices. It stays plain Python for the CUDA simulator."""
    options = {**CPU_OPTIONS, "forceinline": True, "_nrt": False}
    overload(function, jit_options=options, strict=False, target="cpu")(lambda *args: function)
    INLINED.append(function)
    return function


@intrinsic
def scratch(context: Any, size: Any, dtype: Any) -> Any:
    """A pointer to `size` uninitialised values on the stack. CPU only."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(dtype.dtype)(size, dtype), build


class _Announcer(event.Listener):
    """Explains the first wait. Numba tells its listeners of a compilation, and not of a load from its cache."""

    def on_start(self, _: Any) -> None:
        announce_compiling()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _cpu_driver(body: Callable[..., None], strip: int) -> Any:
    # Numba's cache watches only the driver's own file, but it keys on what the driver closes over.
    version = int(source_digest(body, cuda=False)[:15], 16)

    def driver(share_out: int, workers: int, count: int, args: tuple[Any, ...]) -> int:
        for_items(share_out, workers, count, body, strip, args)
        return version

    driver.__qualname__ = body.__name__
    return numba.njit(driver, nogil=True, cache=True, no_cfunc_wrapper=True, **CPU_OPTIONS)


def on_cuda(tensor: Tensor) -> bool:
    """Whether kernels for this tensor go through the CUDA drivers, as they all do in Numba's simulator."""
    return tensor.is_cuda or bool(numba.config.ENABLE_CUDASIM)


def launch_cpu(body: Callable[..., None], count: int, *args: Any, strip: int = 0) -> None:
    """Call `body(item, *args)` for each item below `count`, on as many threads as torch uses.

    With `strip`, an item is a row of the first argument, and `body(row, x, *args)` is called for every strip-th x.
    """
    workers = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    with _one_launch:
        share_out = start_threads()
        numba.set_num_threads(workers)
        driver = _cpu_driver(body, strip)
        with nullcontext() if driver.overloads else event.install_listener("numba:compile", _Announcer()):
            driver(share_out.address, workers, count, kernel_arguments(args))


def launch(body: Callable[..., None], count: int, *args: Any) -> None:
    """Call `body(item, *args)` for each item below `count`, on the device of the first argument, a tensor."""
    if on_cuda(args[0]):
        from threedswap_ns.raster.cuda_launch import launch_cuda

        launch_cuda(body, count, *args)
    else:
        launch_cpu(body, count, *args)
