"""Ways to lay out the sphere of directions. z is up."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def spread_evenly(count: int) -> Float[Tensor, "n 3"]:
    height, turn = 1 - (2 * torch.arange(count) + 1) / count, torch.arange(count) * math.pi * (3 - math.sqrt(5))
    return torch.stack([(1 - height**2).sqrt() * turn.cos(), (1 - height**2).sqrt() * turn.sin(), height], -1)


def panorama_directions(height: int) -> Float[Tensor, "height 2*height 3"]:
    """As Blender lays out an environment texture: +x is in the middle, and +y to its left."""
    polar = (torch.arange(height)[:, None] + 0.5) * math.pi / height
    turn = math.pi - (torch.arange(2 * height) + 0.5) * math.pi / height
    return torch.stack([polar.sin() * turn.cos(), polar.sin() * turn.sin(), polar.cos().expand(-1, 2 * height)], -1)


def solid_angles(height: int) -> Float[Tensor, "height 1 1"]:
    """Of the pixels in each row of a panorama."""
    return ((torch.arange(height) + 0.5) * math.pi / height).sin()[:, None, None] * (math.pi / height) ** 2


def in_panorama(panorama: Float[Tensor, "h w c"], directions: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n c"]:
    """The directions may have any length."""
    x, y, z = directions.reshape(-1, 3).unbind(-1)
    grid = torch.stack([torch.atan2(-y, x) / math.pi, torch.atan2(torch.hypot(x, y), z) * 2 / math.pi - 1], -1)
    found = F.grid_sample(panorama.permute(2, 0, 1)[None], grid[None, None], "bilinear", "border", False)
    return found[0, :, 0].T.reshape(*directions.shape[:-1], -1)


def octahedral_directions(side: int) -> Float[Tensor, "side side 3"]:
    """The upper half is the diamond in the middle. The outer pixels lie on the folds, so look-ups have no seams."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="ij")
    z = 1 - x.abs() - y.abs()
    return F.normalize(torch.stack([x + x.sign() * z.clamp(max=0), y + y.sign() * z.clamp(max=0), z], -1), dim=-1)


def round_about(direction: Float[Tensor, "3"], angle: float, count: int) -> Float[Tensor, "count 3"]:
    """On a cone round it."""
    first = F.normalize(torch.linalg.cross(direction, torch.eye(3)[direction.abs().argmin()]), dim=0)
    turns = torch.arange(count)[:, None] * 2 * math.pi / count
    ring = turns.cos() * first + turns.sin() * torch.linalg.cross(direction, first)
    return math.cos(angle) * direction + math.sin(angle) * ring
