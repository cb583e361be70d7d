"""From plain surfels with labels to a textured scene, and the finishing of that scene."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import igl
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.poses import pixel_size, spread_out
from threedswap_ns.progress import Progress
from threedswap_ns.shading.estimate import estimate_light
from threedswap_ns.texture.bake import Blend, View, vertex_visibility
from threedswap_ns.texture.limits import LARGEST_TEXTURE
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.uv.binding import HIDDEN, bind_surfels, follow_surfels, gutter_for, overlaid
from threedswap_ns.uv.fuse import fuse
from threedswap_ns.uv.mesh import Mesh, Surface
from threedswap_ns.uv.refine import refine
from threedswap_ns.uv.remesh import fine_normals, remesh

Unwrap = Callable[[Mesh, float, float, Progress], tuple[Surface, int]]
"""Takes a mesh and the widths of a texel and a gutter. Gives the mesh with UVs, and its texture's side."""

TEXEL = 0.7
"""In pixels of the nearer photos."""
_FACE_PIXELS, _FEWEST_FACES = 8.0, 3000
"""A face's area in pixels, and the fewest faces that a small object gets."""
_RELIEF_TEXELS = 2
"""The normals are no finer than the fused mesh, so each of their texels is this many of the texture's."""
_CLOSE = 8.0
"""Pixels' widths from the surface within which a surfel of the object is replaced by bound ones."""
_EVIDENCE = 0.4
"""The cosine from which a photo's sight of a vertex is evidence of its light."""
FUSED_VIEWS, BAKED_VIEWS = 64, 32
"""No more photos than these add to the surface, and to its first texture and its light."""


def unwrap_and_bake(
    scene: PlainScene,
    photos: Sequence[Photo],
    unwrap: Unwrap,
    most_faces: int,
    texture_size: int | None,
    progress: Progress,
    *,
    detailed: bool = True,
) -> tuple[Scene, Bool[Tensor, "n"]]:
    """The scene with mesh-bound surfels in place of the object's surfels, and which of the old surfels remain."""
    surfels, cameras = scene.surfels.detach(), [photo.camera for photo in photos]
    on_object = scene.labels > 0.5
    pixel = pixel_size(cameras, surfels.means[on_object].median(0).values)
    solid = fuse(surfels, scene.labels, cameras, pixel, progress)
    solid = replace(solid, mesh=refine(solid.mesh, surfels[on_object], photos, pixel, progress)) if detailed else solid
    faces = int(min(most_faces, max(_FEWEST_FACES, solid.mesh.areas.sum() / pixel**2 / _FACE_PIXELS)))
    mesh = remesh(solid, faces, torch.stack([camera.position for camera in cameras]).cpu().numpy())
    surface, side = unwrap(mesh, TEXEL * pixel, gutter_for(mesh), progress)
    foot = solid.on_foot(surface.vertices)[surface.faces].all(1)
    surface = replace(surface, foot=foot, guessed=solid.guessed(surface.centres))
    side = texture_size or min(side, LARGEST_TEXTURE // 2)

    kept = torch.zeros_like(on_object)
    if not on_object.all():
        distances = igl.point_mesh_squared_distance(surfels.means.double().cpu().numpy(), mesh.vertices, mesh.faces)[0]
        kept = ~on_object | torch.from_numpy(np.sqrt(distances) > _CLOSE * pixel).to(on_object)
    bound, uv_maps = bind_surfels(surface, surfels.sh_degree)
    joined = bound.to(surfels.means.device).join(surfels[kept])
    labels = F.pad(scene.labels.new_ones(len(bound)), (0, int(kept.sum())))
    dressed = Scene(joined, labels, surface, uv_maps.to(labels), labels.new_zeros(side, side, 3))
    blend, baked = Blend(dressed, sharp=False), spread_out(photos, BAKED_VIEWS)
    for done, photo in enumerate(baked):
        progress("Baking the photos", done / len(baked))
        blend.add(View(photo.camera, photo.rgb))
    normals = fine_normals(solid, surface, side // _RELIEF_TEXELS).to(labels.device) if detailed else None
    return replace(dressed, texture=dressed.texels.to_image(blend.colors()), normals=normals), kept


def finish(scene: Scene, photos: Sequence[Photo], progress: Progress) -> Scene:
    """Make a fitted scene ready to edit: bring the surface to its surfels, clear it, and find its light."""
    scene = replace(scene, surface=follow_surfels(scene.surface, scene.bound.means), texture=scene.texture.clamp(0, 1))
    kept = ~overlaid(scene.surface, scene.surfels.means) & (scene.surfels.opacities > HIDDEN + 1)
    scene = replace(scene, surfels=scene.surfels[kept], labels=scene.labels[kept])
    progress("Finding the light", 0)
    seen = torch.stack([vertex_visibility(scene, photo.camera) for photo in photos]).amax(0)
    cameras, background = [photo.camera for photo in photos], scene.surfels[len(scene.uv_maps) :]
    light = estimate_light(background, scene.texels, scene.texture, seen > _EVIDENCE, cameras)
    return replace(scene, captured=scene.texture, shading=light.shading.to(scene.texture), light=light)
