"""Launch kernels on torch's own memory and stream.

Numba's launcher takes longer to wrap a tensor than most of these kernels take to run. So the arguments are laid out
here, and cuda.core launches them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import cuda
from torch import Tensor

from threedswap_ns.raster.cuda_compile import ENTRY, cubin_for
from threedswap_ns.raster.shared import kernel_arguments

SIMULATED = bool(numba.config.ENABLE_CUDASIM)
_THREADS = 16 if SIMULATED else 128
Kernel = Callable[..., None]
Extent = int | tuple[int, int]


def flatten(args: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    """Add the arguments to `values` as a kernel of Numba's takes them, and say what kind each is."""
    kinds: list[Any] = []
    for arg in args:
        if isinstance(arg, Tensor):
            size = arg.element_size()
            values += 0, 0, arg.numel(), size, arg.data_ptr(), *arg.shape
            values += [size * stride for stride in arg.stride()]
            kinds.append((arg.dtype, arg.ndim, arg.is_contiguous()))
        elif isinstance(arg, tuple):
            kinds.append(flatten(arg, values))
        elif isinstance(arg, float | np.floating):
            values.append(np.float32(arg))
            kinds.append("float32")
        else:
            values.append(int(arg))
            kinds.append("int64")
    return tuple(kinds)


@cache
def _launcher(kernel: Kernel, body: Kernel, kinds: tuple[Any, ...], index: int) -> Callable[..., None]:
    from cuda.core import Device, LaunchConfig, ObjectCode, Stream, launch

    device, stream_of = Device(index), cache(Stream.from_handle)
    device.set_current()
    cubin = cubin_for(kernel, body, kinds, torch.cuda.get_device_capability(index))
    code = ObjectCode.from_cubin(cubin)
    entry = code.get_kernel(ENTRY + body.__name__)

    def start(blocks: Extent, threads: Extent, values: list[Any], code: Any = code) -> None:
        # A thread that has not called CUDA yet has no context.
        device.set_current()
        stream = stream_of(torch.cuda.current_stream(index).cuda_stream)
        launch(stream, LaunchConfig(grid=blocks, block=threads), entry, *values)

    return start


def run(kernel: Kernel, blocks: Extent, threads: Extent, *args: Any, body: Kernel | None = None) -> None:
    """The first argument is a tensor, and gives the device. A kernel that wraps a `body` takes them all as one."""
    if SIMULATED:
        arrays = kernel_arguments(args)
        cuda.jit(kernel)[blocks, threads](*((arrays,) if body else arrays))
        return
    values: list[Any] = []
    kinds, index = flatten((args,) if body else args, values), args[0].device.index
    # A kernel that read the host's memory would leave CUDA unusable, and say nothing of why.
    if any(isinstance(arg, Tensor) and arg.get_device() != index for arg in args):
        raise RuntimeError(f"{(body or kernel).__name__} was given tensors on different devices.")
    with torch.cuda.device(index):
        _launcher(kernel, body or kernel, kinds, index)(blocks, threads, values)


@cache
def _item_kernel(body: Kernel) -> Kernel:
    def kernel(args: tuple[Any, ...]) -> None:
        item = cuda.grid(1)
        if item < args[-1]:
            body(item, *args[:-1])

    return kernel


@cache
def _pixel_kernel(body: Kernel) -> Kernel:
    def kernel(args: tuple[Any, ...]) -> None:
        x, y = cuda.grid(2)
        if y < args[0].shape[1] and x < args[0].shape[2]:
            body(y, x, *args)

    return kernel


def launch_cuda(body: Kernel, count: int, *args: Any) -> None:
    if count:
        run(_item_kernel(body), -(-count // _THREADS), _THREADS, *args, count, body=body)


def launch_pixels(body: Kernel, image: Tensor, *args: Any) -> None:
    across, down = _THREADS // 4, 4
    blocks = -(-image.shape[2] // across), -(-image.shape[1] // down)
    run(_pixel_kernel(body), blocks, (across, down), image, *args, body=body)
