"""How much of a sky reaches each vertex, past the object's own parts and off them. It is worked out on the host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.shading.brdf import SUN_RADIUS
from threedswap_ns.shading.directions import round_about, spread_evenly
from threedswap_ns.shading.occlusion import Occluder
from threedswap_ns.shading.sky import SUNS, Sky
from threedswap_ns.uv.mesh import Mesh

# A vertex's row. AMBIENT is the radiance that the panorama gives to a white surface there. Another normal n gets that
# times 1 + LEAN·n. OPEN is how far a direction is unblocked, as a vector and then an offset.
# SHUT is the share of the view that the object itself fills, and BOUNCE the light on those parts. Then come how much
# of each sun arrives, and the share of all light that creases finer than the mesh let through.
AMBIENT, LEAN, OPEN, SHUT, BOUNCE, SUN = 0, 3, 6, 10, 11, 14
CREASE = SUN + SUNS
DIRECTIONS = spread_evenly(160)
_BLUR, _SUN_RAYS = 1.0, 4
"""In edges of the mesh, to hide how few the rays are."""
_PAST_TERMINATOR = 0.25
"""The cosine beyond the edge of a sun's light up to which a bump may still catch it."""
_PIECE = 4096


@dataclass(frozen=True, eq=False)
class Receiver:
    """A mesh, and what its vertices see."""

    mesh: Mesh

    @cached_property
    def points(self) -> Float[Tensor, "v 3"]:
        return torch.from_numpy(self.mesh.vertices).float()

    @cached_property
    def normals(self) -> Float[Tensor, "v 3"]:
        return torch.from_numpy(self.mesh.normals).float()

    @cached_property
    def occluder(self) -> Occluder:
        return Occluder(self.mesh)

    @cached_property
    def blockers(self) -> Int[Tensor, "v d"]:
        return self.occluder.blockers(self.points, self.normals, DIRECTIONS)

    def blur(self, values: Float[Tensor, "v c"], reach: float) -> Float[Tensor, "v c"]:
        return torch.from_numpy(self.mesh.diffuse(values.double().numpy(), np.ones(len(values)), reach)).float()

    def sunlit(self, direction: Float[Tensor, "3"]) -> Float[Tensor, "v"]:
        rays = round_about(direction, SUN_RADIUS / 2, _SUN_RAYS)
        free = (self.occluder.blockers(self.points, self.normals, rays) < 0).float().mean(1)
        return free * ramp(self.normals @ direction, -_PAST_TERMINATOR, 0)


def cosine_weights(normals: Float[Tensor, "n 3"]) -> Float[Tensor, "n d"]:
    """The share of a matte surface's light that comes from each of the directions."""
    return F.normalize((normals @ DIRECTIONS.T).clamp(min=0), 1, dim=1)


def sunlight(sky: Sky, normals: Float[Tensor, "n 3"], reached: Float[Tensor, "n suns"]) -> Float[Tensor, "n 3"]:
    return ((normals @ sky.sun_directions.T).clamp(min=0) * reached) @ sky.sun_colors


def _from_panorama(sky: Sky, points: Tensor, normals: Tensor, blockers: Tensor) -> Float[Tensor, "n 11"]:
    """The columns up to SHUT."""
    weights, free = cosine_weights(normals), (blockers < 0).float()
    arriving = sky.toward(points, DIRECTIONS) * free[..., None]
    ambient = (weights[:, None] @ arriving)[:, 0]
    pull = (arriving.mean(2) * (weights > 0)) @ DIRECTIONS * (4 / len(DIRECTIONS))
    lean = (pull - normals * (pull * normals).sum(1, keepdim=True)) / (ambient.mean(1, keepdim=True) + 1e-4)
    terms, upper = F.pad(DIRECTIONS, (0, 1), value=1), (weights > 0).float()
    gram = (upper @ (terms[:, :, None] * terms[:, None]).flatten(1)).view(-1, 4, 4) + 0.1 * torch.eye(4)
    shut = torch.linalg.solve(gram, (upper * (1 - free)) @ terms)
    return torch.cat([ambient, lean, torch.eye(4)[3] - shut, (weights * (1 - free)).sum(1, keepdim=True)], 1)


def transport(receiver: Receiver, sky: Sky) -> Float[Tensor, "v columns"]:
    pieces = zip(*(each.split(_PIECE) for each in (receiver.points, receiver.normals, receiver.blockers)), strict=True)
    columns = torch.cat([_from_panorama(sky, *piece) for piece in pieces])
    suns = torch.stack([receiver.sunlit(direction) for direction in sky.sun_directions], 1)
    direct = columns[:, :3] + sunlight(sky, receiver.normals, suns)
    weights = cosine_weights(receiver.normals) * (receiver.blockers >= 0)
    gathered = F.embedding_bag(receiver.blockers.clamp(min=0), direct, per_sample_weights=weights, mode="sum")
    bounce = (gathered + 0.01 * direct) / (columns[:, SHUT, None] + 0.01)
    return F.pad(receiver.blur(torch.cat([columns, bounce, suns], 1), _BLUR), (0, 1), value=1)
