"""Crops round the object, from the pixels that reducing the photos gave up."""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.alpha import conform
from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.photo import Photo

_LEAST_ZOOM = 1.25
"""Close-ups that enlarge the usual photo by less are not worth their steps."""
_MARGIN, _SMALLEST = 0.05, 32
"""Round the object, as a share of its size, and the least side of a close-up in pixels."""
_STRAYS, _SAMPLED = 0.002, 5000
_READERS = 4
"""Each holds a whole photo as floats."""


def _close_up(frame: Frame, points: Float[Tensor, "n 3"], largest_scale: float, most_pixels: int) -> Frame | None:
    if (bounds := frame.camera().bounds_of(points, _STRAYS)) is None:
        return None
    (low, high), size = bounds, points.new_tensor(frame.lens.size)
    margin = _MARGIN * (high - low).max()
    shares = (torch.stack([low - margin, high + margin]) / size).clamp(0, 1)
    covered = max(float((shares[1] - shares[0]).prod()), 1e-6)
    large = frame.reduced(largest_scale, math.ceil(most_pixels / covered))
    left, top, right, bottom = (shares * shares.new_tensor(large.lens.size)).round().int().flatten().tolist()
    return replace(large, window=(left, top, right, bottom)) if min(right - left, bottom - top) >= _SMALLEST else None


def read_close_ups(
    capture: Capture, largest_scale: float, most_pixels: int, points: Float[Tensor, "n 3"]
) -> list[Photo]:
    """Of the training photos that show the points, at up to that share of their files' size, if that adds much."""
    names, points = {photo.name for photo in capture.photos}, points[:: len(points) // _SAMPLED + 1].cpu()
    frames = [frame for frame in capture.frames if frame.name in names]
    pairs = [(frame, near) for frame in frames if (near := _close_up(frame, points, largest_scale, most_pixels))]
    if not pairs or statistics.median(near.lens.width / frame.lens.width for frame, near in pairs) < _LEAST_ZOOM:
        return []
    cut_out = capture.photos[0].has_alpha
    with ThreadPoolExecutor(min(_READERS, torch.get_num_threads())) as pool:
        return list(pool.map(lambda pair: conform(pair[1].read(capture.device), pair[1].path, cut_out), pairs))
