"""Looks that are only for looking at: a quick stand-in for a material, a highlight and a checker."""

import colorsys
import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster.harmonics import rgb_to_sh
from threedswap_ns.texture.layers import cavities
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import coated, grown_layers, material_swatch
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.scene import PlainScene, Scene

HIGHLIGHT = 1.0, 0.1, 0.6
"""The pink that shows which part of a scene is the object."""
_HIGHLIGHT_SHARE = 0.6
_SIDE = 512
"""Of a preview's texture."""
_SQUARES, _SQUARE_SIDE = 32, 32
_SATURATION, _DARKENING, _GREY = 0.8, 0.6, 0.92
"""Of the checker: its hues, the brightness that they lose from top to bottom, and the squares between them."""


class MaterialPreview:
    """A material projected along the three axes, which is quick enough to follow a slider. Its joins show."""

    def __init__(self, scene: Scene, material: Material) -> None:
        texels, swatch = scene.texels, material_swatch(scene, material, MaterialParameters())
        swatch.colors[~swatch.usable] = swatch.colors[swatch.usable].mean(0)
        planes = swatch.colors if swatch.maps is None else np.dstack([swatch.colors, swatch.maps[..., 2:]])
        self.scene, self._swatch = scene, torch.from_numpy(planes).to(scene.texture).permute(2, 0, 1)[None]
        shown = texels.grid(min(_SIDE, texels.size))
        self._coarseness, self._form = (
            texels.size / len(shown),
            [each[shown.flatten()] for each in (scene.relief(), cavities(scene, 1))],
        )
        (x, y, z), normals = (texels.positions[shown] / texels.width).unbind(-1), texels.smooth_normals[shown]
        axis, (east, north, up) = normals.abs().argmax(-1), normals.sign().unbind(-1)
        across = torch.where(axis == 0, y * east, torch.where(axis == 1, -x * north, x))
        self._places = torch.stack([across, torch.where(axis == 2, -y * up, -z)], -1)

    def laid(self, parameters: MaterialParameters) -> Scene:
        swatch, size = self._swatch, self._places.new_tensor(self._swatch.shape[:1:-1])
        if (factor := parameters.scale / self._coarseness) < 1:
            swatch = F.interpolate(swatch, (size * factor).ceil().int().tolist()[::-1], mode="area")
        cos, sin = math.cos(math.radians(parameters.rotation)), math.sin(math.radians(parameters.rotation))
        grid = self._places @ (size.new_tensor([[cos, sin], [-sin, cos]]) * 2 / (size * parameters.scale))
        grown = F.grid_sample(swatch, grid[None], padding_mode="reflection", align_corners=False)[0].flatten(1).T
        grown = grown if grown.shape[1] == 3 else torch.cat([grown[:, :3], 0 * grown[:, :3], grown[:, 3:]], 1)
        return coated(self.scene, grown_layers(grown, *self._form).view(*grid.shape[:2], -1), parameters)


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
