"""Kernels over images. One body serves a CUDA thread with one pixel and a CPU thread with several in a row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from threedswap_ns.raster.kernel import Array, inlined, launch_cpu, on_cuda
from threedswap_ns.raster.lanes import (
    FLOATS,
    HALF,
    INDEX,
    VECTOR,
    WIDTH,
    ZERO,
    Real,
    call,
    lane_numbers,
    lanes,
    repeat,
    vectorised,
)
from threedswap_ns.raster.memory import address


def _strip(context: Any, builder: Any, kind: Any, image: Any, plane: Any, y: Any, x: Any) -> tuple[Any, Any, Any]:
    """Emit a pointer to a strip of pixels, whether all of them are in the image, and which are."""
    shape = context.make_array(kind)(context, builder, image).shape
    height, width = (builder.extract_value(shape, axis) for axis in (1, 2))
    offset = builder.add(builder.mul(builder.add(builder.mul(plane, height), y), width), x)
    width = builder.select(builder.icmp_unsigned("<", y, height), width, width.type(0))
    whole = builder.and_(
        builder.icmp_signed(">=", x, x.type(0)), builder.icmp_signed("<=", builder.add(x, x.type(WIDTH)), width)
    )
    columns = builder.add(
        repeat(builder, builder.trunc(x, INDEX)), ir.Constant(ir.VectorType(INDEX, WIDTH), list(range(WIDTH)))
    )
    inside = builder.icmp_unsigned("<", columns, repeat(builder, builder.trunc(width, INDEX)))
    return address(context, builder, kind, image, offset), whole, inside


@intrinsic
def _read(context: Any, image: Any, plane: Any, y: Any, x: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        where, whole, inside = _strip(context, builder, image, *args)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                plain = builder.load(where, align=4), builder.block
            with otherwise:
                operands = [where, INDEX(4), inside, ir.Constant(FLOATS, None)]
                masked = call(builder, f"llvm.masked.load.{VECTOR}.p0", FLOATS, operands), builder.block
        value = builder.phi(FLOATS)
        value.add_incoming(*plain)
        value.add_incoming(*masked)
        return value

    return lanes(image, types.int64, types.int64, types.int64), build


@intrinsic
def _write(context: Any, image: Any, plane: Any, y: Any, x: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        where, whole, inside = _strip(context, builder, image, *args[:4])
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(args[4], where, align=4)
            with otherwise:
                call(builder, f"llvm.masked.store.{VECTOR}.p0", ir.VoidType(), [args[4], where, INDEX(4), inside])

    return types.void(image, types.int64, types.int64, types.int64, lanes), build


@vectorised(_read)
def read(image: Array, plane: int, y: int, x: int) -> Real:
    """From a contiguous float image of shape (planes, h, w). Zero outside it."""
    return image[plane, y, x] if 0 <= y < image.shape[1] and 0 <= x < image.shape[2] else ZERO


@vectorised(_write)
def write(image: Array, plane: int, y: int, x: int, value: Real) -> None:
    image[plane, y, x] = value


@inlined
def _centres(x: int) -> Real:
    return lane_numbers() + (np.float32(x) + HALF)


@vectorised(_centres)
def centre(x: int) -> Real:
    """The pixels' horizontal coordinate."""
    return np.float32(x) + HALF


def for_pixels(body: Callable[..., None], image: Tensor, *args: Any) -> None:
    """Call `body(y, x, image, *args)` so that `read` and `write` at (y, x) reach each pixel of `image` once."""
    if on_cuda(image):
        from threedswap_ns.raster.cuda_launch import launch_pixels

        launch_pixels(body, image, *args)
    else:
        launch_cpu(body, image.shape[1], image, *args, strip=WIDTH)
