"""Turn each surfel into the record that `layout` describes, and carry the record's gradient back."""

import math

import numpy as np

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.harmonics import DC, add_along_basis, direction_gradient, view_color
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, TWO, ZERO, Real
from threedswap_ns.raster.vectors import (
    Quaternion,
    Triple,
    axes,
    axes_gradient,
    dot,
    plus,
    put,
    times,
    to_camera,
    to_world,
    triple,
    unit_quaternion,
)

_EDGE_ON = np.float32(1e-5)
_FAR_OUT = np.float32(1e6)
_MARGIN = np.float32(2)
"""Pixels that the low-pass filter can reach."""
_LONGEST_REACH = np.float32(math.sqrt(-2 * math.log(at.MIN_ALPHA)))
"""In standard deviations."""
TEXELS_PER_PIXEL = np.float32(4)
"""A surfel reads the finest level of the texture that puts no more texels than this in a pixel's area."""
SMALLEST_LEVEL = 16
_QUARTER = np.float32(0.25)


@inlined
def _centre(means: Array, camera: Array, i: int) -> Triple:
    return plus(to_camera(camera, triple(means, i, 0)), (camera[3], camera[7], camera[11]), ONE)


@inlined
def _facing(p: Triple, normal: Triple) -> Real:
    """normal · p, kept off zero."""
    value = dot(normal, p)
    return max(value, _EDGE_ON * p[2]) if value > ZERO else min(value, -_EDGE_ON * p[2])


@inlined
def _beside(offset: Real, depth: Real, radius: Real, focal: Real, centre: Real, size: int) -> bool:
    """Whether a ball lies wholly to one side of the picture along one axis, by a quick test that errs toward no."""
    half = HALF * np.float32(size)
    return abs(focal * offset + (centre - half) * depth) - (half + _MARGIN) * depth > radius * (
        focal + abs(centre - half) + half + _MARGIN
    )


@inlined
def _extent(centre: Real, u: Real, v: Real, depths: Triple, blur: Real, size: int) -> tuple[int, int]:
    """The pixels along one image axis that a disc covers.

    The disc's point (a, b) lies (u·a + v·b) / (depths · (a, b, 1)) from the centre.
    """
    side = np.float32(size)
    clearance = depths[2] * depths[2] - depths[0] * depths[0] - depths[1] * depths[1]
    if clearance > _EDGE_ON * depths[2] * depths[2]:
        middle = -(u * depths[0] + v * depths[1]) / clearance
        half = math.sqrt(middle * middle + (u * u + v * v) / clearance)
        low, high = centre + min(middle - half, -blur), centre + max(middle + half, blur)
    else:
        # The disc reaches behind the camera, so it covers the whole axis unless it lies beside the picture.
        before, after, low, high = centre + _MARGIN, centre - side - _MARGIN, -_FAR_OUT, _FAR_OUT
        if before * depths[2] + math.sqrt((u + before * depths[0]) ** 2 + (v + before * depths[1]) ** 2) < ZERO:
            return 0, 0
        if after * depths[2] - math.sqrt((u + after * depths[0]) ** 2 + (v + after * depths[1]) ** 2) > ZERO:
            return 0, 0
    if not low <= high:
        return 0, 0
    return int(min(max(low + HALF, ZERO), side)), int(min(max(high + HALF, ZERO), side))


@inlined
def project(
    i: int,
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    features_dc: Array,
    features_rest: Array,
    uv_maps: Array,
    labels: Array,
    camera: Array,
    width: int,
    height: int,
    texture_size: int,
    plain_count: int,
    textured_count: int,
    records: Array,
    spans: Array,
) -> None:
    """The counts say how many harmonics each kind of surfel uses."""
    spans[i, at.LEFT] = spans[i, at.RIGHT] = spans[i, at.TOP] = spans[i, at.BOTTOM] = 0
    p = _centre(means, camera, i)
    if not p[2] > at.NEAR:
        return
    su, sv = math.exp(scales[i, 0]), math.exp(scales[i, 1])
    fx, fy, widest = camera[at.FX], camera[at.FY], _LONGEST_REACH * max(su, sv)
    if _beside(p[0], p[2], widest, fx, camera[at.CX], width) | _beside(p[1], p[2], widest, fy, camera[at.CY], height):
        return
    opacity = ONE / (ONE + math.exp(-opacities[i]))
    if not opacity > at.MIN_ALPHA:
        return
    world_u, world_v, world_normal = axes(unit_quaternion(quats, i)[0])
    tu, tv = to_camera(camera, world_u), to_camera(camera, world_v)
    slope_x, slope_y = p[0] / p[2], p[1] / p[2]
    x, y = fx * slope_x + camera[at.CX], fy * slope_y + camera[at.CY]

    reach = TWO * math.log(opacity / at.MIN_ALPHA)
    radius, blur = math.sqrt(reach), math.sqrt(reach / at.LOW_PASS)
    rim_u, rim_v = times(tu, radius * su), times(tv, radius * sv)
    depths = (rim_u[2], rim_v[2], p[2])
    left, right = _extent(
        x, fx * (rim_u[0] - slope_x * rim_u[2]), fx * (rim_v[0] - slope_x * rim_v[2]), depths, blur, width
    )
    top, bottom = _extent(
        y, fy * (rim_u[1] - slope_y * rim_u[2]), fy * (rim_v[1] - slope_y * rim_v[2]), depths, blur, height
    )
    if left >= right or top >= bottom or not su + sv + tu[0] < _FAR_OUT:
        return
    spans[i, at.LEFT], spans[i, at.RIGHT], spans[i, at.TOP], spans[i, at.BOTTOM] = left, right, top, bottom

    normal = to_camera(camera, world_normal)
    facing, step_x, step_y = _facing(p, normal), p[2] / fx, p[2] / fy
    wx, wy = step_x * normal[0] / facing, step_y * normal[1] / facing
    ux, uy = (step_x * tu[0] - dot(tu, p) * wx) / su, (step_y * tu[1] - dot(tu, p) * wy) / su
    vx, vy = (step_x * tv[0] - dot(tv, p) * wx) / sv, (step_y * tv[1] - dot(tv, p) * wy) / sv
    records[i, at.X], records[i, at.Y], records[i, at.WX], records[i, at.WY] = x, y, wx, wy
    records[i, at.UX], records[i, at.UY], records[i, at.VX], records[i, at.VY] = ux, uy, vx, vy
    records[i, at.DEPTH], records[i, at.OPACITY], records[i, at.REACH] = p[2], opacity, reach
    records[i, at.LABEL] = labels[i]
    put(records, i, at.NX, times(normal, -ONE if facing > ZERO else ONE))

    textured = i < uv_maps.shape[0]
    direction = times(to_world(camera, p), ONE / math.sqrt(dot(p, p)))
    color = view_color(features_rest, i, textured_count if textured else plain_count, direction)
    size = 0
    if textured:
        to_s, to_t = triple(uv_maps, i, 0), triple(uv_maps, i, 4)
        s_u, s_v, t_u, t_v = (
            dot(to_s, world_u) * su,
            dot(to_s, world_v) * sv,
            dot(to_t, world_u) * su,
            dot(to_t, world_v) * sv,
        )
        # Seen square on, so that a grazing view stays sharp.
        size = texture_size
        texels = abs(s_u * t_v - s_v * t_u) / (su * sv) * step_x * step_y * np.float32(size * size)
        while texels > TEXELS_PER_PIXEL and size % 2 == 0 and size >= 2 * SMALLEST_LEVEL:
            size, texels = size // 2, texels * _QUARTER
        records[i, at.S] = dot(to_s, triple(means, i, 0)) + uv_maps[i, 3]
        records[i, at.T] = dot(to_t, triple(means, i, 0)) + uv_maps[i, 7]
        records[i, at.SU], records[i, at.SV], records[i, at.TU], records[i, at.TV] = s_u, s_v, t_u, t_v
    else:
        color = plus(color, triple(features_dc, i, 0), DC)
        color = (max(color[0] + HALF, ZERO), max(color[1] + HALF, ZERO), max(color[2] + HALF, ZERO))
    put(records, i, at.RED, color)
    spans[i, at.LEVEL_SIZE] = size


@inlined
def has_gradient(i: int, spans: Array, grads: Array) -> bool:
    return spans[i, at.LEFT] != spans[i, at.RIGHT] and not (
        grads[i, at.OPACITY] == grads[i, at.RED] == grads[i, at.DEPTH] == ZERO
    )


@inlined
def surfel_gradients(
    i: int,
    means: Array,
    quats: Array,
    scales: Array,
    uv_maps: Array,
    camera: Array,
    records: Array,
    grads: Array,
) -> tuple[Triple, Quaternion, tuple[Real, Real], Real, Triple, Triple, Real]:
    """Of the mean, the quaternion, the scales, the opacity and the colour, then the direction and distance of view.

    The mean's leaves out that the colour changes with the direction.
    """
    p = _centre(means, camera, i)
    quaternion, factor = unit_quaternion(quats, i)
    world_u, world_v, world_normal = axes(quaternion)
    tu, tv, normal = to_camera(camera, world_u), to_camera(camera, world_v), to_camera(camera, world_normal)
    su, sv = math.exp(scales[i, 0]), math.exp(scales[i, 1])
    fx, fy, facing, wx, wy = camera[at.FX], camera[at.FY], _facing(p, normal), records[i, at.WX], records[i, at.WY]
    step_x, step_y = p[2] / fx, p[2] / fy

    g_ux, g_uy, g_vx, g_vy = grads[i, at.UX] / su, grads[i, at.UY] / su, grads[i, at.VX] / sv, grads[i, at.VY] / sv
    g_su = -(grads[i, at.UX] * records[i, at.UX] + grads[i, at.UY] * records[i, at.UY])
    g_sv = -(grads[i, at.VX] * records[i, at.VX] + grads[i, at.VY] * records[i, at.VY])
    g_along_u, g_along_v = -(g_ux * wx + g_uy * wy), -(g_vx * wx + g_vy * wy)
    g_wx = (grads[i, at.WX] - g_ux * dot(tu, p) - g_vx * dot(tv, p)) / facing
    g_wy = (grads[i, at.WY] - g_uy * dot(tu, p) - g_vy * dot(tv, p)) / facing
    g_facing = -(g_wx * wx + g_wy * wy) if abs(facing) > _EDGE_ON * p[2] else ZERO
    g_step_x = g_ux * tu[0] + g_vx * tv[0] + g_wx * normal[0]
    g_step_y = g_uy * tu[1] + g_vy * tv[1] + g_wy * normal[1]
    g_x, g_y = grads[i, at.X] / step_x, grads[i, at.Y] / step_y
    g_p = (g_x, g_y, grads[i, at.DEPTH] + g_step_x / fx + g_step_y / fy - (g_x * p[0] + g_y * p[1]) / p[2])
    g_mean = to_world(camera, plus(plus(plus(g_p, tu, g_along_u), tv, g_along_v), normal, g_facing))
    g_u = to_world(camera, plus((g_ux * step_x, g_uy * step_y, ZERO), p, g_along_u))
    g_v = to_world(camera, plus((g_vx * step_x, g_vy * step_y, ZERO), p, g_along_v))
    g_normal = plus((g_wx * step_x, g_wy * step_y, ZERO), p, g_facing)
    g_normal = to_world(camera, plus(g_normal, triple(grads, i, at.NX), -ONE if facing > ZERO else ONE))

    g_color = triple(grads, i, at.RED)
    if i < uv_maps.shape[0]:
        to_s, to_t = triple(uv_maps, i, 0), triple(uv_maps, i, 4)
        g_mean = plus(plus(g_mean, to_s, grads[i, at.S]), to_t, grads[i, at.T])
        g_u = plus(plus(g_u, to_s, grads[i, at.SU] * su), to_t, grads[i, at.TU] * su)
        g_v = plus(plus(g_v, to_s, grads[i, at.SV] * sv), to_t, grads[i, at.TV] * sv)
        g_su += grads[i, at.SU] * records[i, at.SU] + grads[i, at.TU] * records[i, at.TU]
        g_sv += grads[i, at.SV] * records[i, at.SV] + grads[i, at.TV] * records[i, at.TV]
    else:
        g_color = (
            g_color[0] if records[i, at.RED] > ZERO else ZERO,
            g_color[1] if records[i, at.GREEN] > ZERO else ZERO,
            g_color[2] if records[i, at.BLUE] > ZERO else ZERO,
        )
    distance = math.sqrt(dot(p, p))
    g_quaternion = axes_gradient(quaternion, factor, g_u, g_v, g_normal)
    g_opacity = grads[i, at.OPACITY] * records[i, at.OPACITY] * (ONE - records[i, at.OPACITY])
    return g_mean, g_quaternion, (g_su, g_sv), g_opacity, g_color, times(to_world(camera, p), ONE / distance), distance


@inlined
def project_backward(
    i: int,
    means: Array,
    quats: Array,
    scales: Array,
    features_rest: Array,
    uv_maps: Array,
    camera: Array,
    plain_count: int,
    textured_count: int,
    records: Array,
    spans: Array,
    grads: Array,
    grad_means: Array,
    grad_quats: Array,
    grad_scales: Array,
    grad_opacities: Array,
    grad_dc: Array,
    grad_rest: Array,
) -> None:
    """The outputs start at zero."""
    if not has_gradient(i, spans, grads):
        return
    g_mean, g_quaternion, g_scales, grad_opacities[i], g_color, direction, distance = surfel_gradients(
        i, means, quats, scales, uv_maps, camera, records, grads
    )
    count = textured_count
    if i >= uv_maps.shape[0]:
        count = plain_count
        put(grad_dc, i, 0, times(g_color, DC))
    add_along_basis(grad_rest, i, count, direction, g_color)
    put(grad_means, i, 0, plus(g_mean, direction_gradient(features_rest, i, count, direction, g_color), ONE / distance))
    grad_quats[i, 0], grad_quats[i, 1], grad_quats[i, 2], grad_quats[i, 3] = g_quaternion
    grad_scales[i, 0], grad_scales[i, 1] = g_scales
