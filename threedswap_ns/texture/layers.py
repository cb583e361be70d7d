"""What the object is made of, without the light: a material's own maps, and elsewhere its albedo."""

from functools import lru_cache

from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.images import resized, to_linear, to_srgb
from threedswap_ns.shading.coat import FINISH, surface_layers
from threedswap_ns.shading.fit import BURNT_OUT
from threedswap_ns.shading.transport import CREASE
from threedswap_ns.texture.parameters import ROUGHNESS
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.texels import in_pieces

_GAMMA = 2.2
_NEARLY_BURNT = 0.9 * BURNT_OUT


def cavities(scene: Scene, grooves: float) -> Float[Tensor, "k 1"]:
    """The share of light that reaches into the object's creases and grooves."""
    creases = scene.texels.from_vertices(scene.own_light.transport[:, CREASE:])
    return creases.mul_((-_GAMMA * grooves * scene.grooves).exp_())


def _from_texture(scene: Scene) -> UInt8[Tensor, "k layers"]:
    texels, light = scene.texels, scene.own_light

    def divided(colors: Tensor, captured: Tensor, grooves: Tensor, normals: Tensor, occlusion: Tensor) -> Tensor:
        colors, (arriving, pale) = to_linear(colors), captured.split(3, 1)
        albedo = colors / (arriving * (-_GAMMA * grooves).exp())
        albedo = albedo.lerp(albedo.maximum(pale), ramp(colors, _NEARLY_BURNT, BURNT_OUT))
        finish = colors.new_tensor([ROUGHNESS, 0]).expand(len(colors), 2)
        return surface_layers(to_srgb(albedo), normals, finish, occlusion)

    colors, captured = texels.from_image(scene.texture), texels.from_vertices(light.captured)
    return in_pieces(divided, colors, captured, scene.grooves, scene.relief(), cavities(scene, 1))


def mixed(under: UInt8[Tensor, "k layers"], over: UInt8[Tensor, "k layers"], shares: Float[Tensor, "k 1"]) -> Tensor:
    return in_pieces(lambda a, b, share: a.float().lerp_(b.float(), share).round_().byte(), under, over, shares)


@lru_cache(1)
def layers_of(scene: Scene) -> UInt8[Tensor, "k layers"]:
    coat, texels = scene.coat, scene.texels
    if coat is None:
        return _from_texture(scene)

    def listed(image: Tensor) -> Tensor:
        image = image if len(image) == texels.size else resized(image.float(), texels.size).round_().byte()
        return texels.from_image(image.to(texels.places.device))

    layers, coverage = listed(coat.maps.layers), listed(coat.maps.coverage)
    for column, value in zip(layers[:, FINISH].T, (coat.roughness, coat.metallic), strict=True):
        if value is not None:
            column.fill_(round(255 * value))
    if coverage.min() == 255:
        return layers
    return mixed(_from_texture(scene), layers, coverage / 255)


def layer_image(scene: Scene, which: slice) -> Float[Tensor, "size size c"]:
    return scene.texels.to_image(layers_of(scene)[:, which].contiguous()) / 255
