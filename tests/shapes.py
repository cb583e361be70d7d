"""Meshes with known shapes, and exact scenes made from them."""

import numpy as np
import torch
import trimesh

from threedswap_ns.progress import silent
from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.atlas import unwrap_atlas
from threedswap_ns.uv.binding import bind_surfels, gutter_for
from threedswap_ns.uv.mesh import Mesh


def _mesh(shape):
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


def ball(subdivisions=4):
    return _mesh(trimesh.creation.icosphere(subdivisions))


def ring():
    return _mesh(trimesh.creation.torus(0.7, 0.3, 80, 32))


def lumpy(seed):
    """A ball with random swellings and dents."""
    base, random = ball(), np.random.default_rng(seed)
    swell = np.sin(base.vertices @ random.normal(size=(3, 6)) * 2.5 + random.random(6) * 6).mean(1)
    return Mesh(base.vertices * (1 + 0.45 * swell)[:, None], base.faces)


def bowl():
    return ball().part(ball().centres[:, 2] < 0.3)


def pair():
    first, second = ball(3), ring()
    vertices = np.concatenate([first.vertices * 0.3, second.vertices])
    return Mesh(vertices, np.concatenate([first.faces, second.faces + len(first.vertices)]))


def scene_of(mesh, paint, texel=0.012):
    """A scene whose texture is `paint` of each texel's position and normal."""
    surface, side = unwrap_atlas(mesh, texel, gutter_for(mesh), silent)
    bound, uv_maps = bind_surfels(surface, 1)
    blank = Scene(bound, torch.ones(len(bound)), surface, uv_maps, torch.zeros(side, side, 3))
    return blank.wearing(blank.texels.to_image(paint(blank.texels.positions, blank.texels.normals)))


def cameras(count, size=160, seed=0):
    """From all sides, three units from the origin."""
    eyes = torch.nn.functional.normalize(torch.randn(count, 3, generator=torch.Generator().manual_seed(seed)), dim=-1)
    return [Camera.look_at(3 * eye, torch.zeros(3), focal=1.2 * size, width=size, height=size) for eye in eyes]


def waves(points, normals=None):
    return 0.5 + 0.4 * (points.roll(1, -1) * 9 + points * 5).sin()
