"""Make a capture's photos agree on what alpha means."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.images import has_alpha_channel

_OPAQUE = 230
"""Alpha under this marks a pixel to ignore."""


def marks_object(photos: Sequence[Photo]) -> bool:
    """Alpha marks the object if most photos have it. In a few, it is only a blank corner or something rubbed out."""
    return 2 * sum(photo.has_alpha for photo in photos) >= len(photos)


def conform(photo: Photo, path: Path, cut_out: bool) -> Photo:
    """With alpha if the capture's photos are `cut_out`, and otherwise without, its transparent pixels ignored."""
    if photo.has_alpha == cut_out:
        return photo
    if not cut_out:
        opaque = (photo.pixels[3:] >= _OPAQUE).byte() * 255
        usable = opaque if photo.usable is None else torch.minimum(opaque, photo.usable)
        return replace(photo, pixels=photo.pixels[:3], usable=usable)
    if not has_alpha_channel(path):
        raise UserError(f"Most photos have alpha, but {path} has none. Remove its background too, or delete it.")
    # The object fills this frame.
    return replace(photo, pixels=F.pad(photo.pixels, (0, 0, 0, 0, 0, 1), value=255))
