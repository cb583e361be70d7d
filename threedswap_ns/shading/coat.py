"""A material that lies on the object, and is shaded for each pixel after the surfels have been drawn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from threedswap_ns.images import resized, to_linear
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.packed import pack, smallest_level
from threedswap_ns.raster.pixels import for_pixels
from threedswap_ns.raster.render import RenderOutputs, pack_camera
from threedswap_ns.shading.brdf import shade_pixel
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.lighting import Lighting, as_bytes, shade_points, typical_color
from threedswap_ns.uv.texels import Texels, in_pieces

COLOR, NORMAL, FINISH, OCCLUSION, LAYERS = slice(0, 3), slice(3, 6), slice(6, 8), slice(8, 9), 9
"""The layers of a surface, each from 0 to 1: its base colour in sRGB, its normal in the world, its roughness and
metalness, and the share of light that reaches into its pores and grooves."""
_LARGEST = 2048
"""Of the maps that are shaded. Finer detail comes from the texture."""
_SAMPLES = 100


def _reduced(image: UInt8[Tensor, "size size c"], side: int) -> UInt8[Tensor, "side side c"]:
    if len(image) == side:
        return image
    parts = (
        cv2.resize(part.contiguous().numpy(), (side, side), interpolation=cv2.INTER_AREA) for part in image.split(3, -1)
    )
    return torch.cat([torch.from_numpy(part).view(side, side, -1) for part in parts], -1)


def _colors(layers: Float[Tensor, "n layers"], shading: float) -> Float[Tensor, "n 3"]:
    return to_linear(layers[:, COLOR]) * (1 + shading * (layers[:, OCCLUSION] - 1))


@dataclass(frozen=True, eq=False)
class Maps:
    """On the host, and laid out as the texture is."""

    layers: UInt8[Tensor, "size size layers"]
    matte: UInt8[Tensor, "size size 3"]
    """Their look at a roughness of one, which the scene's texture was given."""
    coverage: UInt8[Tensor, "size size 1"]
    """Paint and later edits take the material's place."""


@lru_cache(1)
def _roots(layers: UInt8[Tensor, "size size layers"], side: int, shading: float) -> UInt8[Tensor, "side side 3"]:
    rows = _reduced(layers, side).flatten(0, 1)
    return in_pieces(lambda some: as_bytes(_colors(some / 255, shading).sqrt()), rows).view(side, side, 3)


@lru_cache(2)
def _packed(maps: Maps, shading: float, device: torch.device) -> tuple[Tensor, int]:
    side = min(len(maps.layers), _LARGEST)
    layers, coverage = _reduced(maps.layers, side), _reduced(maps.coverage, side)
    finish = torch.cat([layers[..., FINISH], coverage], -1)
    return pack([_roots(maps.layers, side, shading), layers[..., NORMAL], finish, _reduced(maps.matte, side)]).to(
        device
    ), side


def _shade(
    lights: tuple[Tensor, int, Tensor, Tensor],
    layers: UInt8[Tensor, "n layers"],
    shading: float,
    *place: Float[Tensor, "n 2or3"],
) -> Float[Tensor, "n 3"]:
    """`place` is the UVs, the positions and the ways to the eye."""
    values = layers / 255
    return shade_points(lights, _colors(values, shading), 2 * values[:, NORMAL] - 1, values[:, FINISH], *place)


@dataclass(frozen=True, eq=False)
class Coat:
    maps: Maps
    lighting: Lighting
    roughness: float | None = None
    metallic: float | None = None
    """These two override the maps."""
    shading: float = 1.0

    @staticmethod
    def of(
        layers: UInt8[Tensor, "side side layers"],
        texels: Texels,
        light: Light,
        roughness: float | None,
        metallic: float | None,
        shading: float,
    ) -> tuple[Coat, Float[Tensor, "side side 3"]]:
        """With the texture to go under it."""
        step = len(layers) // _SAMPLES + 1
        lighting = Lighting.of(light, texels, typical_color(layers[::step, ::step, COLOR].flatten(0, 1) / 255))
        lights = lighting.arguments(layers.device, 1.0, metallic, shading)

        def matte(some: UInt8[Tensor, "n layers"], rows: Int[Tensor, "n"]) -> Tensor:
            places, positions = (each.index_select(0, rows) for each in (texels.places, texels.positions))
            return _shade(lights, some, shading, texels.uvs(places), positions, some[:, NORMAL] / 127.5 - 1)

        texture = in_pieces(matte, layers.flatten(0, 1), texels.grid(len(layers)).flatten())
        texture = texture.reshape(*layers.shape[:2], 3).contiguous()
        maps = Maps(layers.cpu(), as_bytes(texture).cpu(), torch.full((*layers.shape[:2], 1), 255, dtype=torch.uint8))
        return Coat(maps, lighting, roughness, metallic, shading), texture

    def draw(self, picture: RenderOutputs, camera: Camera) -> None:
        """In place."""
        packed, side = _packed(self.maps, self.shading, picture.planes.device)
        lights = self.lighting.arguments(
            packed.device, self.roughness, self.metallic, self.shading, smallest_level(side)
        )
        for_pixels(shade_pixel, picture.planes, pack_camera(camera), packed, side, *lights)

    def sheen(
        self, uvs: Float[Tensor, "n 2"], positions: Float[Tensor, "n 3"], views: Float[Tensor, "d 3"]
    ) -> Float[Tensor, "n d 3"]:
        """What `draw` adds to the texture at those points, seen from each of those directions."""
        column, row = (uvs.cpu() * len(self.maps.layers)).long().clamp(0, len(self.maps.layers) - 1).T
        layers, matte, coverage = (image[row, column].to(uvs.device) for image in vars(self.maps).values())
        lights = self.lighting.arguments(uvs.device, self.roughness, self.metallic, self.shading)
        looks = [_shade(lights, layers, self.shading, uvs, positions, view.expand_as(positions)) for view in views]
        return (torch.stack(looks, 1) - matte[:, None] / 255) * (coverage[:, None] / 255)

    def without(self, region: Float[Tensor, "side side 1"]) -> Coat:
        kept = self.maps.coverage * (1 - resized(region, len(self.maps.coverage)).cpu())
        return replace(self, maps=replace(self.maps, coverage=kept.round_().byte()))


def surface_layers(
    colors: Float[Tensor, "n 3"],
    normals: Float[Tensor, "n 3"],
    finish: Float[Tensor, "n 2"],
    occlusion: Float[Tensor, "n 1"],
) -> UInt8[Tensor, "n layers"]:
    return as_bytes(torch.cat([colors, F.normalize(normals, dim=-1) / 2 + 0.5, finish, occlusion], 1))
