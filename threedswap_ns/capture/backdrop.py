"""Notice photos whose surroundings do not move with their cameras: a turntable's, or a plain white or black."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.images import resized

_SIDE, _BORDER, _MOST_PHOTOS = 48, 6, 60
"""The side at which photos are compared, the width of their border there, and how many are."""
_PLAIN, _PLAIN_SHARE = 0.012, 0.85
"""A border is plain if this share of it is this near to white, or to black."""
_RINGING, _PURE_SHARE = 0.06, 0.6
"""JPEG takes a plain backdrop's pixels this far from its colour, and leaves at least this share of them plain."""
_TURNED = 0.87
"""The cosine between two cameras' directions under which their surroundings must differ."""
_STILL, _STILL_SHARE = 0.04, 0.75
"""Two borders are the same if this share of them differs by less than this."""


def _border(photo: Photo) -> Float[Tensor, "n 3"]:
    inner = torch.zeros(_SIDE, _SIDE, dtype=torch.bool)
    inner[_BORDER:-_BORDER, _BORDER:-_BORDER] = True
    return resized(photo.reduced(max(1, photo.camera.width // (2 * _SIDE))).rgb.cpu(), _SIDE)[~inner]


def _plain_color(border: Float[Tensor, "n 3"]) -> float:
    """White or black, whichever a photo's border is nearer to."""
    return float(border.median().round())


def off_plain(photo: Photo) -> Bool[Tensor, "h w"]:
    """The object before a plain backdrop. A hole in it has the backdrop's very colour, which pale print has not."""
    gaps = (photo.rgb - _plain_color(_border(photo))).abs().amax(-1).cpu().numpy()
    _, regions = cv2.connectedComponents((gaps < _RINGING).view(np.uint8), connectivity=4)
    pure = np.bincount(regions.ravel(), gaps.ravel() < _PLAIN) > _PURE_SHARE * np.bincount(regions.ravel())
    return torch.from_numpy(~pure[regions]).to(photo.camera.viewmat.device)


def _stillness(photos: Sequence[Photo], borders: Float[Tensor, "photos n 3"]) -> float:
    """How much a usual photo's border differs from the likest of those that were taken from well round the object."""
    axes = torch.stack([photo.camera.rotation[2] for photo in photos]).cpu()
    gaps = torch.stack([(borders - border).abs().amax(-1).quantile(_STILL_SHARE, 1) for border in borders])
    return float(gaps.where(axes @ axes.T < _TURNED, 1).amin(1).median())


def notice_backdrop(photos: Sequence[Photo]) -> Literal["plain", "still"] | None:
    some = photos[:: len(photos) // _MOST_PHOTOS + 1]
    borders = torch.stack([_border(photo) for photo in some])
    shares = [((border - _plain_color(border)).abs().amax(-1) < _PLAIN).float().mean() for border in borders]
    if torch.stack(shares).median() > _PLAIN_SHARE:
        return "plain"
    return "still" if _stillness(some, borders) < _STILL else None
