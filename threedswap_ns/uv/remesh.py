"""From a fused solid to an even mesh with few faces, which is still closed."""

import igl
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.arrays import unit
from threedswap_ns.uv.mesh import Mesh, Surface
from threedswap_ns.uv.solid import Solid
from threedswap_ns.uv.texels import Texels

_RELAXATIONS, _RELAXATION = 3, 0.6
"""How often, and how far, each vertex moves toward the middle of its neighbours."""
_FACED, _LEAST_FACED = (0.1, 0.4), 0.03
"""The cosines between which a vertex goes from being guessed to being seen, and the least hold that one has."""
_NORMAL_REACH, _SMOOTHING_REACH = 4, 0.25
"""In edges."""
_GUESSED = 0.1
"""The hold of a vertex that only closes a hole."""
_RELIEF_REACH, _LARGEST_RELIEF = 0.8, 1024
"""In voxels: the deviation of the blend of fine normals at a texel. And the greatest side of their map."""


def _decimated(mesh: Mesh, faces: int) -> Mesh:
    even = mesh
    if faces < len(mesh.faces):
        even = Mesh(*igl.decimate(np.asfortranarray(mesh.vertices), np.asfortranarray(mesh.faces, np.int32), faces)[:2])
        even = Mesh(np.ascontiguousarray(even.vertices), np.ascontiguousarray(even.faces))
    vertices = even.vertices
    for _ in range(_RELAXATIONS):
        vertices = vertices - _RELAXATION * (even.laplacian @ vertices) / even.laplacian.diagonal()[:, None]
    return Mesh(igl.point_mesh_squared_distance(vertices, mesh.vertices, mesh.faces)[2], even.faces)


def remesh(solid: Solid, faces: int, eyes: Float[ndarray, "c 3"]) -> Mesh:
    """In no more than about `faces` triangles of like size.

    What the cameras at `eyes` face is smoothed a little, and what none does a lot, since its depth was only a guess.
    """
    mesh = _decimated(solid.mesh, faces)
    normals = unit(mesh.diffuse(mesh.normals, np.ones(len(mesh.vertices)), _NORMAL_REACH))
    facing = np.max([(unit(eye - mesh.vertices) * normals).sum(1) for eye in eyes], 0)
    holds, on_foot = np.interp(facing, _FACED, (0, 1)), solid.on_foot(mesh.vertices)
    holds = np.where(solid.guessed(mesh.vertices), holds.clip(max=_GUESSED), holds)
    weights = np.where(on_foot, 1, holds.clip(_LEAST_FACED) ** 2)
    vertices = mesh.diffuse(mesh.vertices * weights[:, None], weights, _SMOOTHING_REACH)
    if solid.foot:
        on_foot |= solid.on_foot(vertices)
        vertices -= (on_foot * solid.foot.heights(vertices))[:, None] * solid.foot.normal
    return Mesh(vertices, mesh.faces)


def fine_normals(solid: Solid, surface: Surface, side: int) -> Float[Tensor, "side side 3"]:
    """The solid's normals in the surface's UV layout. Where the shape is a guess, they are the surface's own."""
    texels = Texels.of(surface, min(side, _LARGEST_RELIEF), torch.device("cpu"))
    distances, nearest = KDTree(solid.mesh.vertices).query(texels.positions.numpy(), 4, eps=0.5, workers=-1)
    weights = np.exp((distances[:, :1] ** 2 - distances**2) / (2 * (_RELIEF_REACH * solid.voxel) ** 2))
    fine = torch.from_numpy(unit(np.einsum("kn,knc->kc", weights, solid.mesh.normals[nearest]))).float()
    real = ~solid.guessed(surface.vertices) & ~solid.on_foot(surface.vertices)
    # On a thin wall the nearest vertices may be the other side's.
    trust = texels.from_vertices(torch.from_numpy(real)[:, None]) * ((fine * texels.normals).sum(1, keepdim=True) > 0)
    return texels.to_image(F.normalize(texels.normals.lerp(fine, trust), dim=-1))
