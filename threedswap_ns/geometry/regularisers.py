"""The losses that make surfels into a solid surface, with their gradients."""

import math
from dataclasses import astuple, dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, TWO, ZERO, Real, select
from threedswap_ns.raster.pixels import centre, for_pixels, read, write
from threedswap_ns.raster.vectors import Triple, dot, plus, sign, times

_TINY = np.float32(1e-12)
_THINNEST = np.float32(1e-6)
"""A relative variance of depth that single precision can no longer tell from none."""
_GAP = np.float32(0.04)
"""A relative spread of depth beyond which the loss levels off: closing the gap at an outline swells the object."""
_MIXED = np.float32(1.25)
"""One plus the relative variance of depth from which a pixel shows two things. Its depth then gives no normal."""
_EDGE = np.float32(1 / 0.1 / 8)
_BACKGROUND = np.float32(0.02)
"""The share of each weight that applies outside the object. Foliage is no smooth surface."""
_SHARP = 2
"""The object's mask may be soft within this many pixels of its outline."""


@dataclass(frozen=True)
class Weights:
    normal: float = 0.0
    """Of 1 − cosine between the blended normal and the supplied one, or else that of the rendered depth."""
    smoothness: float = 0.0
    """Of the normals' differences between neighbours whose colours are alike."""
    distortion: float = 0.0
    """Of the spread of the hits' depths, relative to their mean."""
    outline: float = 0.0
    """Of the object's mask's distance from 0 or 1, away from its outline."""


@inlined
def _three(image: Array, plane: int, y: int, x: int) -> Triple:
    return read(image, plane, y, x), read(image, plane + 1, y, x), read(image, plane + 2, y, x)


@inlined
def _inverse_depth(planes: Array, y: int, x: int) -> Real:
    """One over the mean depth. On a plane it is affine in the pixel's coordinates."""
    return read(planes, at.ALPHA, y, x) / (read(planes, at.MOMENT, y, x) + _TINY)


@inlined
def _mixed(planes: Array, y: int, x: int) -> Real:
    mean = read(planes, at.MOMENT, y, x)
    return read(planes, at.ALPHA, y, x) * read(planes, at.MOMENT + 1, y, x) > _MIXED * mean * mean


@inlined
def _emphasis(planes: Array, y: int, x: int) -> Real:
    return _BACKGROUND + (ONE - _BACKGROUND) * read(planes, at.MASK, y, x)


@inlined
def _around(planes: Array, plane: int, y: int, x: int, reach: int) -> tuple[Real, Real]:
    """The least and the greatest of a pixel and four others."""
    a, b = read(planes, plane, y, x - reach), read(planes, plane, y, x + reach)
    c, d = read(planes, plane, y - reach, x), read(planes, plane, y + reach, x)
    own = read(planes, plane, y, x)
    return min(min(min(a, b), min(c, d)), own), max(max(max(a, b), max(c, d)), own)


@inlined
def _normals(
    y: int,
    x: int,
    planes: Array,
    given: Array,
    slopes: Array,
    loss: Array,
    grad: Array,
    weight: Real,
    fx: Real,
    fy: Real,
    cx: Real,
    cy: Real,
) -> None:
    """Texture-GS's normal loss. `slopes` gets its slopes along the inverse depth and its two differences."""
    blended, alpha = _three(planes, at.NORMAL, y, x), read(planes, at.ALPHA, y, x)
    scale = select(_around(planes, at.ALPHA, y, x, 1)[0] > HALF, weight * _emphasis(planes, y, x), ZERO)
    for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        scale = select(_mixed(planes, y + down, x + across), ZERO, scale)
    px, py = centre(x) - cx, np.float32(y) + HALF - cy
    qx = (_inverse_depth(planes, y, x + 1) - _inverse_depth(planes, y, x - 1)) * HALF
    qy = (_inverse_depth(planes, y + 1, x) - _inverse_depth(planes, y - 1, x)) * HALF
    wanted = (
        _three(given, 0, y, x)
        if given.shape[0]
        else (-fx * qx, -fy * qy, px * qx + py * qy - _inverse_depth(planes, y, x))
    )
    shrink = ONE / math.sqrt(dot(wanted, wanted) + _TINY)
    wanted = times(wanted, shrink)
    cosine = dot(wanted, blended)
    turn = times(plus(blended, wanted, -cosine), ZERO * scale if given.shape[0] else -scale * shrink)
    write(slopes, 0, y, x, -turn[2])
    write(slopes, 1, y, x, (turn[2] * px - turn[0] * fx) * HALF)
    write(slopes, 2, y, x, (turn[2] * py - turn[1] * fy) * HALF)
    write(loss, 0, y, x, scale * (alpha - cosine))
    write(grad, at.ALPHA, y, x, scale)
    for axis in range(3):
        write(grad, at.NORMAL + axis, y, x, -scale * wanted[axis])


@inlined
def _step(planes: Array, photo: Array, y: int, x: int, down: int, across: int, weight: Real) -> tuple[Real, Triple]:
    """Texture-GS's smoothness loss between a pixel and one neighbour, and its slope along the pixel's normal."""
    change = plus(_three(photo, 0, y, x), _three(photo, 0, y + down, x + across), -ONE)
    likeness = max(ONE - (abs(change[0]) + abs(change[1]) + abs(change[2])) * _EDGE, ZERO)  # (1 − t/8)⁸ ≈ exp(−t)
    likeness *= likeness
    likeness *= likeness
    solid = min(read(planes, at.ALPHA, y, x), read(planes, at.ALPHA, y + down, x + across)) > HALF
    emphasis = min(_emphasis(planes, y, x), _emphasis(planes, y + down, x + across))
    scale = select(solid, likeness * likeness * emphasis * weight, ZERO)
    a, b, c = plus(_three(planes, at.NORMAL, y, x), _three(planes, at.NORMAL, y + down, x + across), -ONE)
    return (abs(a) + abs(b) + abs(c)) * scale * HALF, times((sign(a), sign(b), sign(c)), scale)


@inlined
def _surface(
    y: int,
    x: int,
    planes: Array,
    photo: Array,
    slopes: Array,
    loss: Array,
    grad: Array,
    smoothness: Real,
    distortion: Real,
    outline: Real,
) -> None:
    rough, slope = read(planes, 0, y, x) * ZERO, _three(grad, at.NORMAL, y, x)
    for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        more, push = _step(planes, photo, y, x, down, across, smoothness)
        rough, slope = rough + more, plus(slope, push, ONE)
    write(loss, 1, y, x, rough)
    for axis in range(3):
        write(grad, at.NORMAL + axis, y, x, slope[axis])

    alpha, square = read(planes, at.ALPHA, y, x), read(planes, at.MOMENT + 1, y, x)
    over_depth = select(alpha > HALF, ONE / (read(planes, at.MOMENT, y, x) + _TINY), ZERO)
    ratio = alpha * square * over_depth * over_depth
    spread = math.sqrt(max(ratio - ONE, ZERO) + _THINNEST)
    scale = select(alpha > HALF, distortion * _emphasis(planes, y, x), ZERO)
    easing = _GAP / (spread + _GAP)
    g_ratio = scale * easing * easing * HALF / spread
    g_inverse_depth = read(slopes, 0, y, x) + read(slopes, 1, y, x - 1) - read(slopes, 1, y, x + 1)
    g_inverse_depth = (g_inverse_depth + read(slopes, 2, y - 1, x) - read(slopes, 2, y + 1, x)) * over_depth
    write(loss, 2, y, x, scale * spread * easing)
    write(grad, at.MOMENT, y, x, -(g_inverse_depth * alpha + TWO * g_ratio * ratio) * over_depth)
    write(grad, at.MOMENT + 1, y, x, g_ratio * alpha * over_depth * over_depth)
    write(
        grad, at.ALPHA, y, x, read(grad, at.ALPHA, y, x) + g_inverse_depth + g_ratio * square * over_depth * over_depth
    )

    mask, (least, greatest) = read(planes, at.MASK, y, x), _around(planes, at.MASK, y, x, _SHARP)
    g_mask = select(least > HALF, -outline, select(greatest < HALF, outline, ZERO))
    write(loss, 3, y, x, g_mask * select(least > HALF, mask - ONE, mask))
    write(grad, at.MASK, y, x, g_mask)


def surface_losses(
    planes: Float[Tensor, "planes h w"],
    camera: Camera,
    photo: Float[Tensor, "c h w"],
    normals: Float[Tensor, "3 h w"] | None,
    weights: Weights,
    grad: Float[Tensor, "planes h w"],
) -> dict[str, Float[Tensor, ""]]:
    """The weighted terms. Their gradient is written to the planes of `grad` from the normal to alpha."""
    normal, *others = (weight / (camera.width * camera.height) for weight in astuple(weights))
    slopes, loss = planes.new_empty(3, *planes.shape[1:]), planes.new_empty(4, *planes.shape[1:])
    given = slopes[:0] if normals is None else normals
    intrinsics = map(float, (camera.fx, camera.fy, camera.cx, camera.cy))
    for_pixels(_normals, planes, given, slopes, loss, grad, normal, *intrinsics)
    for_pixels(_surface, planes, photo, slopes, loss, grad, *others)
    return dict(zip(vars(weights), loss.flatten(1).sum(1), strict=True))
