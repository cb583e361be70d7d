"""What happens where a pixel's ray meets a surfel, forward and backward. The CPU and CUDA drivers share all of it.

`surfel` is a tuple of a record's floats. Every `Real` is a block of pixels on a CPU and one on CUDA.
"""

from typing import NamedTuple

import numpy as np

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, TWO, ZERO, Condition, Real, select
from threedswap_ns.raster.vectors import dot, triple

Reals = tuple[Real, ...]
_TINY = np.float32(1e-6)
_TAYLOR = tuple(np.float32((-1 / 32) ** k / factorial) for k, factorial in enumerate((1, 1, 2, 6, 24)))


class Hit(NamedTuple):
    dx: Real
    dy: Real
    u: Real
    v: Real
    depth_ratio: Real
    """The centre's depth over the hit's."""
    distance: Real
    """Squared, in standard deviations."""
    on_plane: Condition
    """False where the low-pass filter is wider than the surfel. Such a hit is at the surfel's centre."""
    lands: Condition


@inlined
def read_surfel(records: Array, i: int) -> Reals:
    first = triple(records, i, 0) + triple(records, i, 3) + triple(records, i, 6) + triple(records, i, 9)
    rest = triple(records, i, 12) + triple(records, i, 15) + triple(records, i, 18) + triple(records, i, 21)
    return first + rest + (records[i, at.REACH],)


@inlined
def intersect(surfel: Reals, x: Real, y: Real, transmittance: Real) -> Hit:
    """Texture-GS's ray-Gaussian intersection, for the pixel centred at (x, y)."""
    dx, dy = x - surfel[at.X], y - surfel[at.Y]
    w = ONE + surfel[at.WX] * dx + surfel[at.WY] * dy
    inverse = ONE / w
    u = (surfel[at.UX] * dx + surfel[at.UY] * dy) * inverse
    v = (surfel[at.VX] * dx + surfel[at.VY] * dy) * inverse
    along, across = u * u + v * v, at.LOW_PASS * (dx * dx + dy * dy)
    on_plane = (along <= across) & (w > _TINY)
    distance = select(on_plane, along, across)
    lands = (distance < surfel[at.REACH]) & (transmittance > at.MIN_TRANSMITTANCE)
    kept = on_plane & lands
    return Hit(
        dx, dy, select(kept, u, ZERO), select(kept, v, ZERO), select(kept, inverse, ONE), distance, on_plane, lands
    )


@inlined
def falloff(hit: Hit) -> Real:
    """exp(-distance / 2) to within 4e-6, as the sixteenth power of a Taylor series, and zero for a miss."""
    d = hit.distance
    value = (_TAYLOR[0] + _TAYLOR[1] * d) + d * d * (_TAYLOR[2] + d * (_TAYLOR[3] + _TAYLOR[4] * d))
    value = value * value
    value = value * value
    value = value * value
    return select(hit.lands, value * value, ZERO)


@inlined
def coverage(surfel: Reals, gaussian: Real) -> Real:
    return min(gaussian * surfel[at.OPACITY], at.MAX_ALPHA)


@inlined
def is_median(hit: Hit, transmittance: Real) -> Condition:
    """Of the hits for which this holds, the last is the median."""
    return hit.lands & (transmittance > HALF)


@inlined
def features(surfel: Reals, hit: Hit) -> Reals:
    """What the hit adds to each summed plane but alpha, before weighting and without the texture."""
    depth, color = hit.depth_ratio * surfel[at.DEPTH], (surfel[at.RED], surfel[at.GREEN], surfel[at.BLUE])
    return color + (surfel[at.NX], surfel[at.NY], surfel[at.NZ], depth, depth * depth, surfel[at.LABEL])  # noqa: RUF005


@inlined
def worth(values: Reals, grad: Reals) -> Real:
    """How the loss changes with the weight of something that has these features."""
    geometry = dot(values[3:6], grad[3:6]) + dot(values[6:9], grad[6:9])  # type: ignore[arg-type]
    return dot(values[0:3], grad[0:3]) + geometry  # type: ignore[arg-type]


@inlined
def hit_backward(
    surfel: Reals,
    hit: Hit,
    gaussian: Real,
    transmittance: Real,
    behind: Real,
    texel_worth: Real,
    gu: Real,
    gv: Real,
    grad: Reals,
) -> tuple[Reals, Reals, Real]:
    """The gradients of the record's first sixteen floats, then of LABEL and ABSGRAD, then the next `behind`.

    Hits come front to back. `behind` is the worth of this hit and all later ones, each times its weight.
    """
    alpha = coverage(surfel, gaussian)
    weight, values = alpha * transmittance, features(surfel, hit)
    own = worth(values, grad) + grad[at.ALPHA] + texel_worth
    behind = behind - own * weight
    g_opacity = select(alpha < at.MAX_ALPHA, (own * transmittance - behind / (ONE - alpha)) * gaussian, ZERO)
    g_spread = -g_opacity * surfel[at.OPACITY]
    g_depth = weight * (grad[at.MOMENT] + TWO * grad[at.MOMENT + 1] * values[at.MOMENT]) * hit.depth_ratio
    gu = select(hit.on_plane, (gu + g_spread * hit.u) * hit.depth_ratio, ZERO)
    gv = select(hit.on_plane, (gv + g_spread * hit.v) * hit.depth_ratio, ZERO)
    gw = select(hit.on_plane, -(gu * hit.u + gv * hit.v + g_depth * values[at.MOMENT]), ZERO)
    g_blur = select(hit.on_plane, ZERO, g_spread * at.LOW_PASS)
    gx = -(gu * surfel[at.UX] + gv * surfel[at.VX] + gw * surfel[at.WX] + g_blur * hit.dx)
    gy = -(gu * surfel[at.UY] + gv * surfel[at.VY] + gw * surfel[at.WY] + g_blur * hit.dy)
    shape = (gx, gy, gu * hit.dx, gu * hit.dy, gv * hit.dx, gv * hit.dy, gw * hit.dx, gw * hit.dy, g_depth, g_opacity)
    look = (weight * grad[0], weight * grad[1], weight * grad[2], weight * grad[3], weight * grad[4], weight * grad[5])
    return shape + look, (weight * grad[at.MASK], abs(gx) + abs(gy)), behind
