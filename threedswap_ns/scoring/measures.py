"""What is measured on pictures alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.geometry.masks import erode
from threedswap_ns.images import resized
from threedswap_ns.texture.bake import WELL_SEEN, View, vertex_visibility
from threedswap_ns.texture.scene import Scene

SIDE = 224
_MARGIN = 2
"""Pixels round the object's outline that are not yet background."""


class UnavailableError(Exception):
    """A score that has no value here. The message says why."""


def cut_out(image: Float[Tensor, "h w c"], mask: Float[Tensor, "h w"]) -> Float[Tensor, "side side c"]:
    """The object alone on black, filling a square. The mask must mark something."""
    marked = (mask > 0.5).nonzero()
    (top, left), (bottom, right) = marked.amin(0).tolist(), (marked.amax(0) + 1).tolist()
    patch, side = (image * mask[..., None])[top:bottom, left:right], max(bottom - top, right - left)
    across, down = side - (right - left), side - (bottom - top)
    return resized(F.pad(patch, (0, 0, across // 2, across - across // 2, down // 2, down - down // 2)), SIDE)


def swatch_of(material: Float[Tensor, "h w 3"]) -> Float[Tensor, "side side 3"]:
    """The largest square in its middle."""
    side = min(material.shape[:2])
    top, left = ((length - side) // 2 for length in material.shape[:2])
    return resized(material[top : top + side, left : left + side], SIDE)


def cross_view_error(scene: Scene, views: Sequence[View]) -> float:
    """The mean difference between the colours that two views give the same point of the surface."""
    points = torch.from_numpy(scene.surface.vertices).to(scene.texture)
    colors = [view.at(view.rgb, points) for view in views]
    seen = [vertex_visibility(scene, view.camera) > WELL_SEEN for view in views]
    gaps = [(colors[a] - colors[b])[seen[a] & seen[b]].abs() for a in range(len(views)) for b in range(a)]
    if not sum(map(len, gaps)):
        raise UnavailableError("no two of the views see the same part of the object squarely")
    return float(torch.cat(gaps).mean())


def background_change(before: Sequence[View], after: Sequence[View], masks: Sequence[Float[Tensor, "h w"]]) -> float:
    """The mean difference between the two, away from the object."""
    views = zip(before, after, masks, strict=True)
    gaps = torch.cat([(new.rgb - old.rgb)[erode(-mask, _MARGIN) > -0.5].abs() for old, new, mask in views])
    if not len(gaps):
        raise UnavailableError("the object fills every view")
    return float(gaps.mean())
