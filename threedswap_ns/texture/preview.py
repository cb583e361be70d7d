"""Looks that are only for looking at: a quick stand-in for a material, a highlight and a checker."""

import colorsys
import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster.harmonics import rgb_to_sh
from threedswap_ns.shading.light import lit
from threedswap_ns.texture.material import light_for, material_swatch
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.scene import PlainScene, Scene

HIGHLIGHT = 1.0, 0.1, 0.6
"""The pink that shows which part of a scene is the object."""
_HIGHLIGHT_SHARE = 0.6
_SIDE = 768
"""Of a preview's texture."""
_SQUARES, _SQUARE_SIDE = 32, 32
_SATURATION, _DARKENING, _GREY = 0.8, 0.6, 0.92
"""Of the checker: its hues, the brightness that they lose from top to bottom, and the squares between them."""


class MaterialPreview:
    """A material projected along the three axes, which is quick enough to follow a slider. Its joins show."""

    def __init__(self, scene: Scene, photo: Float[Tensor, "h w 3or4"]) -> None:
        texels, swatch = scene.texels, material_swatch(scene, photo, MaterialParameters())
        swatch.colors[~swatch.usable] = swatch.colors[swatch.usable].mean(0)
        self.scene, self._swatch = scene, torch.from_numpy(swatch.colors).to(scene.texture).permute(2, 0, 1)[None]
        side = min(_SIDE, texels.size)
        self._coarseness = texels.size / side
        lines = ((torch.arange(side, device=scene.texture.device) + 0.5) * self._coarseness).long()
        shown = texels.nearest.view(texels.size, -1)[lines][:, lines]
        (x, y, z), normals = (texels.positions[shown] / texels.width).unbind(-1), texels.smooth_normals[shown]
        axis, (east, north, up) = normals.abs().argmax(-1), normals.sign().unbind(-1)
        across = torch.where(axis == 0, y * east, torch.where(axis == 1, -x * north, x))
        self._places = torch.stack([across, torch.where(axis == 2, -y * up, -z)], -1)
        self._shown = shown

    def laid(self, parameters: MaterialParameters) -> Scene:
        swatch, size = self._swatch, self._places.new_tensor(self._swatch.shape[:1:-1])
        if (factor := parameters.scale / self._coarseness) < 1:
            swatch = F.interpolate(swatch, (size * factor).ceil().int().tolist()[::-1], mode="area")
        cos, sin = math.cos(math.radians(parameters.rotation)), math.sin(math.radians(parameters.rotation))
        grid = self._places @ (size.new_tensor([[cos, sin], [-sin, cos]]) * 2 / (size * parameters.scale))
        colors = F.grid_sample(swatch, grid[None], padding_mode="reflection", align_corners=False)[0]
        return self.scene.wearing(lit(colors.permute(1, 2, 0), light_for(self.scene, parameters)[self._shown]))


def highlighted(scene: PlainScene) -> PlainScene:
    """With the object in pink."""
    surfels = scene.plain().surfels
    colors = surfels.features_dc.lerp(
        rgb_to_sh(scene.labels.new_tensor(HIGHLIGHT)), _HIGHLIGHT_SHARE * scene.labels[:, None]
    )
    return PlainScene(replace(surfels, features_dc=colors), scene.labels)


def checker(device: torch.device) -> Float[Tensor, "size size 3"]:
    """Squares whose hue follows u and whose brightness follows v, so that stretch and seams both show."""
    steps = torch.arange(_SQUARES)
    hues = torch.tensor([colorsys.hsv_to_rgb(step / _SQUARES, _SATURATION, 1) for step in range(_SQUARES)])
    colors = hues * (1 - _DARKENING * steps / _SQUARES)[:, None, None]
    squares = colors.where(((steps + steps[:, None]) % 2 == 0)[..., None], _GREY)
    return squares.repeat_interleave(_SQUARE_SIDE, 0).repeat_interleave(_SQUARE_SIDE, 1).to(device)
