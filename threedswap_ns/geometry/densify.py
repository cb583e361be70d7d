"""Spend a budget of surfels where the photos ask for them."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from threedswap_ns.geometry.frames import to_frames
from threedswap_ns.raster.render import Surfels

_SHIFT = 0.6
"""Each half moves this many standard deviations, and narrows so that the pair's variance is the parent's."""
_ORDER_BITS = 10
"""Along each axis."""
_HALF_OPACITY = 0.65
"""Halves with the parent's transmittance to this power hide about what it hid, and a solid surface stays solid."""
_MOST_SPLIT = 3
"""No more than one in so many is split at once."""


def split(surfels: Surfels, chosen: Bool[Tensor, "n"]) -> tuple[Surfels, Int[Tensor, "more"]]:
    """Halve the chosen surfels across their longer axis. Also gives each new row's old row."""
    parents = chosen.nonzero()[:, 0]
    halves = surfels[parents]
    longer = torch.nn.functional.one_hot(halves.scales.argmax(1), 2).to(halves.scales)
    shift = (to_frames(halves.quats)[..., :2] @ (_SHIFT * longer * halves.scales.exp())[..., None])[..., 0]
    narrowing = (1 - longer * _SHIFT**2).sqrt().log()
    opacity = 1 - (-halves.opacities).sigmoid() ** _HALF_OPACITY
    halves = replace(halves, scales=halves.scales + narrowing, opacities=opacity.logit(1e-4))
    rows = torch.cat([(~chosen).nonzero()[:, 0], parents, parents])
    both = replace(halves, means=halves.means + shift).join(replace(halves, means=halves.means - shift))
    return surfels[~chosen].join(both), rows


def refine(
    surfels: Surfels, need: Float[Tensor, "n"], useful: Bool[Tensor, "n"], budget: int
) -> tuple[Surfels, Int[Tensor, "more"]]:
    """Drop the surfels that are not useful, and split the neediest toward `budget`. Also gives each row's old row."""
    kept = useful.nonzero()[:, 0]
    need = need[kept]
    count = max(0, min(budget - len(kept), int((need > 0).sum()) // _MOST_SPLIT))
    chosen = torch.zeros_like(need, dtype=torch.bool)
    chosen[need.topk(count).indices] = True
    refined, rows = split(surfels[kept], chosen)
    return refined, kept[rows]


def spatial_order(points: Float[Tensor, "n 3"], fixed: int) -> Int[Tensor, "n"]:
    """Along Morton's curve, but for the first rows. What a picture shows then lies together in memory.

    The points are in viewing distances from the focus. Far ones are drawn in, so that the grid is fine near it.
    """
    inside = points[fixed:] / (1 + points[fixed:].norm(dim=-1, keepdim=True))
    cells = ((inside.nan_to_num() + 1) * 2 ** (_ORDER_BITS - 1)).int().clamp(0, 2**_ORDER_BITS - 1)
    bits = torch.arange(_ORDER_BITS, device=points.device)
    spaced = ((torch.arange(2**_ORDER_BITS, device=points.device)[:, None] >> bits & 1) << 3 * bits).sum(1)
    codes = (spaced[cells] << bits[:3]).sum(1)
    return torch.cat([torch.arange(fixed, device=points.device), fixed + codes.argsort(stable=True)])
