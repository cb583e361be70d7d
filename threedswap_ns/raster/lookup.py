"""How a pixel's hits read the texture, forward and backward. The CPU and CUDA drivers share all of it.

The surfels of one surface send a ray to nearly the same texel. So a pixel's first hit begins a *bundle*, the hits that
land near it join that, and the texture is read once, at their weighted mean. Any other hit reads it alone.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.hit import Hit, Reals
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Condition, Real, select, whole
from threedswap_ns.raster.memory import read_corners
from threedswap_ns.raster.vectors import Triple, dot, plus, times

_TINY = np.float32(1e-12)

# A bundle is its first hit's u and v and the side of that hit's level, then three sums over its hits: the weight, and
# the weight times the offset from the first in u and in v.
U, V, SIZE, WEIGHT, SUM_U, SUM_V = range(6)
BUNDLE = 6


class Texture(NamedTuple):
    """A mipmap, as the drivers take it."""

    texels: Float[Tensor, "texels 4"]
    side: int
    """Of the finest level. Zero if there is none."""
    reach: float
    """Of a bundle."""


@inlined
def hit_uv(surfel: Reals, hit: Hit) -> tuple[Real, Real]:
    """Texture-GS's efficient UV mapping: φ(μ) + J (hit − μ)."""
    u = surfel[at.S] + surfel[at.SU] * hit.u + surfel[at.SV] * hit.v
    return u, surfel[at.T] + surfel[at.TU] * hit.u + surfel[at.TV] * hit.v


@inlined
def hit_uv_backward(surfel: Reals, hit: Hit, gs: Real, gt: Real) -> tuple[Reals, Real, Real]:
    """From the gradients of `hit_uv` to those of the record's S to TV, then of the hit's u and v."""
    gu, gv = gs * surfel[at.SU] + gt * surfel[at.TU], gs * surfel[at.SV] + gt * surfel[at.TV]
    return (gs, gt, gs * hit.u, gs * hit.v, gt * hit.u, gt * hit.v), gu, gv


@inlined
def cell(place: Real, size: Real) -> tuple[Real, Real, Real]:
    """The first of the two texels around a place, the share of the second, and its slope. The border repeats."""
    position, last = place * size - HALF, size - ONE
    inside = select(position > ZERO, min(position, last), ZERO)
    first = min(whole(inside), last - ONE)
    return first, inside - first, select((position > ZERO) & (position < last), size, ZERO)


@inlined
def sample(texels: Array, side: int, u: Real, v: Real, size: Real) -> tuple[Triple, Triple, Triple]:
    """The bilinear colour in the level of that size, and its slopes along u and v. `side` is the finest level's."""
    (x, fx, x_slope), (y, fy, y_slope) = cell(u, size), cell(v, size)
    a, b, c, d = read_corners(texels, side, size, x, y)
    top_slope, bottom_slope = plus(b, a, -ONE), plus(d, c, -ONE)
    top = plus(a, top_slope, fx)
    down = plus(plus(c, bottom_slope, fx), top, -ONE)
    across = plus(top_slope, plus(bottom_slope, top_slope, -ONE), fy)
    return plus(top, down, fy), times(across, x_slope), times(down, y_slope)


@inlined
def sample_worth(texels: Array, side: int, u: Real, v: Real, size: Real, grad: Triple) -> Triple:
    """Each of the three that `sample` gives, times the colour's gradient."""
    color, along_u, along_v = sample(texels, side, u, v, size)
    return dot(color, grad), dot(along_u, grad), dot(along_v, grad)


@inlined
def corner_shares(u: Real, v: Real, size: Real, weight: Real) -> Reals:
    """The size, the first corner's x and y, and how `weight` divides among the four."""
    (x, fx, _), (y, fy, _) = cell(u, size), cell(v, size)
    top, bottom = weight * (ONE - fy), weight * fy
    return size, x, y, top * (ONE - fx), top * fx, bottom * (ONE - fx), bottom * fx


@inlined
def _offsets(bundle: Reals, u: Real, v: Real, weight: Real, reach: Real) -> tuple[Real, Real, Condition, Condition]:
    """How far a hit draws the bundle's mean, whether it does, and whether it is alone. With no reach, all are."""
    du, dv = u - bundle[U], v - bundle[V]
    distance, strong = (abs(du) + abs(dv)) * bundle[SIZE], weight > min(at.FAINT_HIT, reach)
    draws = strong & (distance < reach)
    return select(draws, du, ZERO), select(draws, dv, ZERO), draws, strong & (distance >= reach)


@inlined
def join(bundle: Reals, u: Real, v: Real, size: Real, weight: Real, reach: Real) -> tuple[Reals, Real]:
    """The bundle after a hit, and the hit's weight if it is alone."""
    first = (bundle[WEIGHT] <= at.FAINT_HIT) & (weight > ZERO)
    # A plain `select` becomes a masked store, which the next hit's load must wait for.
    anchor = plus(bundle[0:3], (u - bundle[U], v - bundle[V], size - bundle[SIZE]), select(first, ONE, ZERO))  # type: ignore[arg-type]
    du, dv, _, alone = _offsets(anchor, u, v, weight, reach)
    sums = bundle[WEIGHT] + select(alone, ZERO, weight), bundle[SUM_U] + weight * du, bundle[SUM_V] + weight * dv
    return anchor + sums, select(alone, weight, ZERO)


@inlined
def mean_uv(bundle: Reals) -> tuple[Real, Real]:
    share = ONE / (bundle[WEIGHT] + _TINY)
    return bundle[U] + bundle[SUM_U] * share, bundle[V] + bundle[SUM_V] * share


@inlined
def bundle_worth(texels: Array, side: int, bundle: Reals, grad: Triple) -> Triple:
    """As `sample_worth` at the bundle's mean, with the first carried back along the slopes to the first hit."""
    u, v = mean_uv(bundle)
    worth, along_u, along_v = sample_worth(texels, side, u, v, bundle[SIZE], grad)
    return worth - along_u * (u - bundle[U]) - along_v * (v - bundle[V]), along_u, along_v


@inlined
def member_worth(
    bundle: Reals, shared: Triple, u: Real, v: Real, weight: Real, reach: Real
) -> tuple[Triple, Condition]:
    """What stands for a hit's `sample_worth`, from its bundle's, unless the hit is alone."""
    du, dv, draws, alone = _offsets(bundle, u, v, weight, reach)
    worth = shared[0] + shared[1] * du + shared[2] * dv
    return (worth, select(draws, shared[1], ZERO), select(draws, shared[2], ZERO)), alone
