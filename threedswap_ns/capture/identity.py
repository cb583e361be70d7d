"""Tell a run's own photos from others, though they may have been resized or saved again."""

import statistics
from collections.abc import Sequence

from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.capture.photo import to_bytes
from threedswap_ns.images import resized

Thumbnail = UInt8[Tensor, "3 side side"]

_SIDE = 16
_RESAVED = 0.12
"""The most by which two copies of a photo differ, as a share of its contrast."""


def thumbnail(image: Float[Tensor, "h w 3"]) -> Thumbnail:
    return to_bytes(resized(image, _SIDE))


def same_photos(pairs: Sequence[tuple[Thumbnail, Thumbnail]], tolerance: float = _RESAVED) -> bool:
    """Whether most of the pairs are alike."""

    def gap(first: Tensor, second: Tensor) -> float:
        return float((first - second).square().mean().sqrt() / (second.std() + 1))

    return bool(pairs) and statistics.median(gap(a.float(), b.float()) for a, b in pairs) < tolerance
