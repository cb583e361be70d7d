"""Share a kernel's items out among Numba's threads.

A `prange` in each kernel would do, but Numba optimises such a loop's body twice more, which doubles the wait on first
use. So there is one `prange`, and it is given the address of each kernel's loop.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CLAIMS = 32
"""About how many times a thread takes more items in one launch, so that the threads end together."""
_WORD = ir.IntType(64)


def _loop_type(context: Any) -> Any:
    """It has Numba's own convention, and takes the address of the kernel's arguments, and a range of items."""
    return context.call_conv.get_function_type(types.none, [types.int64] * 3)


@intrinsic
def _claim(typing: Any, counter: Any, count: Any) -> Any:
    """Add to `counter[0]` atomically, and return what it held."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, args[1], "monotonic")

    return types.int64(counter, types.int64), build


@intrinsic
def _call(typing: Any, loop: Any, arguments: Any, start: Any, end: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _loop_type(context)
        outputs = [cgutils.alloca_once(builder, output.pointee) for output in kind.args[:-3]]
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [*outputs, *args[1:]])
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), build


def _share_out(workers: int, count: int, loop: int, arguments: int) -> None:
    counter, grain = np.zeros(1, np.int64), max(1, count // (workers * _CLAIMS))
    for _ in numba.prange(workers):
        start = _claim(counter, grain)
        while start < count:
            _call(loop, arguments, start, min(start + grain, count))
            start = _claim(counter, grain)


@cache
def start_threads() -> Any:
    """Returns what shares items out. Starting resets OpenMP's count, which is the user's, so it is put back."""
    chosen, priority = torch.get_num_threads(), numba.config.THREADING_LAYER_PRIORITY
    # With OpenMP, Numba shares torch's threads instead of competing with them.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = priority
    torch.set_num_threads(chosen)
    only_loops = dict.fromkeys(["comprehension", "numpy", "reduction", "setitem", "stencil", "fusion"], False)
    return numba.cfunc(types.void(*[types.int64] * 4), parallel=only_loops, cache=True)(_share_out)


@intrinsic
def for_items(typing: Any, share_out: Any, workers: Any, count: Any, body: Any, strip: Any, arguments: Any) -> Any:
    """As `launch_cpu`. `share_out` is the address of what `start_threads` returns, and `strip` is a constant."""
    if not isinstance(strip, types.IntegerLiteral):
        return None
    step = strip.literal_value
    own = typing.resolve_function_type(body, (types.int64,) * (2 if step else 1) + arguments.types, {})

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shared = cgutils.alloca_once_value(builder, args[-1])
        loop = ir.Function(builder.module, _loop_type(context), builder.module.get_unique_name("loop"))
        loop.linkage, inner = "internal", ir.IRBuilder(loop.append_basic_block())
        address, start, end = loop.args[-3:]
        values, run = (
            cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, shared.type))),
            context.get_function(body, own),
        )
        with cgutils.for_range_slice(inner, start, end, _WORD(1)) as (item, _):
            if step:
                width = inner.extract_value(context.make_array(arguments[0])(context, inner, values[0]).shape, 2)
                with cgutils.for_range_slice(inner, _WORD(0), width, _WORD(step)) as (x, _):
                    run(inner, [item, x, *values])
            else:
                run(inner, [item, *values])
        context.call_conv.return_native_none(inner)
        target = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [_WORD] * 4).as_pointer())
        builder.call(target, [*args[1:3], builder.ptrtoint(loop, _WORD), builder.ptrtoint(shared, _WORD)])
        return context.get_dummy_value()

    return types.none(*[types.int64] * 3, body, strip, arguments), build
