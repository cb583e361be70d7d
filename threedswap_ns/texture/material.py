"""Lay a material on the object, and light it."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.images import resized
from threedswap_ns.progress import Progress, silent
from threedswap_ns.shading.coat import Coat, surface_layers
from threedswap_ns.shading.drawn import lit, multiply_mask
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.sky import Sky
from threedswap_ns.texture.courses import courses_of_swatch
from threedswap_ns.texture.layers import cavities, layers_of, mixed
from threedswap_ns.texture.limits import check_memory
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.parameters import ROUGHNESS, MaterialParameters, ShadingParameters
from threedswap_ns.texture.quilt import quilt
from threedswap_ns.texture.scene import Scene
from threedswap_ns.texture.swatch import Swatch
from threedswap_ns.uv.texels import in_pieces

_SPAN = 0.45
"""The width that a material's photo covers, over the square root of the object's area."""


def material_swatch(scene: Scene, material: Material, parameters: MaterialParameters) -> Swatch:
    width = _SPAN * parameters.scale * float(np.sqrt(scene.surface.areas.sum())) / scene.texels.width
    maps = None if material.maps is None else material.maps.numpy()
    swatch = Swatch.of_photo(material.colors.contiguous().cpu().numpy(), width, parameters.rotation, maps)
    if not swatch.usable.any():
        raise UserError("Too little of the material is opaque. Give a photo that shows more of it.")
    return swatch


def grow_material(
    scene: Scene, material: Material, parameters: MaterialParameters, progress: Progress = silent
) -> Float[Tensor, "k 3or9"]:
    """As `quilt` gives it. On level surfaces its rows run along the object's length."""
    parameters.check()
    check_memory(len(scene.texture), material.work)
    if material.is_plain:
        return material.colors[0].to(scene.texture).expand_as(scene.texels.positions)
    offsets = scene.surface.centres[:, :2] - scene.surface.centres[:, :2].mean(0)
    right = np.append(np.linalg.eigh(offsets.T @ offsets)[1][:, 1], 0)
    swatch = material_swatch(scene, material, parameters)
    courses = courses_of_swatch(*scene.texels.on_host, swatch.colors, swatch.usable, right)
    return quilt(scene.texels, swatch, right, progress, courses=courses)


def grown_layers(
    grown: Float[Tensor, "n 3or9"], normals: Float[Tensor, "n 3"], cavities: Float[Tensor, "n 1"]
) -> UInt8[Tensor, "n layers"]:
    """A material's, on a surface that has those normals and cavities."""
    if grown.shape[1] == 3:
        return surface_layers(grown, normals, grown.new_tensor([ROUGHNESS, 0]).expand(len(grown), 2), cavities)
    return surface_layers(grown[:, :3], normals + grown[:, 3:6], grown[:, 6:8], cavities * grown[:, 8:])


def current_light(scene: Scene) -> Light:
    """An environment stays when the material changes."""
    return scene.coat.lighting.light if scene.coat else scene.own_light


def coated(
    scene: Scene, layers: UInt8[Tensor, "side side layers"], parameters: ShadingParameters, sky: Sky | None = None
) -> Scene:
    light = scene.own_light.under(sky, scene.surface) if sky else current_light(scene)
    coat, texture = Coat.of(layers, scene.texels, light, parameters.roughness, parameters.metallic, parameters.shading)
    return replace(scene, light=scene.own_light).wearing(texture, coat)


def coated_part(scene: Scene, layers: UInt8[Tensor, "k layers"], region: Float[Tensor, "k"]) -> Scene:
    """The rest stays as it is."""
    texels = scene.texels
    if region.min() == 1:
        return coated(scene, texels.to_image(layers), ShadingParameters())
    whole = coated(scene, texels.to_image(mixed(layers_of(scene), layers, region[:, None])), ShadingParameters())
    assert whole.coat
    shares = texels.to_image(region[:, None])
    covered = (
        shares
        if scene.coat is None
        else shares.maximum(resized(scene.coat.maps.coverage.to(shares) / 255, texels.size))
    )
    texture = scene.texture.lerp(whole.texture, covered)
    return replace(scene, texture=texture, light=whole.light, coat=whole.coat.without(1 - covered))


def light_material(
    scene: Scene, grown: Float[Tensor, "k 3or9"], parameters: ShadingParameters, sky: Sky | None = None
) -> Scene:
    """The scene wearing what `grow_material` gave, under its own light or that sky."""
    if parameters.light == "multiply":
        if sky:
            raise UserError("With `light` set to multiply the photos' own light stays. Leave out `environment`.")
        light = multiply_mask(scene.captured_colors()).sub_(1).mul_(parameters.shading).add_(1)
        return scene.wearing(scene.texels.to_image(lit(grown[:, :3], light)))
    layers = in_pieces(grown_layers, grown, scene.relief(parameters.grooves), cavities(scene, parameters.grooves))
    return coated(scene, scene.texels.to_image(layers), parameters, sky)


def lay_material(
    scene: Scene,
    material: Material,
    parameters: MaterialParameters,
    progress: Progress = silent,
    sky: Sky | None = None,
) -> Scene:
    return light_material(scene, grow_material(scene, material, parameters, progress), parameters, sky)


def refinish(scene: Scene, roughness: float | None, metallic: float | None, sky: Sky | None = None) -> Scene:
    """What the object wears now, with another roughness or metalness, or under another sky."""
    parameters = MaterialParameters(
        roughness=roughness, metallic=metallic, shading=scene.coat.shading if scene.coat else 1
    )
    parameters.check()
    return coated(scene, scene.texels.to_image(layers_of(scene)), parameters, sky)
