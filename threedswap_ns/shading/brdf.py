"""glTF's metallic-roughness model, as kernels: for the pixels of a picture, and for any points of the surface.

Light is linear, and one is the photos' white. Colours that are stored as bytes are the square roots of linear ones.
"""

import math
from typing import Any

import numpy as np

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, TWO, ZERO, Real, anywhere, select, whole
from threedswap_ns.raster.lookup import sample
from threedswap_ns.raster.packed import expect_packed, level_for, sample_packed
from threedswap_ns.raster.pixels import centre, read, write
from threedswap_ns.raster.vectors import Triple, dot, plus, times, to_world

# The numbers that hold for a whole object. A sun is a direction and then a colour. A roughness or a metalness that is
# negative is taken from the maps. SPAN is the maps' width in the world, and BRIGHTEST the ambient light's unit.
SUNS, CENTRE, MEAN_COLOR, GROUND, ROUGHNESS, METALLIC, SHADING, SPAN, SMALLEST, BRIGHTEST = 0, 12, 15, *range(18, 25)
SKY_SIDE, SKY_GRID = 256, 3
"""The sky's octahedral maps, from sharp to rough, lie in a grid of this many each way."""
MOST_SUNLIGHT = np.float32(4)
"""The unit of the share of a sun that arrives, which a dapple takes above one."""
SUN_RADIUS = math.radians(2.5)
"""Wider than the sun's, to allow for a direction that is estimated."""

_DIELECTRIC = np.float32(0.04)
_SUN_ALPHA2, _GRAZING, _TINY = np.float32((SUN_RADIUS / 2) ** 2), np.float32(0.2), np.float32(1e-9)
"""A pixel at the outline spans many normals, so none is taken to be seen at a cosine under the second."""
_SCATTERED = np.float32(2.2)
"""Times α², about the light that leaves after several bounces between facets, over that which leaves after one."""
_KNEE, _HEADROOM = np.float32(0.7), np.float32(0.35)
_TOE, _TOE_SLOPE = np.float32(0.0031308), np.float32(12.92)
_ROOT, _FOURTH_ROOT, _LINEAR, _OFFSET = (np.float32(each) for each in (0.81924, 0.31064, -0.05067, -0.0793))
"""sRGB's curve, to a third of a step, without the power that vectors lack."""
_TILE, _GRID, _ROUGHEST = np.float32(SKY_SIDE), np.float32(SKY_GRID), np.float32(SKY_GRID**2 - 1.001)
_LEAST_SIDE, _MORE_SIDE, _SHRINKING = np.float32(16.25), np.float32(SKY_SIDE - 16), np.float32(1.5)
_LEAST_COVER, _FAR = np.float32(0.004), np.float32(1e6)


@inlined
def _product(a: Triple, b: Triple) -> Triple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def _mix(a: Triple, b: Triple, share: Real) -> Triple:
    return plus(times(a, ONE - share), b, share)


@inlined
def _signed(a: Triple) -> Triple:
    return TWO * a[0] - ONE, TWO * a[1] - ONE, TWO * a[2] - ONE


@inlined
def _unit(a: Triple) -> Triple:
    return times(a, ONE / math.sqrt(dot(a, a) + _TINY))


@inlined
def _three(numbers: Array, first: int) -> Triple:
    return numbers[first], numbers[first + 1], numbers[first + 2]


@inlined
def _rolled_off(linear: Real) -> Real:
    """As a camera does, so that a pale material keeps its form in the sun."""
    excess = max(linear - _KNEE, ZERO)
    return linear - excess * excess / (excess + _HEADROOM)


@inlined
def _encoded(linear: Real) -> Real:
    value = min(max(linear, ZERO), ONE)
    root = math.sqrt(value)
    return select(
        value > _TOE, _ROOT * root + _FOURTH_ROOT * math.sqrt(root) + _LINEAR * value + _OFFSET, _TOE_SLOPE * value
    )


@inlined
def _fresnel(facing: Triple, edge: Real, cosine: Real) -> Triple:
    """Schlick's, rising to `edge`."""
    away = ONE - min(max(cosine, ZERO), ONE)
    square = away * away
    rise = max(edge - facing[0], ZERO), max(edge - facing[1], ZERO), max(edge - facing[2], ZERO)
    return plus(facing, rise, square * square * away)


@inlined
def sky_side(level: Real) -> Real:
    """Of the corner of its tile that a level fills. Rough ones are small, and so stay in the cache."""
    return whole(_LEAST_SIDE + _MORE_SIDE / (ONE + _SHRINKING * level * level))


@inlined
def _in_tile(sky: Array, x: Real, y: Real, level: Real) -> Triple:
    row, side, span = whole((level + HALF) / _GRID), _GRID * _TILE, sky_side(level) - ONE
    u, v = (level - _GRID * row) * _TILE + HALF + span * x, row * _TILE + HALF + span * y
    return sample(sky, SKY_GRID * SKY_SIDE, u / side, v / side, side + ZERO * u)[0]


@inlined
def _sky_toward(sky: Array, numbers: Array, position: Triple, ray: Triple, roughness: Real) -> Triple:
    """A ray that meets the ground reads it where it lands."""
    height = position[2] - numbers[GROUND]
    fall = select(height < _FAR, max(-ray[2], ZERO), ZERO)
    reach = select(fall > ZERO, max(height, ZERO), ONE)
    x, y, z = plus(times(ray, reach), plus(position, _three(numbers, CENTRE), -ONE), fall)
    shrink = ONE / (abs(x) + abs(y) + abs(z) + _TINY)
    fold, half = min(z, ZERO), HALF * shrink
    x, y = HALF + half * (x + select(x < ZERO, fold, -fold)), HALF + half * (y + select(y < ZERO, fold, -fold))
    level = roughness * _ROUGHEST
    sharper = whole(level)
    return _mix(_in_tile(sky, x, y, sharper), _in_tile(sky, x, y, sharper + ONE), level - sharper)


@inlined
def _sun(numbers: Array, first: int, reached: Real, normal: Triple, view: Triple, alpha: Real, f0: Triple) -> Any:
    """What it gives to a white surface, and its highlight: GGX, with Hammon's form of Smith's term."""
    toward = _three(numbers, first)
    half, facing, seen = _unit(plus(view, toward, ONE)), max(dot(normal, toward), ZERO), dot(normal, view)
    light = times(_three(numbers, first + 3), MOST_SUNLIGHT * reached * reached * facing)
    alpha2, cosine = alpha * alpha + _SUN_ALPHA2, dot(normal, half)
    spread = cosine * cosine * (alpha2 - ONE) + ONE
    smith = TWO * facing * seen * (ONE - alpha) + (facing + seen) * alpha + _TINY
    reflected = plus(_fresnel(f0, ONE, dot(view, half)), _product(f0, f0), _SCATTERED * alpha2)
    return light, times(_product(light, reflected), HALF * alpha2 / (spread * spread * smith))


@inlined
def _shade(
    color: Triple, normal: Triple, finish: Triple, u: Real, v: Real, position: Triple, view: Triple, lights: Any
) -> Triple:
    """In sRGB. `finish` starts with the maps' roughness and metalness. `lighting.py` says what `lights` are."""
    lighting, side, sky, numbers = lights
    ambient, lean, open_to, others = sample_packed(lighting, side, u, v, np.float32(side) + ZERO * u)
    roughness = select(numbers[ROUGHNESS] + ZERO * u < ZERO, finish[0], numbers[ROUGHNESS])
    metallic = select(numbers[METALLIC] + ZERO * u < ZERO, finish[1], numbers[METALLIC])
    base, alpha, normal = _product(color, color), roughness * roughness, _unit(normal)
    normal = _unit(plus(normal, view, max(_GRAZING - dot(normal, view), ZERO)))
    seen, f0 = dot(normal, view), _mix((_DIELECTRIC, _DIELECTRIC, _DIELECTRIC), base, metallic)

    ambient = times(_product(ambient, ambient), numbers[BRIGHTEST])
    first, first_highlight = _sun(numbers, SUNS, others[1], normal, view, alpha, f0)
    second, second_highlight = _sun(numbers, SUNS + 6, others[2], normal, view, alpha, f0)
    ambient = times(ambient, max(ONE + dot(_signed(lean), normal), ZERO))
    diffuse = _product(base, plus(plus(ambient, first, ONE), second, ONE))

    # Karis's split sum. A rough lobe leans toward the normal, and the roughest sees what a matte surface does.
    ray = _unit(_mix(plus(times(normal, TWO * seen), view, -ONE), normal, alpha))
    free = min(max(TWO * (others[0] + dot(_signed(open_to), ray)) - HALF, ZERO), ONE)
    own = _product(_three(numbers, MEAN_COLOR), plus(ambient, plus(first, second, ONE), HALF))
    mirrored = _mix(_mix(own, _sky_toward(sky, numbers, position, ray, roughness), free), ambient, alpha * alpha)
    specular = plus(
        plus(_product(mirrored, _fresnel(f0, ONE - roughness, seen)), first_highlight, ONE), second_highlight, ONE
    )
    red, green, blue = plus(specular, diffuse, (ONE - _DIELECTRIC) * (ONE - metallic))
    red, green, blue = _mix(base, (_rolled_off(red), _rolled_off(green), _rolled_off(blue)), numbers[SHADING])
    return _encoded(red), _encoded(green), _encoded(blue)


@inlined
def shade_pixel(
    y: int,
    x: int,
    planes: Array,
    camera: Array,
    maps: Array,
    side: int,
    lighting: Array,
    lighting_side: int,
    sky: Array,
    numbers: Array,
) -> None:
    """The picture has the texture, which holds the material's matte look. Replace that by its look from here."""
    mask, u, v = read(planes, at.MASK, y, x), read(planes, at.UV, y, x), read(planes, at.UV + 1, y, x)
    mask, lights = select(u > ZERO, min(mask, ONE), ZERO), (lighting, lighting_side, sky, numbers)
    if not anywhere(mask > _LEAST_COVER):
        return
    across, down = (centre(x) - camera[at.CX]) / camera[at.FX], (np.float32(y) + HALF - camera[at.CY]) / camera[at.FY]
    ray, depth = to_world(camera, (across, down, ONE)), read(planes, at.MEDIAN, y, x)
    position = plus(to_world(camera, (-camera[3], -camera[7], -camera[11])), ray, depth)
    size = level_for(np.float32(side) + ZERO * u, numbers[SMALLEST], numbers[SPAN] * camera[at.FX] / (depth + _TINY))
    color, normal, finish, matte = sample_packed(maps, side, u, v, size)
    next_u, next_v = read(planes, at.UV, y + 1, x), read(planes, at.UV + 1, y + 1, x)
    expect_packed(maps, side, next_u, next_v, size)
    expect_packed(lighting, lighting_side, next_u, next_v, np.float32(lighting_side) + ZERO * u)
    shaded = _shade(color, _signed(normal), finish, u, v, position, times(_unit(ray), -ONE), lights)
    # Only one hit is shaded, so the outline keeps the matte look, which is blended from all of them.
    share = select(mask > _LEAST_COVER, mask * mask * mask * finish[2], ZERO)
    for c in range(3):
        write(planes, at.COLOR + c, y, x, read(planes, at.COLOR + c, y, x) + share * (shaded[c] - matte[c]))


@inlined
def _three_planes(planes: Array, first: int, y: int, x: int) -> Triple:
    return read(planes, first, y, x), read(planes, first + 1, y, x), read(planes, first + 2, y, x)


@inlined
def shade_point(y: int, x: int, planes: Array, lighting: Array, lighting_side: int, sky: Array, numbers: Array) -> None:
    """The planes are a colour, a normal, a roughness and a metalness, UVs, a position and the way to the eye.

    The result replaces the colour.
    """
    color, normal, finish = (
        _three_planes(planes, 0, y, x),
        _three_planes(planes, 3, y, x),
        _three_planes(planes, 6, y, x),
    )
    position, view = _three_planes(planes, 10, y, x), _unit(_three_planes(planes, 13, y, x))
    lights = lighting, lighting_side, sky, numbers
    shaded = _shade(color, normal, finish, read(planes, 8, y, x), read(planes, 9, y, x), position, view, lights)
    for c in range(3):
        write(planes, c, y, x, shaded[c])
