"""Launch kernels through numba-cuda, on torch's own memory and stream."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch
from numba import cuda
from torch import Tensor

from threedswap_ns.raster.shared import INLINED, kernel_arguments

SIMULATED = bool(numba.config.ENABLE_CUDASIM)
_THREADS = 16 if SIMULATED else 128
_registered: set[Callable[..., Any]] = set()


def _implemented_by(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function


def register_device_functions() -> None:
    """Let CUDA kernels call the scalar form of every shared function that has been imported."""
    if not SIMULATED:
        from numba.cuda.extending import overload

        for function in set(INLINED) - _registered:
            overload(function, jit_options={"fastmath": True}, strict=False, target="cuda")(_implemented_by(function))
            _registered.add(function)


def run(kernel: Any, blocks: Any, threads: Any, *args: Any, as_tuple: bool = False) -> None:
    """The first argument is a tensor, and gives the device. With `as_tuple`, the kernel takes them all as one."""
    if SIMULATED:
        arrays = kernel_arguments(args, Tensor.numpy)
        kernel[blocks, threads](*((arrays,) if as_tuple else arrays))
        return
    register_device_functions()
    with cuda.gpus[args[0].device.index]:
        stream = cuda.external_stream(torch.cuda.current_stream(args[0].device).cuda_stream)
        arrays = kernel_arguments(args, lambda tensor: cuda.as_cuda_array(tensor, sync=False))
        kernel[blocks, threads, stream](*((arrays,) if as_tuple else arrays))


@cache
def _item_kernel(body: Callable[..., None]) -> Any:
    def kernel(args: tuple[Any, ...]) -> None:
        item = cuda.grid(1)
        if item < args[-1]:
            body(item, *args[:-1])

    return cuda.jit(kernel, fastmath=True)


@cache
def _pixel_kernel(body: Callable[..., None]) -> Any:
    def kernel(args: tuple[Any, ...]) -> None:
        x, y = cuda.grid(2)
        if y < args[0].shape[1] and x < args[0].shape[2]:
            body(y, x, *args)

    return cuda.jit(kernel, fastmath=True)


def launch_cuda(body: Callable[..., None], count: int, *args: Any) -> None:
    if count:
        run(_item_kernel(body), -(-count // _THREADS), _THREADS, *args, count, as_tuple=True)


def launch_pixels(body: Callable[..., None], image: Tensor, *args: Any) -> None:
    across, down = _THREADS // 4, 4
    blocks = -(-image.shape[2] // across), -(-image.shape[1] // down)
    run(_pixel_kernel(body), blocks, (across, down), image, *args, as_tuple=True)
