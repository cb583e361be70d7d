"""From the options that name the object to a way of finding it. All that it needs is loaded and checked at once."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.files import images_under
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask
from threedswap_ns.geometry.masks import bounding_box
from threedswap_ns.geometry.poses import spread_out
from threedswap_ns.geometry.segment import Detector, Sam
from threedswap_ns.geometry.select import Seed, follow, seed_from_words, seed_in_box, seed_in_focus
from threedswap_ns.progress import Progress, log
from threedswap_ns.raster.render import Surfels
from threedswap_ns.training.options import ObjectOptions

Chooser = Callable[[Surfels, Progress], list[ObjectMask]]
"""Masks the object in some views, given the surfels so far."""

_MOST_MASKS = 100
"""Masks are kept as floats, and this many views leave nothing in doubt."""


def _digest(paths: Iterable[Path]) -> int:
    digest = 0
    for path in paths:
        digest = zlib.crc32(path.name.encode() + path.read_bytes(), digest)
    return digest


def object_digest(options: ObjectOptions) -> str:
    """The same for options that name the same object, wherever their files are. Empty if they name none."""
    if options.box is not None:
        return f"box {options.box[0]} {[float(side) for side in options.box[1:]]}"
    if options.masks is not None:
        return f"masks {_digest(images_under(options.masks))}"
    return "" if options.text is None else f"text {options.text}"


def mask_digests(capture: Capture) -> dict[str, int]:
    """Of each training photo's mask of pixels to ignore. Those that cannot be read now are left out."""
    frames = [
        frame for frame in capture.split("train") if frame.path.is_file() and (not frame.mask or frame.mask.is_file())
    ]
    return {frame.name: _digest([frame.mask] if frame.mask else []) for frame in frames}


def _from_folder(folder: Path, capture: Capture) -> list[ObjectMask]:
    files = {frame.name: (frame, path) for frame, path in capture.files_in(folder).items()}
    masked, object_masks = [view for view in capture.viewpoints if view.name in files], []
    some = {view.name for view in spread_out(masked, _MOST_MASKS)} if masked else set()
    for view in (view for view in masked if view.name in some):
        frame, path = files[view.name]
        object_masks.append(
            ObjectMask(view.camera, (frame.read_mask(path)[..., 0] > 0.5).to(capture.device, torch.float32))
        )
    if not any(object_mask.mask.any() for object_mask in object_masks):
        raise UserError(
            f"{folder} has no mask that marks anything. Name masks like the photos: {capture.frames[0].name}.png."
        )
    return object_masks


def _box_in_photo(box: tuple[str, float, float, float, float], capture: Capture) -> torch.Tensor:
    """A box is drawn on the photo as an image editor shows it."""
    name, left, top, right, bottom = box
    frame = capture.frame(name)
    (width, height), (across, down) = (
        size[:: -1 if frame.to_shown.turns % 2 else 1] for size in (frame.full_size, frame.lens.size)
    )
    x, y = (torch.arange(across) + 0.5) * width / across, (torch.arange(down)[:, None] + 0.5) * height / down
    drawn = ((x > left) & (x < right) & (y > top) & (y < bottom)).float()[..., None]
    inside = frame.from_shown(drawn, "box")[..., 0] > 0.5
    if not inside.any():
        raise UserError(
            f"The box is empty. Give its left, top, right and bottom within the photo's {width}×{height} pixels."
        )
    return bounding_box(inside).to(capture.device)


def make_chooser(options: ObjectOptions, capture: Capture, painted: Seed | None) -> Chooser | None:
    """None when the photos' alpha is the object. `painted` is what a reference changed."""
    photos = capture.photos
    if options.masks is not None:
        object_masks = _from_folder(options.masks, capture)
        log.info(f"Object: the masks in {options.masks}")
        return lambda surfels, progress: object_masks
    if not object_digest(options) and photos[0].has_alpha:
        log.info("Object: the photos' alpha")
        return None
    box = options.box and (capture.photo(options.box[0]), _box_in_photo(options.box, capture))
    sam = Sam(options.segmenter, capture.device)
    if box:
        source, seed = "the box", seed_in_box(sam, *box)
    elif options.text is not None:
        source, seed = (
            repr(options.text),
            seed_from_words(sam, Detector(options.detector, capture.device), photos, options.text),
        )
    elif painted is not None:
        source, seed = "what the reference changed", painted
    else:
        source, seed = "what the cameras look at", seed_in_focus(sam, photos)
    if not seed[1].any():
        raise UserError(f"Nothing was found for {source}. Give a `box` round the object.")
    log.info(f"Object: {source}, in {seed[0].name}")
    return partial(follow, sam, photos, seed, whole=painted is None and not object_digest(options))
