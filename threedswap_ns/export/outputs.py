"""What the rasteriser drew as the images that nerfstudio and the API give."""

import math
from collections import UserDict
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.harmonics import rgb_to_sh
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real, select
from threedswap_ns.raster.lookup import sample
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.pixels import for_pixels, read, write
from threedswap_ns.raster.render import RenderOutputs, TextureBinding, pack_camera, render
from threedswap_ns.raster.vectors import dot, to_world
from threedswap_ns.shading.coat import COLOR, FINISH, NORMAL
from threedswap_ns.texture.layers import layer_image
from threedswap_ns.texture.scene import PlainScene, Scene

_TINY = np.float32(1e-12)
_CHANNELS = {"rgb": 3, "depth": 1, "normals": 3, "accumulation": 1, "object_mask": 1, "uv": 3}
_LAYERS = {
    "albedo": COLOR,
    "roughness": slice(FINISH.start, FINISH.start + 1),
    "metallic": slice(FINISH.start + 1, FINISH.stop),
}


class Outputs(UserDict[str, Any]):
    """An output that costs a further pass is made when it is first read."""

    def __getitem__(self, name: str) -> Float[Tensor, "h w c"]:
        if callable(self.data[name]):
            self.data[name] = self.data[name]()
        return self.data[name]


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


@lru_cache(1 + len(_LAYERS))
def _layer(scene: Scene, name: str) -> Mipmap:
    if name == "normals":
        return Mipmap.of(
            scene.texels.to_image(scene.relief() / 2 + 0.5) if scene.coat is None else layer_image(scene, NORMAL)
        )
    return Mipmap.of(layer_image(scene, _LAYERS[name]).expand(-1, -1, 3))


@inlined
def _look_up(y: int, x: int, planes: Array, texels: Array, side: int, found: Array) -> None:
    u = read(planes, at.UV, y, x)
    value = sample(texels, side, u, read(planes, at.UV + 1, y, x), np.float32(side) + ZERO * u)[0]
    for c in range(3):
        write(found, c, y, x, value[c])


def _fine_normals(scene: Scene, picture: RenderOutputs, blended: Float[Tensor, "h w 3"]) -> Float[Tensor, "h w 3"]:
    """A blend of surfels' normals leans toward the camera, and has none of the fine detail."""
    mipmap, found = _layer(scene, "normals"), torch.empty_like(picture.planes[:3])
    for_pixels(_look_up, picture.planes, mipmap.texels, mipmap.size, found)
    normals = (F.normalize(found.sub_(0.5), dim=0) / 2 + 0.5) * picture.alpha
    return normals.permute(1, 2, 0).where(((picture.mask > 0.5) & (picture.uv[..., 0] > 0))[..., None], blended)


def _draw_layer(scene: PlainScene, camera: Camera, kept: Bool[Tensor, "n"] | None, name: str) -> Float[Tensor, "h w c"]:
    """Black off the object, and all over until it has its texture."""
    channels = 3 if name == "albedo" else 1
    if not isinstance(scene, Scene) or scene.shading is None:
        return scene.labels.new_zeros(camera.height, camera.width, channels)
    black = replace(scene.surfels, features_dc=rgb_to_sh(torch.zeros_like(scene.surfels.means)))
    binding = TextureBinding(scene.uv_maps, _layer(scene, name))
    return (
        render(black if kept is None else black.only(kept), camera, binding, sh_degree=0)
        .rgb[..., :channels]
        .clamp(0, 1)
    )


def model_outputs(
    scene: PlainScene, camera: Camera, background: Float[Tensor, "3"], kept: Bool[Tensor, "n"] | None = None
) -> Outputs:
    """Normals are in the world, as (n + 1) / 2. UVs have a third channel of zeros, so that they show as colours."""
    picture = scene.render(camera, kept)
    planes = picture.planes
    shown = planes.new_empty(sum(_CHANNELS.values()), camera.height, camera.width)
    for_pixels(_present, planes, pack_camera(camera), background.to(planes), float(picture.depth.max()), shown)
    parts = torch.split(shown, list(_CHANNELS.values()))
    outputs = Outputs({name: part.permute(1, 2, 0) for name, part in zip(_CHANNELS, parts, strict=True)})
    if isinstance(scene, Scene) and scene.normals is not None:
        outputs["normals"] = partial(_fine_normals, scene, picture, outputs["normals"])
    outputs.update({name: partial(_draw_layer, scene, camera, kept, name) for name in _LAYERS})
    return outputs
