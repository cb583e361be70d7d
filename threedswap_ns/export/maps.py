"""The object's material as the images of glTF's metallic-roughness model."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.shading.coat import COLOR, FINISH, NORMAL, OCCLUSION
from threedswap_ns.texture.layers import layer_image, layers_of
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.texels import Texels, in_pieces


def normal_map(texels: Texels, normals: Float[Tensor, "k 3"]) -> Float[Tensor, "size size 3"]:
    """In tangent space, as glTF and OpenGL read one: red is toward the image's right, and green toward its top."""

    def tangent(rightward: Tensor, outward: Tensor, fine: Tensor) -> Tensor:
        upward = F.normalize(torch.linalg.cross(outward, rightward), dim=-1)
        axes = torch.stack([torch.linalg.cross(upward, outward), upward, outward], 1)
        return (axes * F.normalize(fine, dim=-1)[:, None]).sum(-1) / 2 + 0.5

    rightward = texels.from_image(torch.gradient(texels.to_image(texels.positions), dim=1)[0])
    return texels.to_image(in_pieces(tangent, rightward, texels.normals, normals))


def material_maps(scene: Scene) -> dict[str, Float[Tensor, "size size 3"]]:
    """By the ends of their files' names. `orm` is the occlusion, the roughness and the metalness."""
    return {
        "albedo": layer_image(scene, COLOR),
        "normal": normal_map(scene.texels, layers_of(scene)[:, NORMAL] / 127.5 - 1),
        "orm": torch.cat([layer_image(scene, OCCLUSION), layer_image(scene, FINISH)], -1),
    }
