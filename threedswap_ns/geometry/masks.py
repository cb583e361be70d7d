"""Shrink, grow and tidy masks."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

_SPECK = 0.005
"""Islands and holes under this share of a mask are specks."""
_POINT_SPACING = 0.7
"""The least distance between points in a mask, over that of an even spread."""


def _over_square(pick: Callable[..., Tensor], mask: Shaped[Tensor, "h w"], pixels: int) -> Shaped[Tensor, "h w"]:
    for axis in (0, 1) * pixels:
        length, before = mask.shape[axis] - 1, mask
        mask = before.clone()
        for here, there in ((0, 1), (1, 0)):
            part = mask.narrow(axis, here, length)
            pick(part, before.narrow(axis, there, length), out=part)
    return mask


def erode(mask: Shaped[Tensor, "h w"], pixels: int) -> Shaped[Tensor, "h w"]:
    """The least value within a square of that radius."""
    return _over_square(torch.minimum, mask.detach(), pixels)


def dilate(mask: Shaped[Tensor, "h w"], pixels: int) -> Shaped[Tensor, "h w"]:
    """The greatest value within a square of that radius."""
    return _over_square(torch.maximum, mask.detach(), pixels)


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """A soft mask: zero up to `low`, and one from `high`."""
    return ((values - low) / (high - low)).clamp_(0, 1)


def without_specks(mask: Bool[Tensor, "h w"], pixels: float) -> Bool[Tensor, "h w"]:
    """With its islands and holes of fewer than that many pixels gone."""
    cleaned = mask.cpu().numpy().copy()
    for value in (False, True):
        _, regions, stats, _ = cv2.connectedComponentsWithStats((cleaned == value).view(np.uint8), connectivity=4)
        cleaned[np.append(False, stats[1:, cv2.CC_STAT_AREA] < pixels)[regions]] = not value
    return torch.from_numpy(cleaned).to(mask.device)


def tidied(mask: Bool[Tensor, "h w"]) -> Bool[Tensor, "h w"]:
    return without_specks(mask, _SPECK * float(mask.sum()))


def bounding_box(mask: Bool[Tensor, "h w"], margin: float = 0.0) -> Float[Tensor, "4"]:
    """Its left, top, right and bottom, grown by a share of its size as far as the picture goes."""
    spots = mask.nonzero().flip(1).float()
    low, high, size = spots.amin(0), spots.amax(0) + 1, spots.new_tensor(mask.shape[::-1])
    return torch.cat([(low - margin * (high - low)).clamp(min=0), (high + margin * (high - low)).minimum(size)])


def deep_points(region: Bool[Tensor, "h w"], count: int) -> Float[Tensor, "n 2"]:
    """Points well inside a region and apart from each other."""
    depth = cv2.distanceTransform(np.pad(region.byte().cpu().numpy(), 1), cv2.DIST_L2, 3)[1:-1, 1:-1].copy()
    points: list[tuple[float, float]] = []
    apart = int(_POINT_SPACING * (float(region.sum()) / count) ** 0.5) + 2
    while len(points) < count and depth.max() >= 2:
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        points.append((int(x) + 0.5, int(y) + 0.5))
        cv2.circle(depth, (int(x), int(y)), apart, (0,), -1)
    return torch.tensor(points, dtype=torch.float32, device=region.device).view(-1, 2)
