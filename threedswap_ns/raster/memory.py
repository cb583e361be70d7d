"""Move lanes to and from memory. Each function that CUDA also needs has its scalar form beside it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import FLOATS, INDEX, WIDTH, Real, call, lanes, repeat, shuffle, totals, vectorised

TEXEL = 4
"""Floats in a stored texel: red, green, blue and padding."""
_INDICES = ir.VectorType(INDEX, WIDTH)


def address(context: Any, builder: Any, kind: Any, memory: Any, offset: Any, count: int = WIDTH) -> Any:
    """Emit a pointer to `count` floats, `offset` floats into a contiguous array or a `scratch`."""
    if isinstance(kind, types.Array):
        memory = context.make_array(kind)(context, builder, memory).data
    return builder.bitcast(builder.gep(memory, [offset]), ir.VectorType(ir.FloatType(), count).as_pointer())


@intrinsic
def load(context: Any, memory: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, memory, *args), align=4)

    return lanes(memory, types.int64), build


@intrinsic
def store(context: Any, memory: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, memory, *args[:2]), align=4)

    return types.void(memory, types.int64, lanes), build


@intrinsic
def store_totals(context: Any, memory: Any, offset: Any, values: Any) -> Any:
    """Store the sum across each of a tuple of lanes, then zeros up to a multiple of `WIDTH`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, args[2])
        for start in range(0, len(vectors), WIDTH):
            where = address(context, builder, memory, args[0], builder.add(args[1], args[1].type(start)))
            builder.store(totals(builder, vectors[start : start + WIDTH]), where, align=4)

    return types.void(memory, types.int64, values), build


def _prefetch(builder: Any, where: Any) -> None:
    call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        [builder.bitcast(where, cgutils.voidptr_t), INDEX(0), INDEX(3), INDEX(1)],
    )


@intrinsic
def prefetch(context: Any, memory: Any, offset: Any) -> Any:
    """Start to bring an element into the cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, address(context, builder, memory, *args))

    return types.void(memory, types.int64), build


@intrinsic
def copy_four(context: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """`target[to : to + 4] = source[start : start + 4]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = builder.load(address(context, builder, source, args[2], args[3], 4), align=4)
        builder.store(value, address(context, builder, target, args[0], args[1], 4), align=4)

    return types.void(target, types.int64, source, types.int64), build


def _stack(builder: Any, vectors: list[Any], element: Any) -> Any:
    """Emit a pointer to the elements of `vectors`, which costs less than taking them apart in registers."""
    memory = cgutils.alloca_once(builder, vectors[0].type, len(vectors))
    for place, vector in enumerate(vectors):
        builder.store(vector, builder.gep(memory, [INDEX(place)]))
    return builder.bitcast(memory, element.as_pointer())


@inlined
def texel_index(side: int, size: Real, x: Real, y: Real) -> int:
    """In a mipmap whose finest level has that side, of a texel in the level of that size."""
    return (side * side - int(size) * int(size)) // 3 * 4 + int(y) * int(size) + int(x)


def _texel_offsets(builder: Any, side: Any, *place: Any) -> Any:
    """Emit a pointer to each lane's `texel_index`, in floats, and then to those of the texels below."""
    size, x, y = (builder.fptosi(value, _INDICES) for value in place)
    side, three, four = (repeat(builder, value) for value in (builder.trunc(side, INDEX), INDEX(3), INDEX(4)))
    finer = builder.mul(builder.udiv(builder.sub(builder.mul(side, side), builder.mul(size, size)), three), four)
    top = builder.add(finer, builder.add(builder.mul(y, size), x))
    return _stack(
        builder, [builder.mul(row, repeat(builder, INDEX(TEXEL))) for row in (top, builder.add(top, size))], INDEX
    )


def _transpose(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Emit the transpose of each 4×4 matrix whose rows are one group of four lanes from each of the four vectors."""

    def mix(first: Any, second: Any, picks: tuple[int, ...]) -> Any:
        return shuffle(builder, first, second, [group + pick for group in range(0, WIDTH, 4) for pick in picks])

    low, high = (0, WIDTH, 1, WIDTH + 1), (2, WIDTH + 2, 3, WIDTH + 3)
    halves = [(mix(a, b, picks), mix(c, d, picks)) for picks in (low, high)]
    return [mix(*half, (k, k + 1, WIDTH + k, WIDTH + k + 1)) for half in halves for k in (0, 2)]


@intrinsic
def _read_corners(context: Any, texels: Any, side: Any, size: Any, x: Any, y: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offsets, corners = _texel_offsets(builder, *args[1:]), []

        def two_texels(k: int) -> Any:
            offset = builder.zext(builder.load(builder.gep(offsets, [INDEX(k)])), args[1].type)
            return builder.load(address(context, builder, texels, args[0], offset, 2 * TEXEL), align=4)

        for row in (0, WIDTH):
            # For each k, the texels of lanes k, k + 4 and so on, as two vectors.
            loaded = [[two_texels(row + lane) for lane in range(k, WIDTH, 4)] for k in range(4)]
            if WIDTH == 16:
                loaded = [[shuffle(builder, four[k], four[k + 1], range(WIDTH)) for k in (0, 2)] for four in loaded]
            for column in (0, TEXEL):
                picks = [column + texel + channel for texel in range(0, 2 * WIDTH, 8) for channel in range(TEXEL)]
                groups = [shuffle(builder, first, second, picks) for first, second in loaded]
                corners.append(context.make_tuple(builder, color, _transpose(builder, *groups)))
        return context.make_tuple(builder, signature.return_type, corners)

    color = types.UniTuple(lanes, TEXEL)
    return types.UniTuple(color, 4)(texels, types.int64, lanes, lanes, lanes), build


@vectorised(_read_corners)
def read_corners(texels: Array, side: int, size: Real, x: Real, y: Real) -> tuple[Any, ...]:
    """The texels at (x, y), (x + 1, y), (x, y + 1) and (x + 1, y + 1), as `texel_index` finds them."""
    a = texel_index(side, size, x, y)
    b = a + int(size)
    return (
        (texels[a, 0], texels[a, 1], texels[a, 2], texels[a, 3]),
        (texels[a + 1, 0], texels[a + 1, 1], texels[a + 1, 2], texels[a + 1, 3]),
        (texels[b, 0], texels[b, 1], texels[b, 2], texels[b, 3]),
        (texels[b + 1, 0], texels[b + 1, 1], texels[b + 1, 2], texels[b + 1, 3]),
    )


@intrinsic
def _expect_corners(context: Any, texels: Any, side: Any, size: Any, x: Any, y: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offsets = _texel_offsets(builder, *args[1:])
        for k in range(2 * WIDTH):
            offset = builder.zext(builder.load(builder.gep(offsets, [INDEX(k)])), args[1].type)
            _prefetch(builder, address(context, builder, texels, args[0], offset))

    return types.void(texels, types.int64, lanes, lanes, lanes), build


@vectorised(_expect_corners)
def expect_corners(texels: Array, side: int, size: Real, x: Real, y: Real) -> None:
    """Start to bring what `read_corners` will read into a CPU's cache."""


@intrinsic
def add_to_corners(context: Any, texels: Any, start: Any, side: Any, active: Any, place: Any, color: Any) -> Any:
    """Add `color` to the four corners around each lane that has a bit in `active`, in the mipmap at `start`.

    `place` is the size, x and y, and the corners' four weights, as `read_corners` has them.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        memory, first, finest, chosen = args[:4]
        size, x, y, *weights = cgutils.unpack_tuple(builder, args[4])
        offsets, shares = _texel_offsets(builder, finest, size, x, y), _stack(builder, weights, ir.FloatType())
        quad, integer = ir.VectorType(ir.FloatType(), TEXEL), first.type
        channels = [*cgutils.unpack_tuple(builder, args[5]), ir.Constant(FLOATS, None)]
        colors = _stack(builder, _transpose(builder, *channels), quad)
        remaining = cgutils.alloca_once_value(builder, chosen)
        with cgutils.for_range(builder, builder.ctpop(chosen)):
            pending = builder.load(remaining)
            builder.store(builder.and_(pending, builder.sub(pending, integer(1))), remaining)
            lane = builder.cttz(pending, ir.IntType(1)(1))
            # The transpose left lane 4q + k in group q of vector k.
            vector, group = builder.and_(lane, integer(3)), builder.lshr(lane, integer(2))
            value = builder.load(builder.gep(colors, [builder.add(builder.mul(vector, integer(WIDTH // 4)), group)]))
            for corner in range(4):
                offset = builder.load(builder.gep(offsets, [builder.add(lane, integer(corner // 2 * WIDTH))]))
                spread = repeat(
                    builder, builder.load(builder.gep(shares, [builder.add(lane, integer(corner * WIDTH))]))
                )
                base = builder.mul(builder.add(first, integer(corner % 2)), integer(TEXEL))
                target = address(
                    context, builder, texels, memory, builder.add(builder.zext(offset, integer), base), TEXEL
                )
                added = builder.fmul(value, shuffle(builder, spread, spread, range(TEXEL)))
                builder.store(builder.fadd(builder.load(target, align=4), added), target, align=4)

    return types.void(texels, types.int64, types.int64, types.int64, place, color), build
