"""The rest of an object, by its shape: what is joined to it above what it stands on."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy import ndimage
from torch import Tensor

from threedswap_ns.arrays import unit
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render

_SIDE = 192
"""About the longer side of the pictures whose surfaces are gathered."""
_CELLS, _REACH = 16, 3
"""Cells to the known part's radius, and how many radii from its centre the object may go on."""
_FEWEST_VIEWS = 2
"""A cell holds a surface if so many views find one there."""
_LEVEL, _FLAT, _TRIALS = 0.85, 0.9, 200
"""The least cosines between a support's normal and up, and between it and its cells' normals. So many are tried."""
_AROUND, _LEAST_SUPPORT, _MOST_BENEATH = 1.3, 0.2, 0.02
"""A support lies within the first times the known part's width, covers this share of its footprint, and has at most
this share of it beneath."""
_TIP, _JOINT, _THIN = 0.02, 5, 18
"""A tip has at most this share of the known area, and a cube of this side round it at most so many known cells."""
_CLEARANCE, _STANDS_OUT = 1.5, 2
"""In cells: what is nearer the support is part of that, and a part must reach this far from what is known."""


def _surfaces(
    surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera], centre: Tensor, cell: float
) -> tuple[Int[ndarray, "k 3"], Float[ndarray, "k 3"], Bool[ndarray, "k"]]:
    """The cells of the grid that hold a surface, its normal, and whether it is labelled."""
    side, sums = 2 * _CELLS * _REACH + 1, []
    for camera in cameras:
        shrink = min(1, _SIDE / max(camera.width, camera.height))
        small = camera.resized(round(camera.width * shrink), round(camera.height * shrink))
        picture = render(surfels, small, labels=labels, sh_degree=0)
        cells = ((small.unproject(picture.depth) - centre) / cell + side / 2).floor().long()
        inside = ((cells >= 0) & (cells < side)).all(-1) & (picture.alpha > 0.5)
        values = torch.cat([picture.normals @ small.rotation, picture.mask[..., None] - 0.5], -1)[inside].cpu().numpy()
        places = np.ravel_multi_index(tuple(cells[inside].cpu().numpy().T), (side,) * 3)
        sums.append((places, values, np.unique(places)))
    places, values, sightings = map(np.concatenate, zip(*sums, strict=True))
    held = np.flatnonzero(np.bincount(sightings, minlength=side**3) >= _FEWEST_VIEWS)
    totals = np.stack([np.bincount(places, column, side**3)[held] for column in values.T], 1)
    return np.stack(np.unravel_index(held, (side,) * 3), 1), unit(totals[:, :3]), totals[:, 3] > 0


def _heights(cells: Int[ndarray, "k 3"], normals: Float[ndarray, "k 3"], known: Bool[ndarray, "k"]) -> ndarray:
    """Above the highest level surface of some size that the known part is over. Without one, above that part's foot."""
    own = cells[known]
    middle = own.mean(0)
    apart = np.linalg.norm((cells - middle)[:, :2], axis=1)
    level = ~known & (normals[:, 2] > _LEVEL) & (apart < _AROUND * apart[known].max()) & (cells[:, 2] < middle[2])
    points, ups, best = cells[level], normals[level], None
    least = max(3, _LEAST_SUPPORT * len(np.unique(own[:, :2], axis=0)))
    for index in np.random.default_rng(0).permutation(len(points))[:_TRIALS]:
        origin, up = points[index], ups[index]
        for _ in range(3):
            held = (np.abs((points - origin) @ up) < 1) & (ups @ up > _FLAT)
            origin, up = (points[held].mean(0), unit(ups[held].sum(0))) if held.any() else (origin, up)
        if len(np.unique(points[held, :2], axis=0)) >= least and ((own - origin) @ up < -1).mean() < _MOST_BENEATH:
            best = min(best or (np.inf,), ((middle - origin) @ up, index, origin, up))
    return (cells - best[2]) @ best[3] if best else cells[:, 2] - own[:, 2].min()


def joined_parts(
    surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera], tips_only: bool
) -> Float[Tensor, "n"]:
    """One on the unlabelled surfels of such parts, if they end nearby.

    A tip is small, carries on from something thin, and does not itself rest on the ground, as a thing beside it does.
    """
    own = surfels.means[labels > 0.5]
    if len(own) < 2:
        return torch.zeros_like(labels)
    centre = own.median(0).values
    cell, side = float((own - centre).norm(dim=-1).quantile(0.9)) / _CELLS + 1e-9, 2 * _CELLS * _REACH + 1
    cells, normals, known = _surfaces(surfels, labels, cameras, centre, cell)
    if not known.any():
        return torch.zeros_like(labels)
    grid, loose = np.zeros((2, side, side, side), bool)
    grid[tuple(cells[known].T)] = True
    heights = _heights(cells, normals, known)
    loose[tuple(cells[~known & (heights > _CLEARANCE)].T)] = True
    parts, count = ndimage.label(loose, np.ones((3, 3, 3)))

    def reaching(region: ndarray) -> ndarray:
        return np.bincount(parts[region], minlength=count + 1) > 0

    edge = np.pad(np.zeros((side - 2,) * 3, bool), 1, constant_values=True)
    beside, far = ndimage.maximum_filter(grid, 3), ~ndimage.maximum_filter(grid, 2 * _STANDS_OUT - 1)
    taken = reaching(beside) & reaching(far) & ~reaching(edge)
    if tips_only:
        thick = ndimage.uniform_filter(grid * np.float32(_JOINT**3), _JOINT) > _THIN
        taken &= (np.bincount(parts.ravel()) < _TIP * known.sum()) & ~reaching(thick)
        taken[parts[tuple(cells[heights < 2 * _CLEARANCE].T)]] = False
    where = ((surfels.means - centre) / cell + side / 2).floor().clamp(0, side - 1).long().cpu().numpy()
    # A thin part's surfels lie beside the cells of its surface too.
    found = ndimage.maximum_filter(taken[parts], 3) & ~(loose & ~taken[parts])
    found[tuple(cells[~known & ~loose[tuple(cells.T)]].T)] = False
    return torch.from_numpy(found[tuple(where.T)]).to(labels) * (1 - labels)
