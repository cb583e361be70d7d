"""Shrink, grow and tidy masks."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Shaped
from torch import Tensor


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
