"""The object's surfels: one opaque surfel on each face of its surface, with that face's UV map."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.arrays import unit
from threedswap_ns.geometry.frames import make_surfels, principal_frames
from threedswap_ns.raster.render import Surfels
from threedswap_ns.uv.mesh import Mesh, Surface

SPREAD = 0.66
"""A surfel's standard deviation, over the square root of its face's area. Less lets light through the surface."""
HIDDEN = -12.0
"""An opacity, as a logit, at which a surfel is not drawn."""
GROWTH = 1.4
"""How much wider than that a surfel may grow, and stay within the gutter."""
_OPACITY = 0.98
_CORNER_VARIANCE = 2 / 27**0.5
"""Of an equilateral triangle's corners in every direction, over its area."""
_FOOT_EDGE = 0.7
"""Each of the foot's outer two rings of surfels is this much narrower than the next, or its colour would spill."""
_FOLLOWING_REACH = 3
"""In edges. The surface follows only its surfels' broad movements, since its own detail is finer than theirs."""
_ON_SURFACE = 0.7
"""In gutters."""


def gutter_for(mesh: Mesh) -> float:
    return 3 * SPREAD * GROWTH * float(np.sqrt(mesh.areas.mean()))


def bind_surfels(surface: Surface, sh_degree: int) -> tuple[Surfels, Float[Tensor, "f 2 4"]]:
    """The surfels and their UV maps, on the CPU."""
    normals = unit(surface.normals[surface.faces].sum(1) + unit(surface.area_vectors))
    across = np.eye(3) - normals[:, :, None] * normals[:, None]
    offsets = (surface.corners - surface.centres[:, None]) @ across
    shape = offsets.transpose(0, 2, 1) @ offsets / 3 / _CORNER_VARIANCE
    around = (surface.incidence.T @ (surface.incidence @ surface.areas)) / (
        surface.incidence.T @ surface.incidence.sum(1)
    )
    covariances = SPREAD**2 * (0.5 * shape + 0.5 * around[:, None, None] * across)
    if surface.foot is not None:
        edge = surface.beside(~surface.foot)
        for ring in (edge, surface.beside(edge)):
            covariances[surface.foot & ring] *= _FOOT_EDGE**2
    frames, deviations = principal_frames(torch.from_numpy(covariances).float())
    means = torch.from_numpy(surface.centres).float()
    jacobians = surface.smooth_jacobians @ across
    origins = surface.uvs.mean(1)[..., None] - jacobians @ surface.centres[..., None]
    uv_maps = torch.from_numpy(np.concatenate([jacobians, origins], -1)).float()
    return make_surfels(means, frames, deviations, _OPACITY, torch.full_like(means, 0.5), sh_degree), uv_maps


def overlaid(surface: Surface, means: Float[Tensor, "n 3"]) -> Bool[Tensor, "n"]:
    """Which of the unbound surfels lie on the surface, where they would keep the old paint under a new texture.

    Those where the object meets other things do not count.
    """
    rim = surface.beside(surface.contact)
    points, bound = means.numpy(force=True), len(surface.faces)
    distances, faces = KDTree(points[:bound]).query(
        points[bound:], distance_upper_bound=_ON_SURFACE * gutter_for(surface), workers=-1
    )
    found = np.isfinite(distances) & (np.append(rim, 1)[faces] == 0)
    return torch.from_numpy(np.pad(found, (bound, 0))).to(means.device)


def follow_surfels(surface: Surface, means: Float[Tensor, "f 3"]) -> Surface:
    """The surface moved along its normals to where its surfels now are. Its foot stays flat."""
    shifts = surface.incidence @ (means.numpy(force=True) - surface.centres) / surface.incidence.sum(1)[:, None]
    heights = (shifts * surface.normals).sum(1, keepdims=True)
    vertices = surface.vertices + surface.normals * surface.diffuse(heights, np.ones(len(heights)), _FOLLOWING_REACH)
    if surface.foot is not None:
        vertices[surface.faces[surface.foot]] = surface.corners[surface.foot]
    return replace(surface, vertices=vertices)
