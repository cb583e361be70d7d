"""The object as a textured mesh in binary glTF."""

from typing import Any

import numpy as np

from threedswap_ns.export.normals import normal_map
from threedswap_ns.images import to_pillow
from threedswap_ns.texture.scene import Scene

_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""From the scene's frame, where z is up, to glTF's."""
_UNLIT = "KHR_materials_unlit"
_LINEAR, _TRILINEAR, _CLAMP = 9729, 9987, 33071


def _mark_unlit(tree: dict[str, Any]) -> None:
    """The texture holds the capture's light already, so a viewer must not light it again."""
    tree["materials"][0]["extensions"] = {_UNLIT: {}}
    tree["extensionsUsed"] = [_UNLIT]
    tree["samplers"] = [{"magFilter": _LINEAR, "minFilter": _TRILINEAR, "wrapS": _CLAMP, "wrapT": _CLAMP}]
    for texture in tree["textures"]:
        texture["sampler"] = 0


def mesh_glb(scene: Scene) -> bytes:
    """The texture's values go in as they are: photos are sRGB, and so is glTF's base colour."""
    import trimesh

    surface = scene.surface
    corners = np.column_stack([surface.faces.ravel(), surface.uvs.reshape(-1, 2).astype(np.float32)])
    distinct, faces = np.unique(corners, axis=0, return_inverse=True)
    vertices = distinct[:, 0].astype(int)
    normals = np.where(surface.normals.any(1, keepdims=True), surface.normals, [0, 0, 1])
    relief = None if scene.normals is None else to_pillow(normal_map(surface, scene.normals))
    material = trimesh.visual.material.PBRMaterial(
        "texture",
        baseColorTexture=to_pillow(scene.texture),
        normalTexture=relief,
        metallicFactor=0.0,
        roughnessFactor=1.0,
        doubleSided=True,
    )
    mesh = trimesh.Trimesh(
        surface.vertices[vertices] @ _Y_UP.T,
        faces.reshape(-1, 3),
        vertex_normals=normals[vertices] @ _Y_UP.T,
        # trimesh counts v from the bottom, and turns it back as it writes.
        visual=trimesh.visual.TextureVisuals(distinct[:, 1:] * [1, -1] + [0, 1], material),
        process=False,
    )
    world = trimesh.Scene()
    world.add_geometry(mesh, "object", "object")
    return trimesh.exchange.gltf.export_glb(world, include_normals=True, tree_postprocessor=_mark_unlit)
