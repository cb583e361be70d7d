"""The outline that takes an object off its backdrop, which a run keeps for each photo."""

from __future__ import annotations

import io
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor

from threedswap_ns.images import png, read_image, resized

_BAND = np.ones((5, 5), np.uint8)
"""A rough mask may be wrong within this square of its outline."""
_BACKDROP_REACH, _OBJECT_REACH = 41, 9
"""The sides of the squares from which the colours on each side of the outline are taken."""
_LEAST_CONTRAST, _DEVIATIONS = 0.15, 4.0
"""A colour is not the backdrop's if it is this far from it, and this many of its deviations."""
_FAINT = 0.1
"""Within the mask, a colour this far from the backdrop's is the object's own, and no mixture."""
_TIP = 0.01
"""What is not the backdrop, touches the mask and is under this share of it, is a tip that the mask missed."""


def _mean_over(values: Float[ndarray, "h w c"], region: ndarray, side: int) -> Float[ndarray, "h w c"]:
    """Of the region's values near each pixel, or else of all of them."""
    weights = region.astype(np.float32)
    overall = np.array(cv2.mean(values, region)[: values.shape[2]], np.float32)
    totals = cv2.blur(values * weights[..., None], (side, side)).reshape(values.shape)
    return (totals + 1e-4 * overall) / (cv2.blur(weights, (side, side))[..., None] + 1e-4)


@dataclass(frozen=True)
class Cutout:
    alpha: bytes
    """A PNG of the photo's shape, without lens distortion."""
    backdrop: tuple[float, ...]
    """The colour that the outline's pixels are mixed with."""

    @staticmethod
    def round(photo: Float[Tensor, "h w 3"], rough: Bool[Tensor, "h w"]) -> Cutout:
        """A rough mask, brought to the photo's own edges wherever the object stands out from the backdrop."""
        rgb, mask = photo.contiguous().cpu().numpy(), rough.byte().cpu().numpy()
        outside = 1 - cv2.dilate(mask, _BAND)
        backdrop = _mean_over(rgb, outside, _BACKDROP_REACH)
        offsets = rgb - backdrop
        distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
        noise = _DEVIATIONS * _mean_over(distances.clip(max=_LEAST_CONTRAST), outside, _BACKDROP_REACH)
        clear = np.maximum(noise[..., 0], _LEAST_CONTRAST)
        count, parts = cv2.connectedComponents((distances[..., 0] > clear) * (1 - mask))
        small = np.bincount(parts.ravel()) < _TIP * mask.sum()
        tips = small & (np.bincount(parts[cv2.dilate(mask, None) > 0], minlength=count) > 0)
        mask = mask | tips[parts]
        inside = cv2.erode(mask, _BAND)
        across = _mean_over(rgb, cv2.erode(mask, None), _OBJECT_REACH) - backdrop
        contrast = np.linalg.norm(across, axis=-1)
        mixed = ((offsets * across).sum(-1) / np.maximum(contrast**2, 1e-6)).clip(0, 1)
        band = cv2.dilate(mask, _BAND) - inside
        alpha = np.where((band > 0) & (contrast > clear), mixed, cv2.blur(mask.astype(np.float32), (3, 3)))
        alpha[cv2.erode(mask & (distances[..., 0] > np.maximum(noise[..., 0], _FAINT)), None) > 0] = 1
        color = cv2.mean(backdrop, band)[:3]
        return Cutout(png(torch.from_numpy(alpha)[..., None].expand(-1, -1, 3)), color)

    def outline(self, width: int, height: int) -> Float[Tensor, "height width 1"]:
        return resized(read_image(io.BytesIO(self.alpha), "outline", colors=False)[..., :1], width, height)
