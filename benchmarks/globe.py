"""The scene of the kernels' benchmarks: an opaque textured sphere that fills half of the frame."""

import math

import torch

from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import Surfels, TextureBinding

DISTANCE = 3.0
SPREAD = 0.66
"""As in a trained object's shell."""


def globe(count: int, width: int, height: int, device: str = "cpu") -> tuple[Surfels, TextureBinding, Camera]:
    index, generator = torch.arange(count, dtype=torch.float64), torch.Generator().manual_seed(0)
    z, turn = 1 - (2 * index + 1) / count, index * math.pi * (3 - math.sqrt(5))
    x, y = (1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin()
    means, quats = torch.stack([x, y, z], -1), torch.nn.functional.normalize(torch.stack([1 + z, -y, x, 0 * z], -1))
    scales = torch.full((count, 2), math.log(SPREAD * math.sqrt(4 * math.pi / count)))
    harmonics = torch.randn(count, 16, 3, generator=generator)
    values = means, quats, scales, torch.full((count,), 4.6), harmonics[:, 0], 0.02 * harmonics[:, 1:]
    uv_maps = torch.tensor([[0, 0.49, 0, 0.5], [0, 0, -0.49, 0.5]], device=device).repeat(count, 1, 1)
    binding = TextureBinding(uv_maps, Mipmap.of(torch.rand(1024, 1024, 3, generator=generator).to(device)))
    focal = math.sqrt(width * height / 2 / math.pi * (DISTANCE**2 - 1))
    eye = torch.tensor([DISTANCE, 0, 0], device=device)
    camera = Camera.look_at(eye, 0 * eye, focal=focal, width=width, height=height)
    return Surfels(*(value.to(device, torch.float32).contiguous() for value in values)), binding, camera
