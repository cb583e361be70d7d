"""Lay a photo of a material on the object."""

import numpy as np
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.progress import Progress, silent
from threedswap_ns.shading.light import lit, multiply_mask, shading_at
from threedswap_ns.texture.courses import courses_of_swatch
from threedswap_ns.texture.limits import check_memory
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.quilt import quilt
from threedswap_ns.texture.scene import Scene
from threedswap_ns.texture.swatch import FAINTEST, Swatch

_SPAN = 0.45
"""The width that a material's photo covers, over the square root of the object's area."""


def check_material(photo: Float[Tensor, "h w 3or4"]) -> None:
    if photo.shape[2] == 4 and photo[..., 3].max() <= FAINTEST:
        raise UserError("The material is transparent all over. Give a photo that shows it.")


def material_swatch(scene: Scene, photo: Float[Tensor, "h w 3or4"], parameters: MaterialParameters) -> Swatch:
    width = _SPAN * parameters.scale * float(np.sqrt(scene.surface.areas.sum())) / scene.texels.width
    check_material(photo)
    swatch = Swatch.of_photo(photo.contiguous().cpu().numpy(), width, parameters.rotation)
    if not swatch.usable.any():
        raise UserError("Too little of the material is opaque. Give a photo that shows more of it.")
    return swatch


def grow_material(
    scene: Scene, photo: Float[Tensor, "h w 3or4"], parameters: MaterialParameters, progress: Progress = silent
) -> Float[Tensor, "k 3"]:
    """The material's own colour at each texel. On level surfaces its rows run along the object's length."""
    parameters.check()
    check_memory(len(scene.texture), "material")
    offsets = scene.surface.centres[:, :2] - scene.surface.centres[:, :2].mean(0)
    right = np.append(np.linalg.eigh(offsets.T @ offsets)[1][:, 1], 0)
    swatch = material_swatch(scene, photo, parameters)
    courses = courses_of_swatch(*scene.texels.on_host, swatch.colors, swatch.usable, right)
    return quilt(scene.texels, swatch, right, progress, courses=courses)


def light_for(scene: Scene, parameters: MaterialParameters) -> Float[Tensor, "k 1"]:
    if parameters.light == "multiply":
        light = multiply_mask(scene.captured_colors())
    else:
        light = shading_at(scene.texels, scene.shading) * (-parameters.grooves * scene.grooves).exp_()
    return light.sub_(1).mul_(parameters.shading).add_(1)


def light_colors(scene: Scene, colors: Float[Tensor, "k 3"], parameters: MaterialParameters) -> Scene:
    """The scene wearing unlit colours under its own light."""
    return scene.wearing(scene.texels.to_image(lit(colors, light_for(scene, parameters))))


def lay_material(
    scene: Scene, photo: Float[Tensor, "h w 3or4"], parameters: MaterialParameters, progress: Progress = silent
) -> Scene:
    return light_colors(scene, grow_material(scene, photo, parameters, progress), parameters)
