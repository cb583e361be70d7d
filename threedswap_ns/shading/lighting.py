"""A light as the shading kernels read it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.images import to_linear
from threedswap_ns.raster.packed import pack
from threedswap_ns.raster.pixels import for_pixels
from threedswap_ns.shading import brdf
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.sky import Sky
from threedswap_ns.shading.transport import AMBIENT, BOUNCE, CREASE, LEAN, OPEN, SHUT, SUN
from threedswap_ns.uv.texels import Texels

_TEXELS_PER_EDGE = 2
_ROW = 1024
"""Points are shaded as the pixels of a picture this wide."""
_MOST_RETURNED = 0.8
"""Of the light that a hollow's walls send each other."""


def as_bytes(values: Float[Tensor, "*n"]) -> Tensor:
    return (values * 255).add_(0.5).clamp_(0, 255).byte()


@lru_cache(1)
def _tiles(sky: Sky, device: torch.device) -> Float[Tensor, "texels 4"]:
    return F.pad(sky.prefiltered(), (0, 1)).view(-1, 4).to(device)


@dataclass(frozen=True, eq=False)
class Lighting:
    """The light on an object, with what bounces off that object's own colour. On the host."""

    light: Light
    image: UInt8[Tensor, "side side 12"]
    """Laid out as the texture is: the ambient light, its lean, the open directions and the suns."""
    brightest: float
    """The ambient light's unit."""
    span: float
    """The image's width in the world."""
    mean_color: tuple[float, ...]
    """Linear."""

    @staticmethod
    @lru_cache(2)
    def of(light: Light, texels: Texels, mean_color: tuple[float, ...]) -> Lighting:
        columns, span = light.transport, texels.size * texels.width
        returned = columns[:, SHUT, None].clamp(0, _MOST_RETURNED) * torch.tensor(mean_color)
        ambient = columns[:, AMBIENT : AMBIENT + 3] + columns[:, BOUNCE : BOUNCE + 3] * returned / (1 - returned / 2)
        suns = (columns[:, SUN:CREASE].clamp(min=0) / float(brdf.MOST_SUNLIGHT)).sqrt()
        directions = torch.cat([columns[:, LEAN : LEAN + 3], columns[:, OPEN : OPEN + 3] / 2], 1) / 2 + 0.5
        roots = (ambient / ambient.max()).clamp(min=0).sqrt()
        values = torch.cat([roots, directions, columns[:, OPEN + 3, None] / 2 + 0.25, suns], 1)
        edges = span / math.sqrt(2 * texels.surface.areas.mean())
        grid = texels.grid(min(texels.size, max(2, round(_TEXELS_PER_EDGE * edges))))
        image = as_bytes(texels.from_vertices(values, grid.flatten())).view(*grid.shape, -1).cpu()
        return Lighting(light, image, float(ambient.max()), span, mean_color)

    def arguments(
        self, device: torch.device, roughness: float | None, metallic: float | None, shading: float, smallest: int = 0
    ) -> tuple[Tensor, int, Tensor, Tensor]:
        """The kernels' last four."""
        sky, finish = self.light.sky, (-1 if each is None else each for each in (roughness, metallic))
        singles = *self.mean_color, sky.ground.nan_to_num(-1e9), *finish, shading, self.span, smallest, self.brightest
        suns = torch.cat([sky.sun_directions, sky.sun_colors], 1).flatten()
        numbers = torch.cat([suns, sky.centre, torch.tensor(singles)]).to(device)
        return _packed(self, device), len(self.image), _tiles(sky, device), numbers


@lru_cache(2)
def _packed(lighting: Lighting, device: torch.device) -> Float[Tensor, "texels 4"]:
    return pack(lighting.image.split(3, -1), 1).to(device)


def typical_color(colors: Float[Tensor, "n 3"]) -> tuple[float, ...]:
    """Of sRGB colours, as `Lighting` takes it. It is rounded, so that like materials share one."""
    return tuple(to_linear(colors).mean(0).round(decimals=2).tolist())


def shade_points(
    lights: tuple[Tensor, int, Tensor, Tensor],
    colors: Float[Tensor, "n 3"],
    normals: Float[Tensor, "n 3"],
    finish: Float[Tensor, "n 2"],
    uvs: Float[Tensor, "n 2"],
    positions: Float[Tensor, "n 3"],
    views: Float[Tensor, "n 3"],
) -> Float[Tensor, "n 3"]:
    """From linear colours to sRGB ones. `finish` is the roughness and the metalness. `views` point to the eye."""
    parts, count = (colors.sqrt(), normals, finish, uvs, positions, views), len(colors)
    planes = colors.new_zeros(sum(part.shape[1] for part in parts), -(-count // _ROW), _ROW)
    for plane, part in zip(planes.flatten(1).split([part.shape[1] for part in parts]), parts, strict=True):
        plane[:, :count] = part.T
    if count:
        for_pixels(brdf.shade_point, planes, *lights)
    return planes[:3].flatten(1)[:, :count].T
