"""The files of each export, which the command writes and the viewer sends."""

from pathlib import PurePath

from threedswap_ns.errors import UserError
from threedswap_ns.export.layout import layout_guide
from threedswap_ns.export.mesh import mesh_glb
from threedswap_ns.export.normals import normal_map
from threedswap_ns.export.splats import splat_ply
from threedswap_ns.images import png
from threedswap_ns.texture.scene import PlainScene, Scene


def export_kind(name: str) -> str:
    if (suffix := PurePath(name).suffix.lower()) not in (".png", ".glb", ".ply"):
        raise UserError(f"Cannot export {name}. End it in .png for the texture, .glb for a mesh or .ply for splats.")
    return suffix


def export_files(scene: PlainScene, name: str) -> dict[str, bytes]:
    """The file called `name`, whose suffix says what it holds, and any that go beside it."""
    kind = export_kind(name)
    if kind == ".ply":
        return {name: splat_ply(scene)}
    if not isinstance(scene, Scene):
        raise UserError("The scene has no texture, so it can be exported only as splats, to a .ply.")
    if kind == ".glb":
        return {name: mesh_glb(scene)}
    files, stem = {name: png(scene.texture)}, PurePath(name).stem
    files[f"{stem}_layout.png"] = png(layout_guide(scene))
    if scene.normals is not None:
        files[f"{stem}_normal.png"] = png(normal_map(scene.surface, scene.normals))
    return files
