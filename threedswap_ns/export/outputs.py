"""What the rasteriser drew as the images that nerfstudio and the API give."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real, select
from threedswap_ns.raster.pixels import for_pixels, read, write
from threedswap_ns.raster.render import pack_camera
from threedswap_ns.raster.vectors import dot, plus, times, to_world, triple
from threedswap_ns.texture.scene import PlainScene, Scene

_TINY = np.float32(1e-12)
_LAST = np.float32(1.001)
"""From a map's side to the last place that has a texel after it."""
_CHANNELS = {"rgb": 3, "depth": 1, "normals": 3, "accumulation": 1, "object_mask": 1, "uv": 3}


@inlined
def _present(y: int, x: int, planes: Array, camera: Array, background: Array, farthest: Real, shown: Array) -> None:
    alpha, mask, depth = read(planes, at.ALPHA, y, x), read(planes, at.MASK, y, x), read(planes, at.MEDIAN, y, x)
    normal = to_world(
        camera, (read(planes, at.NORMAL, y, x), read(planes, at.NORMAL + 1, y, x), read(planes, at.NORMAL + 2, y, x))
    )
    shrink = HALF / math.sqrt(dot(normal, normal) + _TINY)
    for c in range(3):
        color = read(planes, at.COLOR + c, y, x) + (ONE - alpha) * background[c]
        write(shown, c, y, x, min(max(color, ZERO), ONE))
        write(shown, 4 + c, y, x, (normal[c] * shrink + HALF) * alpha)
    write(shown, 3, y, x, select(depth > ZERO, depth, farthest))
    write(shown, 7, y, x, alpha)
    write(shown, 8, y, x, min(mask, ONE))
    for c in range(2):
        write(shown, 9 + c, y, x, select(mask > HALF, min(max(read(planes, at.UV + c, y, x), ZERO), ONE), ZERO))
    write(shown, 11, y, x, alpha * ZERO)


@inlined
def _look_up_normal(pixel: int, planes: Array, normals: Array, shown: Array) -> None:
    """A blend of surfels' normals leans toward the camera, and has none of the fine detail."""
    if planes[at.MASK, pixel] > HALF and planes[at.UV, pixel] > ZERO:
        side = np.float32(normals.shape[0])
        u, v = planes[at.UV, pixel] * side - HALF, planes[at.UV + 1, pixel] * side - HALF
        u, v = min(max(u, ZERO), side - _LAST), min(max(v, ZERO), side - _LAST)
        column, row = int(u), int(v)
        u, v = u - np.float32(column), v - np.float32(row)
        upper, lower = normals[row], normals[row + 1]
        first = plus(times(triple(upper, column, 0), ONE - u), triple(upper, column + 1, 0), u)
        second = plus(times(triple(lower, column, 0), ONE - u), triple(lower, column + 1, 0), u)
        normal = plus(times(first, ONE - v), second, v)
        shrink = HALF / math.sqrt(dot(normal, normal) + _TINY)
        for c in range(3):
            shown[4 + c, pixel] = (normal[c] * shrink + HALF) * planes[at.ALPHA, pixel]


def model_outputs(
    scene: PlainScene, camera: Camera, background: Float[Tensor, "3"], kept: Bool[Tensor, "n"] | None = None
) -> dict[str, Float[Tensor, "h w c"]]:
    """Normals are in the world, as (n + 1) / 2. UVs have a third channel of zeros, so that they show as colours."""
    picture = scene.render(camera, kept)
    planes = picture.planes
    shown = planes.new_empty(sum(_CHANNELS.values()), camera.height, camera.width)
    for_pixels(_present, planes, pack_camera(camera), background.to(planes), float(picture.depth.max()), shown)
    if isinstance(scene, Scene) and scene.normals is not None:
        launch(_look_up_normal, camera.height * camera.width, planes.flatten(1), scene.normals, shown.flatten(1))
    parts = torch.split(shown, list(_CHANNELS.values()))
    return {name: part.permute(1, 2, 0) for name, part in zip(_CHANNELS, parts, strict=True)}
