"""The pictures that a run leaves for its user to look at."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from threedswap_ns.capture.photo import Photo, Viewpoint
from threedswap_ns.geometry.poses import spread_out
from threedswap_ns.images import resized, write_sheet
from threedswap_ns.progress import log
from threedswap_ns.texture.preview import HIGHLIGHT
from threedswap_ns.texture.scene import PlainScene, Scene

_OBJECT_VIEWS, _SWAP_VIEWS = 12, 4
_SHEET_TEXTURE = 2048
"""A sheet shows no more of a texture than this side does, and a second large one would not fit in the memory."""


def write_object(scene: PlainScene, photos: Sequence[Photo], folder: Path) -> None:
    pictures = []
    for photo in spread_out(photos, _OBJECT_VIEWS):
        mask = scene.render(photo.camera).mask[..., None]
        pictures.append((photo.name, photo.rgb.lerp(mask.new_tensor(HIGHLIGHT), 0.5 * mask)))
    write_sheet(pictures, folder / "object.png")
    log.info(f"The chosen object is shown in {folder / 'object.png'}")


def write_before_after(before: Scene, after: Scene, keys: Sequence[Viewpoint], folder: Path) -> None:
    before = replace(before, texture=resized(before.texture, min(len(before.texture), _SHEET_TEXTURE)))
    pictures = [
        (f"{key.name} {when}", scene.render(key.camera).rgb)
        for key in keys[:: max(1, len(keys) // _SWAP_VIEWS)][:_SWAP_VIEWS]
        for when, scene in (("before", before), ("after", after))
    ]
    write_sheet(pictures, folder / "before_after.png")
