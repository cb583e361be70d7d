"""The first surfels: from sparse points, and from the masks' visual hull or else matches between photos."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.capture.capture import Cloud
from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.frames import make_surfels, principal_frames
from threedswap_ns.geometry.poses import focus, look_up, spread_out, viewing_distance
from threedswap_ns.geometry.stereo import FARTHEST, Match, confirmed, match
from threedswap_ns.raster.render import Surfels

_FEWEST = 50
_HULL_VIEWS, _HULL_SIDE = 48, 128
"""The photos that carve the hull, and the side at which they are matched."""
_MATCHED_VIEWS, _MATCHED_SIDE = 100, 192
"""The same for photos without alpha."""
_NEIGHBOURS = 10
"""The points whose plane a first surfel lies in."""
_WIDE_GAP = 4.0
"""In pixels of the matched pictures."""
_HULL_GRIDS, _HULL_REACH = (48, 64), 0.7
"""Cells along the first grid, which reaches so many viewing distances from the focus, and along one round its hull."""
_AGREEING, _IN_VIEW = 0.9, 1 / 3
"""A point of the hull is on the object in this share of the photos that show it, which are this share of all."""
_INNER_CHANCE, _INNER_CHANCES = 0.1, (0.01, 0.5)
"""A point inside the hull is kept with this chance per square of its sightings, within these bounds."""
_NARROWEST, _FIRST_WIDTH, _FIRST_OPACITY = 1e-4, 0.8, 0.3
"""The first is in viewing distances, and the second in the spacing of the points."""
_SKY_OPACITY = 0.8
_HORIZON, _FAR_MATCHES, _FAR_ANGLE = -0.2, 20, 0.2
"""Below this sine the sky needs so many far matches within this angle. There is usually ground there, which would not
grow if the sky already had its colour."""
_SKY_SHARE, _SKY_FROM = 0.1, 0.1
"""The share of the seeds that a whole sky would get, and the share of its distance from which a match is part of it."""


def triangulated(views: Sequence[Match], known: Float[Tensor, "n 3"], count: int) -> Cloud:
    """Points where a patch of one photo matches its nearest neighbours, chosen to fill the gaps in those known.

    A camera solver keeps few points on foliage and on what is far away, and surfels are slow to spread there.
    """
    tree, found = KDTree(known.cpu().numpy()), []
    for view in views:
        matched = view.depth > 0
        points = view.camera.unproject(view.depth)[matched]
        gaps = torch.from_numpy(tree.query(points.cpu().numpy(), eps=1, workers=-1)[0]).to(points)
        found.append((points, view.rgb[matched], (gaps * view.camera.fx / view.depth[matched]).clamp(0, _WIDE_GAP)))
    points, colors, gaps = (torch.cat(parts) for parts in zip(*found, strict=True))
    chosen = (gaps**2 / torch.empty_like(gaps).exponential_()).topk(min(count, len(gaps))).indices
    return points[chosen], colors[chosen]


def sky(views: Sequence[Match], count: int) -> Cloud:
    """Far points wherever most photos show nothing nearer. A plain sky matches nothing, and would become a haze."""
    cameras = [view.camera for view in views]
    order, radius = torch.arange(count).to(cameras[0].viewmat), FARTHEST * viewing_distance(cameras)
    heights, turns = (2 * order + 1) / count - 1, order * math.pi * (3 - math.sqrt(5))
    across = (1 - heights**2).sqrt()
    directions = torch.stack([across * turns.cos(), across * turns.sin(), heights], -1)
    points, samples, sightings, far = focus(cameras) + radius * directions, [], torch.zeros_like(order), []
    for view in views:
        distant = view.depth >= _SKY_FROM * radius
        nearer = ((view.depth > 0) & ~distant).float()
        found, _, inside = look_up(view.camera, torch.cat([view.rgb.permute(2, 0, 1), nearer[None]]), points)
        samples.append(found[:, :3].where(inside[:, None] & (found[:, 3:] == 0), torch.nan))
        sightings += inside
        far.append(F.normalize(view.camera.rays()[distant], dim=-1))
    angles = KDTree(torch.cat(far).cpu().numpy()).query(directions.cpu().numpy(), [_FAR_MATCHES], 1, workers=-1)[0]
    likely = (heights > _HORIZON) | (torch.from_numpy(angles[:, 0]).to(order) < _FAR_ANGLE)
    colors = torch.stack(samples)
    clear = likely & (2 * colors[..., 0].isfinite().sum(0) >= sightings.clamp(min=1))
    return points[clear], colors[:, clear].nanmedian(0).values


def _within_hull(photos: Sequence[Photo], points: Float[Tensor, "n 3"]) -> tuple[Tensor, Float[Tensor, "n 3"]]:
    """Which points are on the object in nearly every photo that has them in view, and their mean colour there."""
    total, views = points.new_zeros(len(points), 4), points.new_zeros(len(points))
    for photo in photos:
        values, _, inside = look_up(photo.camera, photo.floats(photo.pixels), points)
        total += values * inside[:, None]
        views += inside
    return (total[:, 3] > _AGREEING * views) & (views >= _IN_VIEW * len(photos)), total[:, :3] / total[:, 3:].clamp(
        min=1e-3
    )


def _sightings(photos: Sequence[Photo], points: Float[Tensor, "n 3"], cell: float) -> Float[Tensor, "2 n"]:
    """How many photos see through each point, and how many see a surface at it."""
    counts = points.new_zeros(2, len(points))
    for found in match(photos, _HULL_SIDE, points):
        seen, depths, inside = look_up(found.camera, found.depth[None], points)
        ahead = (seen[:, 0] - depths) / cell
        counts += torch.stack([ahead > 2, ahead.abs() <= 1]) & inside
    return counts


def visual_hull(photos: Sequence[Photo]) -> Cloud:
    """The surface of what the outlines enclose, less what the photos see through, and what they see inside it."""
    cameras = [photo.camera for photo in photos]
    reach = _HULL_REACH * viewing_distance(cameras)
    low, high = focus(cameras) - reach, focus(cameras) + reach
    for side in _HULL_GRIDS:
        ticks = [torch.linspace(float(a), float(b), side, device=low.device) for a, b in zip(low, high, strict=True)]
        points = torch.cartesian_prod(*ticks)
        inside, colors = _within_hull(photos, points)
        if not inside.any():
            return points[inside], colors[inside]
        cell = (high - low) / side
        low, high = points[inside].amin(0) - 2 * cell, points[inside].amax(0) + 2 * cell
    counts = points.new_zeros(2, len(points))
    counts[:, inside] = _sightings(photos, points[inside], float(cell.max()))
    through, upon = F.avg_pool3d(counts.view(2, side, side, side), 3, 1, 1).flatten(1)
    core = -F.max_pool3d(-inside.view(1, side, side, side).float(), 3, 1, 1).flatten() > 0
    chances = (_INNER_CHANCE * counts[1] ** 2).clamp(*_INNER_CHANCES).where(core, 1)
    # No outline shows the inside of a cup, and fitting would never take off a lid that began there.
    kept = inside & (through <= 2 * upon + 0.5) & (torch.rand_like(chances) < chances)
    return points[kept], colors[kept]


def seed_surfels(photos: Sequence[Photo], cloud: Cloud | None, most: int, sh_degree: int) -> Surfels:
    """No more than `most` surfels to start from."""
    cameras = [photo.camera for photo in photos]
    points, colors = (part.to(cameras[0].viewmat) for part in cloud or torch.empty(2, 0, 3))
    far = points[:0], colors[:0]
    if all(photo.has_alpha for photo in photos):
        some = spread_out(photos, _HULL_VIEWS)
        kept, hull = _within_hull(some, points)[0], visual_hull(some)
        points, colors = torch.cat([points[kept], hull[0]]), torch.cat([colors[kept], hull[1]])
    else:
        views = confirmed(match(spread_out(photos, _MATCHED_VIEWS), _MATCHED_SIDE))
        more, far = triangulated(views, points, max(most - len(points), most // 3)), sky(views, int(_SKY_SHARE * most))
        points, colors = torch.cat([points, more[0]]), torch.cat([colors, more[1]])
    if len(points) < _FEWEST:
        raise UserError(
            "The capture has no sparse points, and too few details in its photos agree with its camera poses. "
            "Add photos, or solve its cameras again."
        )
    chosen = torch.randperm(len(points))[: max(most - len(far[0]), _FEWEST)]
    narrowest = _NARROWEST * viewing_distance(cameras)
    surfels = surfels_at(points[chosen], colors[chosen], narrowest, sh_degree)
    if len(far[0]) < _NEIGHBOURS:
        return surfels
    dome = surfels_at(*far, narrowest, sh_degree)
    return surfels.join(replace(dome, opacities=torch.full_like(dome.opacities, _SKY_OPACITY).logit()))


def surfels_at(points: Float[Tensor, "n 3"], colors: Float[Tensor, "n 3"], narrowest: float, sh_degree: int) -> Surfels:
    """Each lies along its neighbours, and reaches toward them."""
    distances, neighbours = KDTree(points.cpu().numpy()).query(points.cpu().numpy(), _NEIGHBOURS, workers=-1)
    offsets = points[torch.from_numpy(neighbours)]
    offsets = offsets - offsets.mean(1, keepdim=True)
    frames, _ = principal_frames(offsets.mT @ offsets)
    spacing = torch.from_numpy(distances[:, 1:4].mean(1)).to(points).clamp(min=narrowest)
    return make_surfels(points, frames, _FIRST_WIDTH * spacing[:, None].repeat(1, 2), _FIRST_OPACITY, colors, sh_degree)
