"""The files of each export, which the command writes and the viewer sends."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath

from threedswap_ns.errors import UserError
from threedswap_ns.export.layout import layout_guide
from threedswap_ns.export.maps import material_maps
from threedswap_ns.export.mesh import mesh_glb
from threedswap_ns.export.splats import splat_ply
from threedswap_ns.images import png
from threedswap_ns.texture.material import current_light
from threedswap_ns.texture.scene import PlainScene, Scene

_KINDS = {".png": "the texture and the maps", ".glb": "a mesh", ".ply": "splats", ".hdr": "the light"}


def export_kind(name: str) -> str:
    if (suffix := PurePath(name).suffix.lower()) not in _KINDS:
        raise UserError(
            f"Cannot export {name}. End it in {', '.join(f'{end} for {what}' for end, what in _KINDS.items())}."
        )
    return suffix


def export_files(scene: PlainScene, name: str, *, unlit: bool = False) -> dict[str, bytes]:
    """The file called `name`, whose suffix says what it holds, and any that go beside it."""
    kind = export_kind(name)
    if kind == ".ply":
        return {name: splat_ply(scene)}
    if not isinstance(scene, Scene):
        raise UserError("The scene has no texture, so it can be exported only as splats, to a .ply.")
    if kind == ".glb":
        return {name: mesh_glb(scene, unlit=unlit)}
    if kind == ".hdr":
        return {name: current_light(scene).sky.to_hdr()}
    beside = {"layout": layout_guide(scene)} | ({} if unlit else material_maps(scene))
    images = {name: scene.texture} | {f"{PurePath(name).stem}_{end}.png": image for end, image in beside.items()}
    with ThreadPoolExecutor() as pool:
        return dict(zip(images, pool.map(png, images.values()), strict=True))
