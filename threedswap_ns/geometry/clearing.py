"""The space that the cameras moved through, and looked at the object through. It is empty until shown not to be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.geometry.poses import focus, viewing_distance
from threedswap_ns.raster.camera import Camera

_FARTHER, _BEYOND = 0.9, 1.1
"""The clearing reaches the second times as far as the first quantile of the cameras."""
_FOOT, _LEAST_SLOPE = 0.05, math.tan(math.radians(4))
"""Its floor is a cone, from this quantile of the object's heights, that rises as this or as the lowest view does."""
_LOWER = math.radians(20)
"""A new view may be this much lower than the photos."""
_FEWEST_PHOTOS, _LEAST_SHARE = 3.5, 0.06
"""A surfel there must be shown by more photos than the first, and by this share of them."""
_WIDEST, _WIDENING = 0.04, 0.25
"""A surfel's greatest deviation there, in viewing distances, and how that grows with its distance outside."""
_SAMPLED = 5000


@dataclass(frozen=True, eq=False)
class Clearing:
    eyes: Float[Tensor, "c 3"]
    focus: Float[Tensor, "3"]
    distance: float

    @staticmethod
    def of(cameras: Sequence[Camera]) -> Clearing:
        return Clearing(torch.stack([camera.position for camera in cameras]), focus(cameras), viewing_distance(cameras))

    def outside(self, points: Float[Tensor, "n 3"], on_object: Bool[Tensor, "n"]) -> Float[Tensor, "n"]:
        """How far each point is from it. Zero within."""
        apex, own = self.focus.clone(), points[on_object, 2]
        if len(own):
            apex[2] = own[:: len(own) // _SAMPLED + 1].quantile(_FOOT)
        offsets, eyes = points - apex, self.eyes - apex
        lowest = (eyes[:, 2] / eyes.norm(dim=1)).asin().quantile(1 - _FARTHER)
        slope = (lowest - _LOWER).tan().clamp(min=_LEAST_SLOPE)
        beneath = slope * offsets[:, :2].norm(dim=1) - offsets[:, 2]
        beyond = offsets.norm(dim=1) - _BEYOND * eyes.norm(dim=1).quantile(_FARTHER)
        return beneath.maximum(beyond).clamp_(min=0)

    def unconfirmed(self, outside: Float[Tensor, "n"], shown: Float[Tensor, "n"]) -> Bool[Tensor, "n"]:
        """`shown` is the share of the photos that each surfel has a part in."""
        return (outside == 0) & (shown < max(_LEAST_SHARE, min(0.5, _FEWEST_PHOTOS / len(self.eyes))))

    def widest(self, outside: Float[Tensor, "n"]) -> Float[Tensor, "n 1"]:
        """The greatest scale at which a surfel casts no haze in it."""
        return (_WIDEST * self.distance + _WIDENING * outside).log()[:, None]
