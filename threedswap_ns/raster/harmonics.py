"""Real spherical harmonics of degrees 1 to 3, in 3DGS's order and signs."""

import math

import numpy as np
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import ONE, TWO, ZERO, Real
from threedswap_ns.raster.vectors import Triple, dot, plus


def _norm(ratio: float) -> np.float32:
    return np.float32(math.sqrt(ratio / math.pi))


DC = _norm(1 / 4)
"""The harmonic of degree 0."""
_A, _B, _C, _D = _norm(3 / 4), _norm(15 / 4), _norm(5 / 16), _norm(15 / 16)
_E, _F, _G, _H, _I = _norm(35 / 32), _norm(105 / 4), _norm(21 / 32), _norm(7 / 16), _norm(105 / 16)
_THREE, _FIVE = np.float32(3), np.float32(5)


def rgb_to_sh(colors: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3"]:
    """The coefficients of degree 0 that give these colours."""
    return (colors - 0.5) / float(DC)


def sh_to_rgb(coefficients: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3"]:
    return coefficients * float(DC) + 0.5


@inlined
def _basis(direction: Triple) -> tuple[Real, ...]:
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    return (
        -_A * y,
        _A * z,
        -_A * x,
        _B * x * y,
        -_B * y * z,
        _C * (_THREE * zz - ONE),
        -_B * x * z,
        _D * (xx - yy),
        -_E * y * (_THREE * xx - yy),
        _F * x * y * z,
        -_G * y * (_FIVE * zz - ONE),
        _H * z * (_FIVE * zz - _THREE),
        -_G * x * (_FIVE * zz - ONE),
        _I * z * (xx - yy),
        -_E * x * (xx - _THREE * yy),
    )


def harmonics_toward(directions: Float[Tensor, "n 3"], degree: int) -> Float[Tensor, "n harmonics"]:
    """From degree 0 up. A surfel's colour is taken along the direction from the camera to it."""
    higher = np.stack(_basis(tuple(directions.cpu().numpy().T)), 1)
    return directions.new_tensor(np.insert(higher, 0, DC, 1)[:, : (degree + 1) ** 2])


@inlined
def _coefficient(rest: Array, row: int, k: int) -> Triple:
    return rest[row, k, 0], rest[row, k, 1], rest[row, k, 2]


@inlined
def view_color(rest: Array, row: int, count: int, direction: Triple) -> Triple:
    """What the first `count` coefficients of a row add to its colour, seen along a unit direction."""
    basis, color = _basis(direction), (ZERO, ZERO, ZERO)
    for k in range(15):
        if k < count:
            color = plus(color, _coefficient(rest, row, k), basis[k])
    return color


@inlined
def add_along_basis(rest: Array, row: int, count: int, direction: Triple, color: Triple) -> None:
    """Add `color` times the basis to the first `count` coefficients of a row, which is how their gradient arises."""
    basis = _basis(direction)
    for k in range(15):
        if k < count:
            rest[row, k, 0], rest[row, k, 1], rest[row, k, 2] = plus(_coefficient(rest, row, k), color, basis[k])


@inlined
def direction_gradient(rest: Array, row: int, count: int, direction: Triple, grad: Triple) -> Triple:
    """Across the direction, from that of `view_color`."""
    x, y, z = direction
    slope = (ZERO, ZERO, ZERO)
    if count >= 3:
        slope = plus(slope, (ZERO, -_A, ZERO), dot(grad, _coefficient(rest, row, 0)))
        slope = plus(slope, (ZERO, ZERO, _A), dot(grad, _coefficient(rest, row, 1)))
        slope = plus(slope, (-_A, ZERO, ZERO), dot(grad, _coefficient(rest, row, 2)))
    if count >= 8:
        slope = plus(slope, (y, x, ZERO), _B * dot(grad, _coefficient(rest, row, 3)))
        slope = plus(slope, (ZERO, z, y), -_B * dot(grad, _coefficient(rest, row, 4)))
        slope = plus(slope, (ZERO, ZERO, TWO * _THREE * z), _C * dot(grad, _coefficient(rest, row, 5)))
        slope = plus(slope, (z, ZERO, x), -_B * dot(grad, _coefficient(rest, row, 6)))
        slope = plus(slope, (x, -y, ZERO), TWO * _D * dot(grad, _coefficient(rest, row, 7)))
    if count >= 15:
        flat, cross, tall, rise = x * x - y * y, TWO * x * y, _FIVE * z * z - ONE, TWO * _FIVE * z
        slope = plus(slope, (cross, flat, ZERO), -_THREE * _E * dot(grad, _coefficient(rest, row, 8)))
        slope = plus(slope, (y * z, x * z, x * y), _F * dot(grad, _coefficient(rest, row, 9)))
        slope = plus(slope, (ZERO, tall, rise * y), -_G * dot(grad, _coefficient(rest, row, 10)))
        slope = plus(slope, (ZERO, ZERO, tall), _THREE * _H * dot(grad, _coefficient(rest, row, 11)))
        slope = plus(slope, (tall, ZERO, rise * x), -_G * dot(grad, _coefficient(rest, row, 12)))
        slope = plus(slope, (TWO * x * z, -TWO * y * z, flat), _I * dot(grad, _coefficient(rest, row, 13)))
        slope = plus(slope, (flat, -cross, ZERO), -_THREE * _E * dot(grad, _coefficient(rest, row, 14)))
    return plus(slope, direction, -dot(slope, direction))
