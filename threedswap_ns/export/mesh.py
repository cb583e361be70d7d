"""The object as a textured mesh in binary glTF."""

from functools import partial
from typing import Any

import numpy as np

from threedswap_ns.export.maps import material_maps
from threedswap_ns.images import to_pillow
from threedswap_ns.texture.scene import Scene

_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
"""From the scene's frame, where z is up, to glTF's."""
_UNLIT = "KHR_materials_unlit"
_LINEAR, _TRILINEAR, _CLAMP = 9729, 9987, 33071


def _complete(tree: dict[str, Any], *, unlit: bool) -> None:
    material = tree["materials"][0]
    if unlit:
        material["extensions"], tree["extensionsUsed"] = {_UNLIT: {}}, [_UNLIT]
    else:  # trimesh would store the image twice.
        material["occlusionTexture"] = material["pbrMetallicRoughness"]["metallicRoughnessTexture"]
    tree["samplers"] = [{"magFilter": _LINEAR, "minFilter": _TRILINEAR, "wrapS": _CLAMP, "wrapT": _CLAMP}]
    for texture in tree["textures"]:
        texture["sampler"] = 0


def _material(scene: Scene, unlit: bool) -> dict[str, Any]:
    if unlit:
        return {"baseColorTexture": to_pillow(scene.texture), "metallicFactor": 0.0, "roughnessFactor": 1.0}
    maps = {name: to_pillow(image) for name, image in material_maps(scene).items()}
    return {
        "baseColorTexture": maps["albedo"],
        "normalTexture": maps["normal"],
        "metallicRoughnessTexture": maps["orm"],
    }


def mesh_glb(scene: Scene, *, unlit: bool = False) -> bytes:
    """With `unlit` it has the texture, which holds the light already, and otherwise maps for a viewer to light."""
    import trimesh

    surface = scene.surface
    corners = np.column_stack([surface.faces.ravel(), surface.uvs.reshape(-1, 2).astype(np.float32)])
    distinct, faces = np.unique(corners, axis=0, return_inverse=True)
    vertices = distinct[:, 0].astype(int)
    normals = np.where(surface.normals.any(1, keepdims=True), surface.normals, [0, 0, 1])
    material = trimesh.visual.material.PBRMaterial("texture", doubleSided=True, **_material(scene, unlit))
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
    return trimesh.exchange.gltf.export_glb(
        world, include_normals=True, tree_postprocessor=partial(_complete, unlit=unlit)
    )
