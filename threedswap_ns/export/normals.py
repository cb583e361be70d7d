"""The object's fine normals as a tangent-space normal map."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.uv.mesh import Surface
from threedswap_ns.uv.texels import Texels


def normal_map(surface: Surface, normals: Float[Tensor, "side side 3"]) -> Float[Tensor, "side side 3"]:
    """As glTF and OpenGL read one: red is toward the image's right, and green toward its top."""
    texels = Texels.of(surface, len(normals), normals.device)
    rightward = texels.from_image(torch.gradient(texels.to_image(texels.positions), dim=1)[0])
    upward = F.normalize(torch.linalg.cross(texels.normals, rightward), dim=-1)
    axes = torch.stack([torch.linalg.cross(upward, texels.normals), upward, texels.normals], 1)
    return texels.to_image((axes * texels.from_image(normals)[:, None]).sum(-1) / 2 + 0.5)
