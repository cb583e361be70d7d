"""A register of floats as one Numba value, so that a CPU kernel works on several pixels at a time.

`Lanes` take the arithmetic of a scalar. A function written for one pixel therefore serves a CUDA thread as it stands,
and a CPU vector too.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.imputils import lower_builtin, lower_cast
from numba.extending import intrinsic, models, overload, register_model, type_callable

from threedswap_ns.raster.kernel import FAST_MATH
from threedswap_ns.raster.shared import INLINED

Real = Any
"""One float32 for each pixel in hand: `Lanes` on a CPU and a scalar on CUDA."""
Condition = Any
"""The result of comparing `Real`s."""

WIDTH = 16 if "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES) else 8
"""Lanes that are wider than the registers would spill to memory."""
ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
FLOATS, INDEX = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)
VECTOR = f"v{WIDTH}f32"
"""`FLOATS`, in the names of LLVM's intrinsics."""
_FLAGS = sorted(FAST_MATH)


class Lanes(types.Type):
    """`WIDTH` float32 values."""


class Mask(types.Type):
    """`WIDTH` truth values."""


lanes, mask = Lanes("lanes"), Mask("mask")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), WIDTH)))


def shuffle(builder: Any, first: Any, second: Any, picks: Sequence[int]) -> Any:
    """Emit the vector of the picked elements of `first` followed by `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks)))


def repeat(builder: Any, scalar: Any) -> Any:
    """Emit a vector that is `scalar` in every lane."""
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, WIDTH), None), scalar, INDEX(0))
    return shuffle(builder, single, single, [0] * WIDTH)


def call(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    """Emit a call to one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@lower_cast(types.Number, Lanes)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return repeat(builder, context.cast(builder, value, source, types.float32))


def _define_binary(function: Any, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> Any:
        known = all(kind == operand or isinstance(kind, types.Number) for kind in (a, b))
        return result if known and operand in (a, b) else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(
            builder, *(context.cast(builder, *pair, operand) for pair in zip(args, signature.args, strict=True))
        )

    type_callable(function)(lambda context: typer)
    vector = type(operand)
    for kinds in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(function, *kinds)(build)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a: lanes if a == lanes else None)
    lower_builtin(function, Lanes)(lambda context, builder, signature, args: emit(builder, *args))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_binary(_function, lanes, lanes, lambda ir_, a, b, op=_instruction: getattr(ir_, op)(a, b, flags=_FLAGS))
for _function, _sign in {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}.items():
    _define_binary(_function, lanes, mask, lambda ir_, a, b, sign=_sign: ir_.fcmp_ordered(sign, a, b))
for _function, _sign in {min: "<", max: ">"}.items():
    _define_binary(
        _function, lanes, lanes, lambda ir_, a, b, sign=_sign: ir_.select(ir_.fcmp_ordered(sign, a, b), a, b)
    )
_define_binary(operator.and_, mask, mask, lambda ir_, a, b: ir_.and_(a, b))
_define_unary(operator.neg, lambda ir_, a: ir_.fneg(a))
for _function, _name in {abs: "fabs", math.sqrt: "sqrt"}.items():
    _define_unary(_function, lambda ir_, a, name=_name: call(ir_, f"llvm.{name}.{VECTOR}", FLOATS, [a]))


def vectorised(vector_form: Callable[..., Any], *marks: type) -> Callable[[Any], Any]:
    """Decorate the scalar form of a function, which CUDA runs, with the form that a CPU runs on vectors.

    With `marks`, a CPU takes the vector form only when an argument has one of those types.
    """

    def register(scalar_form: Any) -> Any:
        def forward(*args: Any) -> Any:
            return vector_form(*args)

        def choose(*args: Any) -> Any:
            return forward if not marks or any(isinstance(arg, marks) for arg in args) else scalar_form

        overload(scalar_form, jit_options={"forceinline": True, "_nrt": False}, strict=False, target="cpu")(choose)
        INLINED.append(scalar_form)
        return scalar_form

    return register


@intrinsic
def _select(context: Any, condition: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            args[0], context.cast(builder, args[1], a, lanes), context.cast(builder, args[2], b, lanes)
        )

    return lanes(condition, a, b), build


@vectorised(_select, Mask)
def select(condition: Condition, a: Real, b: Real) -> Real:
    return a if condition else b


@intrinsic
def _floor(context: Any, value: Any) -> Any:
    return lanes(lanes), lambda context, builder, signature, args: call(builder, f"llvm.floor.{VECTOR}", FLOATS, args)


@vectorised(_floor)
def whole(value: Real) -> Real:
    """The whole part of a value that is not negative."""
    return np.float32(np.int32(value))


@intrinsic
def spread(context: Any, value: Any) -> Any:
    """`value` in every lane."""
    return lanes(value), lambda context, builder, signature, args: context.cast(builder, args[0], value, lanes)


@intrinsic
def lane_numbers(context: Any) -> Any:
    """0, 1, 2 and so on."""
    return lanes(), lambda *_: ir.Constant(FLOATS, [float(lane) for lane in range(WIDTH)])


@intrinsic
def bits(context: Any, condition: Any) -> Any:
    """A mask as an integer, with the first lane in the lowest bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), build


@intrinsic
def _any(context: Any, condition: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(args[0], ir.IntType(WIDTH)))

    return types.boolean(mask), build


@vectorised(_any)
def anywhere(condition: Condition) -> bool:
    return condition


@intrinsic
def add_each(context: Any, first: Any, second: Any) -> Any:
    """The sums of two tuples of lanes, element by element."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args), strict=True)
        return context.make_tuple(builder, first, [builder.fadd(a, b, flags=_FLAGS) for a, b in pairs])

    return first(first, second), build


def totals(builder: Any, vectors: Sequence[Any]) -> Any:
    """Emit the vector whose k-th lane is the sum across `vectors[k]`, and zero where there is none."""
    # Shuffles within groups of four lanes are the cheapest, so those come first, while there are many to do.
    within = [start + pick for start in range(0, WIDTH, 4) for pick in (0, 2, WIDTH, WIDTH + 2)]
    between = [start + pick for start in range(0, 2 * WIDTH, 8) for pick in range(4)]
    level = [*vectors, *[ir.Constant(FLOATS, None)] * (WIDTH - len(vectors))]
    while len(level) > 1:
        picks, step = (within, 1) if len(level) > WIDTH // 4 else (between, 4)
        level = [
            builder.fadd(shuffle(builder, a, b, picks), shuffle(builder, a, b, [pick + step for pick in picks]))
            for a, b in zip(level[::2], level[1::2], strict=True)
        ]
    return level[0]
