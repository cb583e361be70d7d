"""Run one Python function as a threaded CPU kernel or as a CUDA kernel, on torch's tensors."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, overload
from torch import Tensor

from threedswap_ns.progress import log
from threedswap_ns.raster.shared import INLINED, kernel_arguments

Array = Any
"""A tensor as a kernel sees it."""
Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning, so that a diverged surfel is culled instead of indexing out of bounds.
FAST_MATH = {"contract", "arcp", "nsz", "afn", "reassoc"}
CPU_OPTIONS = {"fastmath": FAST_MATH, "error_model": "numpy"}
_CLAIMS = 32
"""About how many times a thread takes more items in one launch, so that the threads end together."""

# One launch fills every core, and the workqueue layer aborts on a second.
_one_launch = threading.RLock()


def inlined(function: Function) -> Function:
    """Make a function callable from kernels on both devices. It stays plain Python for the CUDA simulator."""
    options = {**CPU_OPTIONS, "forceinline": True, "_nrt": False}
    overload(function, jit_options=options, strict=False, target="cpu")(lambda *args: function)
    INLINED.append(function)
    return function


@intrinsic
def _claim(context: Any, counter: Any, count: Any) -> Any:
    """Add to `counter[0]` atomically, and return what it held."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, args[1], "monotonic")

    return types.int64(counter, types.int64), build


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


@cache
def _source_digest(folder: Path) -> str:
    paths = (path for path in sorted(folder.glob("*.py")) if not path.name.startswith(("cuda", "camera", "render")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@cache
def _start_threads() -> None:
    """Starting Numba's threads resets OpenMP's count, and with it torch's and the user's choice."""
    chosen, priority = torch.get_num_threads(), numba.config.THREADING_LAYER_PRIORITY
    # With OpenMP, Numba shares torch's threads instead of competing with them.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = priority
    torch.set_num_threads(chosen)


class _Announcer(event.Listener):
    """Explains the first wait. Numba tells its listeners of a compilation, and not of a load from its cache."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not _Announcer.announced:
            _Announcer.announced = True
            log.info("Compiling kernels. This happens once, and the result is cached.")

    def on_end(self, _: Any) -> None:
        pass


@cache
def _cpu_driver(body: Callable[..., None], strip: int) -> Any:
    # Numba's cache watches only the driver's own file, but it keys on what the driver closes over.
    digest = (
        _source_digest(Path(__file__).parent) + hashlib.sha256(Path(inspect.getfile(body)).read_bytes()).hexdigest()
    )
    version = int(digest[:7], 16) ^ int(digest[-7:], 16)

    def driver(count: int, grain: int, workers: int, args: tuple[Any, ...]) -> int:
        counter = np.zeros(1, np.int64)
        for _ in numba.prange(workers):
            start = _claim(counter, grain)
            while start < count:
                for item in range(start, min(start + grain, count)):
                    if strip:
                        for x in range(0, args[0].shape[2], strip):
                            body(item, x, *args)
                    else:
                        body(item, *args)
                start = _claim(counter, grain)
        return version

    driver.__qualname__ = body.__name__
    only_loops = dict.fromkeys(["comprehension", "numpy", "reduction", "setitem", "stencil", "fusion"], False)
    return numba.njit(driver, parallel=only_loops, nogil=True, cache=True, **CPU_OPTIONS)


def on_cuda(tensor: Tensor) -> bool:
    """Whether kernels for this tensor go through the CUDA drivers, as they all do in Numba's simulator."""
    return tensor.is_cuda or bool(numba.config.ENABLE_CUDASIM)


def launch_cpu(body: Callable[..., None], count: int, *args: Any, strip: int = 0) -> None:
    """Call `body(item, *args)` for each item below `count`, on as many threads as torch uses.

    With `strip`, an item is a row of the first argument, and `body(row, x, *args)` is called for every strip-th x.
    """
    workers = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    with _one_launch:
        _start_threads()
        numba.set_num_threads(workers)
        driver = _cpu_driver(body, strip)
        with nullcontext() if driver.overloads else event.install_listener("numba:compile", _Announcer()):
            driver(count, max(1, count // (workers * _CLAIMS)), workers, kernel_arguments(args, Tensor.numpy))


def launch(body: Callable[..., None], count: int, *args: Any) -> None:
    """Call `body(item, *args)` for each item below `count`, on the device of the first argument, a tensor."""
    if on_cuda(args[0]):
        from threedswap_ns.raster.cuda_launch import launch_cuda

        launch_cuda(body, count, *args)
    else:
        launch_cpu(body, count, *args)
