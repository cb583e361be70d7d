"""Between a raw photo and the one that a pinhole camera would have taken. The intrinsics stay, so that little moves."""

from functools import lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.lens import Lens

_OVERHANG = 1.5
"""A pixel this far past the frame is near enough to its neighbour."""
_INVERSION_STEPS, _INVERSION_RATE = 20, 0.7
"""Of the fixed-point iteration that inverts a lens."""


@lru_cache(4)
def _raw_places(lens: Lens) -> Float[np.ndarray, "h w 2"]:
    """Where in the raw photo each pinhole pixel is."""
    (k1, k2, k3, k4, p1, p2), size = lens.terms, lens.size
    matrix = np.array([[lens.fx, 0, lens.cx - 0.5], [0, lens.fy, lens.cy - 0.5], [0, 0, 1]])
    library, terms = (cv2.fisheye, [k1, k2, k3, k4]) if lens.fisheye else (cv2, [k1, k2, p1, p2, k3])
    places = np.dstack(library.initUndistortRectifyMap(matrix, np.array(terms), np.eye(3), matrix, size, cv2.CV_32FC1))
    if k4 and not lens.fisheye:  # nerfstudio's k4 is the next radial term, which OpenCV lacks.
        offsets = np.indices(size).T - matrix[:2, 2]
        places += k4 * np.square(offsets / [lens.fx, lens.fy]).sum(-1, keepdims=True) ** 4 * offsets
    return places


def _resample(image: Float[np.ndarray, "h w c"], places: Float[np.ndarray, "h w 2"]) -> Float[np.ndarray, "h w c"]:
    moved = cv2.remap(
        np.ascontiguousarray(image), places[..., 0], places[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return moved.reshape(image.shape)


def undistort(image: Float[Tensor, "h w c"], lens: Lens) -> Float[Tensor, "h w c"]:
    return image if lens.pinhole else torch.from_numpy(_resample(image.numpy(), _raw_places(lens)))


def distort(image: Float[Tensor, "h w c"], lens: Lens) -> Float[Tensor, "h w c"]:
    if lens.pinhole:
        return image
    places = _raw_places(lens)
    pixels = inverse = np.indices(places.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    for _ in range(_INVERSION_STEPS):
        inverse = inverse + _INVERSION_RATE * (pixels - _resample(places - pixels, inverse) - inverse)
    return torch.from_numpy(_resample(image.numpy(), inverse))


@lru_cache(4)
def unseen_pixels(lens: Lens) -> Bool[Tensor, "h w 1"] | None:
    """Those that lie outside the raw photo, if there are any."""
    if lens.pinhole:
        return None
    size = np.array(lens.size)
    outside = (np.abs(_raw_places(lens) + 0.5 - size / 2) > size / 2 + _OVERHANG).any(-1, keepdims=True)
    return torch.from_numpy(outside) if outside.any() else None
