"""Mask the whole object in each photo of a capture whose backdrop says nothing of where things are."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.masks import bounding_box, deep_points, tidied
from threedswap_ns.geometry.poses import angles_between, focus, outward
from threedswap_ns.geometry.segment import Prompt, Segmenter
from threedswap_ns.geometry.select import Seed
from threedswap_ns.raster.camera import Camera

_MARGIN, _POINTS = 0.06, 3
"""Of a prompt's box, as a share of its size, and the points in it."""
_CONFIDENCE_WORTH, _SIZE_WORTH, _MOST_GROWTH = 1.0, 0.5, 1.15
"""Beside an answer's overlap with what was expected."""


def _carried(mask: Bool[Tensor, "h w"], source: Camera, target: Camera, centre: Float[Tensor, "3"]) -> Tensor:
    """The mask as the other camera would see it, if it were a card at `centre` that turns to face that one too."""
    facing = torch.nn.functional.normalize(torch.stack([source.position, target.position]) - centre, dim=-1)
    right, down = source.rotation[:2]
    corners = torch.stack([0 * right, right, down]) * 0.1 * (source.position - centre).norm()
    turned = corners - (corners @ facing[1])[:, None] * facing.sum(0) / (1 + facing[0] @ facing[1] + 1e-6)
    before, after = (
        camera.project(centre + offsets)[0].cpu().numpy() for camera, offsets in ((source, corners), (target, turned))
    )
    matrix = cv2.getAffineTransform(before.astype(np.float32), after.astype(np.float32))
    return torch.from_numpy(cv2.warpAffine(mask.byte().cpu().numpy(), matrix, (target.width, target.height))).to(mask)


@torch.no_grad()
def track(segmenter: Segmenter, photos: Sequence[Photo], seed: Seed) -> Iterator[tuple[Photo, Bool[Tensor, "h w"]]]:
    """Outward from the seed's photo, each prompted by the mask in the nearest one before it."""
    cameras, first = [photo.camera for photo in photos], [photo.name for photo in photos].index(seed[0].name)
    centre, masks = focus(cameras), {first: tidied(seed[1] > 0.5)}
    angles = angles_between(cameras, centre)
    yield photos[first], masks[first]
    for view in outward(angles, [first, *(other for other in range(len(photos)) if other != first)])[1:]:
        nearest = min(masks, key=lambda other: float(angles[view, other]))
        expected = _carried(masks[nearest], cameras[nearest], cameras[view], centre)
        if not expected.any():
            yield photos[view], expected
            continue
        ask, box, points = (
            segmenter.look(photos[view].rgb),
            bounding_box(expected, _MARGIN),
            deep_points(expected, _POINTS),
        )
        inside = torch.ones_like(points[:, 0], dtype=torch.bool)
        prompts = [Prompt(box=box, several=True), *[Prompt(points, inside, box)] * bool(len(points))]
        answers, confidence = (torch.cat(parts) for parts in zip(*map(ask, prompts), strict=True))
        overlaps = (answers & expected).sum((1, 2)) / (answers | expected).sum((1, 2))
        sizes = (answers.sum((1, 2)) / expected.sum()).clamp(max=_MOST_GROWTH)
        mask = tidied(answers[(overlaps + _CONFIDENCE_WORTH * confidence + _SIZE_WORTH * sizes).argmax()])
        if mask.any():
            masks[view] = mask
        yield photos[view], mask
