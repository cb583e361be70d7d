"""Take the object off its backdrop before a run begins, if the photos have one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

from threedswap_ns.capture.backdrop import notice_backdrop, off_plain
from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.cutout import Cutout
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import tidied
from threedswap_ns.geometry.segment import Sam
from threedswap_ns.geometry.select import seed_in_focus
from threedswap_ns.geometry.turntable import track
from threedswap_ns.progress import log
from threedswap_ns.training.options import ObjectOptions

_KEEP = "To keep it, set `backdrop` to keep."


def check_backdrop(capture: Capture, options: ObjectOptions) -> None:
    """Of a loaded run, whose geometry depends on it."""
    removed = any(frame.cutout for frame in capture.frames)
    if options.backdrop == "keep" if removed else options.backdrop == "remove" and not capture.photos[0].has_alpha:
        done = "removed" if removed else "kept"
        raise UserError(f"The loaded run {done} its backdrop. Leave out `backdrop`, or start a new run.")


def without_backdrop(capture: Capture, options: ObjectOptions) -> Capture:
    """Its photos then have alpha."""
    if options.backdrop == "keep" or capture.photos[0].has_alpha:
        return capture
    kind = notice_backdrop(capture.photos)
    # With masks a run needs no model, and may have no network.
    if options.backdrop == "auto" and (kind is None or (kind == "still" and options.masks)):
        return capture
    photos = capture.photos_of_every_split()
    if kind == "plain":
        log.info(f"Backdrop: plain, so it is removed. {_KEEP}")
        masks = [(photo, tidied(off_plain(photo))) for photo in photos]
    else:
        log.info(f"Backdrop: it does not turn with the object, so it is removed from {len(photos)} photos. {_KEEP}")
        sam = Sam(options.segmenter, capture.device)
        masks = list(track(sam, photos, seed_in_focus(sam, photos, alone=True)))
    if not any(mask.any() for _, mask in masks):
        raise UserError(f"Nothing stands out from the backdrop. {_KEEP}")
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        cutouts = dict(pool.map(lambda found: (found[0].name, Cutout.round(found[0].rgb, found[1])), masks))
    return replace(capture, frames=[replace(frame, cutout=cutouts.get(frame.name)) for frame in capture.frames])
