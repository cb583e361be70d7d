"""One kernel takes each surfel that a picture showed from its record's gradient to its new values.

Gradients of all the surfels are never stored: writing and reading them back would cost more than working them out.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.harmonics import DC, add_along_basis
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import ONE, TWO, ZERO, Real
from threedswap_ns.raster.project import has_gradient, surfel_gradients
from threedswap_ns.raster.render import Rasterization
from threedswap_ns.raster.vectors import dot, times

MOMENTUM, MEMORY = np.float32(0.9), np.float32(0.995)
"""Adam's β₁ and β₂."""
_FLOOR = np.float32(1e-26)
_SATURATED = np.float32(1e-3)
"""Texture-GS's 0/1 loss lets go of an opacity this near to either end."""
_HARMONIC_GAIN = np.float32(math.sqrt(3) / DC)
"""With it, a coefficient moves by about its rate, as it would under Adam."""

# A surfel's row of the optimiser's state. Adam's two moments of the thirteen values come first: the mean, the
# quaternion, the scales, the opacity and the colour. Rows begin at different steps and skip some, so each has its own
# corrections for bias. The harmonics' gradient is the colour's times the basis, so they share one second moment, and
# have no first.
VALUES = 13
MEAN_BIAS, SQUARE_BIAS, COLOR_SQUARE, ABSGRAD_SUM, VISIBLE_COUNT, RATE = range(2 * VALUES, 2 * VALUES + 6)
STATE = 2 * VALUES + 6


class Rates(NamedTuple):
    means: float
    """In distances from the camera."""
    quats: float
    scales: float
    opacities: float
    features_dc: float
    features_rest: float
    object_features_rest: float
    opacity_loss: float = 0.0
    """The weight for each of the object's surfels of Texture-GS's 0/1 loss, ln o + ln(1 − o)."""
    object_share: float = 1.0
    """Of the first five rates, for the object's surfels."""


@inlined
def _adam(state: Array, i: int, k: int, grad: Real, floor: Real) -> Real:
    mean = MOMENTUM * state[i, k] + (ONE - MOMENTUM) * grad
    square = MEMORY * state[i, VALUES + k] + (ONE - MEMORY) * grad * grad
    state[i, k], state[i, VALUES + k] = mean, square
    return mean / math.sqrt(square + floor)


@inlined
def _descend(
    i: int,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    features_dc: Array,
    features_rest: Array,
    uv_maps: Array,
    camera: Array,
    harmonics: int,
    records: Array,
    spans: Array,
    grads: Array,
    state: Array,
    rates: tuple[Real, ...],
) -> None:
    if not has_gradient(i, spans, grads):
        return
    g_mean, g_quat, g_scales, g_opacity, g_color, direction, distance = surfel_gradients(
        i, means, quats, scales, uv_maps, camera, records, grads
    )
    opacity = records[i, at.OPACITY]
    if _SATURATED < opacity < ONE - _SATURATED:
        g_opacity += rates[7] * records[i, at.LABEL] * (ONE - TWO * opacity)
    mean_bias = MOMENTUM * state[i, MEAN_BIAS] + (ONE - MOMENTUM)
    square_bias = MEMORY * state[i, SQUARE_BIAS] + (ONE - MEMORY)
    color_square = MEMORY * state[i, COLOR_SQUARE] + (ONE - MEMORY) * dot(g_color, g_color)
    state[i, MEAN_BIAS], state[i, SQUARE_BIAS], state[i, COLOR_SQUARE] = mean_bias, square_bias, color_square
    state[i, ABSGRAD_SUM] += grads[i, at.ABSGRAD]
    state[i, VISIBLE_COUNT] += ONE

    rate, floor = state[i, RATE] * math.sqrt(square_bias) / mean_bias, _FLOOR * square_bias
    rate *= ONE + (rates[8] - ONE) * records[i, at.LABEL]
    for k in range(3):
        means[i, k] -= rate * rates[0] * distance * _adam(state, i, k, g_mean[k], floor)
    for k in range(4):
        quats[i, k] -= rate * rates[1] * _adam(state, i, 3 + k, g_quat[k], floor)
    for k in range(2):
        scales[i, k] -= rate * rates[2] * _adam(state, i, 7 + k, g_scales[k], floor)
    opacities[i] -= rate * rates[3] * _adam(state, i, 9, g_opacity, floor)
    if i >= uv_maps.shape[0]:
        for k in range(3):
            features_dc[i, k] -= rate * rates[4] * _adam(state, i, 10 + k, g_color[k] * DC, floor)
    own = rates[6] if records[i, at.LABEL] > ZERO else rates[5]
    step = times(g_color, -own * _HARMONIC_GAIN * math.sqrt(square_bias / (color_square + floor)))
    add_along_basis(features_rest, i, harmonics, direction, step)


def descend(
    drawn: Rasterization, grads: Float[Tensor, "n record"], state: Float[Tensor, "n state"], rates: Rates, rows: int
) -> None:
    """Move the first `rows` of the surfels that were drawn, in place."""
    view = drawn.uv_maps, drawn.camera, drawn.harmonics[0], drawn.records, drawn.spans
    launch(_descend, rows, *vars(drawn.surfels).values(), *view, grads, state, tuple(map(np.float32, rates)))
