"""Find the object in one photo, and follow it round the capture."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask, verdicts, votes
from threedswap_ns.geometry.masks import dilate, without_specks
from threedswap_ns.geometry.poses import angles_between, far_apart, focus, look_up, outward, spread_out
from threedswap_ns.geometry.segment import Candidates, Detector, Prompt, Segmenter
from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render

Seed = tuple[Photo, Float[Tensor, "h w"]]
"""A photo, and the object in it."""

_VIEWS, _SEARCHED_VIEWS = 16, 4
"""The photos that the object is followed through, and those in which the default object is looked for."""
_SEED_TRUST = 4.0
"""The seed's votes count this many times."""
_LEAST_DETECTION = 0.03
"""The detector's score under which no photo shows the words."""
_EDGE, _SHIFTS = 0.2, ((0, 0), (-0.08, 0.04), (0.08, 0.04))
"""In the photo's size: how far from its edge the focus is taken to be, and where round it SAM is asked."""
_CUT_OFF = 3.0
"""A mask that covers one part in so many of the photo's border is worth nothing."""
_SPECK = 0.005
"""Islands and holes under this share of a mask are removed."""
_POINTS_ON, _POINTS_OFF, _POINT_SPACING = 5, 4, 0.7
"""A prompt's points, and their least distance over that of an even spread."""
_KNOWN = 0.6
"""The share of a pixel from which it is known to be on the object, or off it."""
_OUTLIERS, _REACH, _SAMPLED = 3.0, 1.2, 500
"""In the known part's median radius: beyond what a surfel is a stray, and how far from it the object may go on."""
_BOX_STRAYS, _BOX_MARGIN = 0.001, 0.03
"""A prompt's box leaves out this share of the known surfels on each side, and grows by this share of its size."""
_SEED_MARGIN, _BACK = 3, 0.5
"""Pixels round the seed that rule nothing out, and how deep its neighbours are taken to be, in the seed's size."""
_CONFIDENCE_WORTH, _SIZE_WORTH, _MOST_GROWTH = 0.15, 0.3, 1.1
"""Beside an answer's agreement with what is known."""
_LEAST_AGREEMENT, _TRUST_POWER = 0.5, 4
"""An answer that agrees less is dropped. The votes of the others count as their agreement to this power."""


def seed_in_box(segmenter: Segmenter, photo: Photo, box: Float[Tensor, "4"]) -> Seed:
    masks, _ = segmenter.look(photo.rgb)(Prompt(box=box))
    return photo, masks[0].float()


def seed_from_words(segmenter: Segmenter, detector: Detector, photos: Sequence[Photo], words: str) -> Seed:
    found = [(photo, *detector.find(photo.rgb, words)) for photo in spread_out(photos, 2 * _SEARCHED_VIEWS)]
    photo, box, score = max(found, key=lambda entry: entry[2])
    if score < _LEAST_DETECTION:
        raise UserError(f"No photo seems to show {words!r}. Try other words, or give a `box`.")
    return seed_in_box(segmenter, photo, box)


def seed_in_focus(segmenter: Segmenter, photos: Sequence[Photo]) -> Seed:
    """The largest thing at the cameras' focus that SAM is sure of, and that the frame holds."""
    centre, options = focus([photo.camera for photo in photos]), []
    for photo in spread_out(photos, _SEARCHED_VIEWS):
        size = centre.new_tensor([photo.camera.width, photo.camera.height])
        spot, ask = photo.camera.project(centre)[0].clamp(_EDGE * size, (1 - _EDGE) * size), segmenter.look(photo.rgb)
        for shift in _SHIFTS:
            point = spot + size * size.new_tensor(shift)
            masks, confidence = ask(
                Prompt(point[None], torch.ones(1, dtype=torch.bool, device=point.device), several=True)
            )
            border = torch.cat([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], 1).float().mean(1)
            scores = confidence**2 * masks.float().mean((1, 2)).sqrt() * (1 - _CUT_OFF * border).clamp(min=0.01) ** 2
            options.append((float(scores.max()), photo, masks[scores.argmax()].float()))
    return max(options, key=lambda option: option[0])[1:]


def _tidy(mask: Bool[Tensor, "h w"]) -> Float[Tensor, "h w"]:
    return without_specks(mask, _SPECK * float(mask.sum())).float()


def _deep_points(region: Bool[Tensor, "h w"], count: int) -> Float[Tensor, "n 2"]:
    """Points well inside a region and apart from each other."""
    depth = cv2.distanceTransform(np.pad(region.byte().cpu().numpy(), 1), cv2.DIST_L2, 3)[1:-1, 1:-1].copy()
    points: list[tuple[float, float]] = []
    apart = int(_POINT_SPACING * (float(region.sum()) / count) ** 0.5) + 2
    while len(points) < count and depth.max() >= 2:
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        points.append((int(x) + 0.5, int(y) + 0.5))
        cv2.circle(depth, (int(x), int(y)), apart, (0,), -1)
    return torch.tensor(points, dtype=torch.float32, device=region.device).view(-1, 2)


def _within_reach(surfels: Surfels, on_object: Bool[Tensor, "n"], camera: Camera) -> Bool[Tensor, "h w"]:
    """The pixels whose surface is near what is known of the object. In a close-up, SAM takes in far ground too."""
    points = surfels.means[on_object]
    points = points[:: len(points) // _SAMPLED + 1]
    radii = (points - points.median(0).values).norm(dim=-1)
    small = camera.resized(camera.width // 4 + 1, camera.height // 4 + 1)
    seen = small.unproject(render(surfels, small, sh_degree=0).depth)
    near = (
        torch.cdist(seen.flatten(0, 1), points[radii <= _OUTLIERS * radii.median()]).amin(1) < _REACH * radii.median()
    )
    grown = dilate(near.view(small.height, small.width), 1).float()[None, None]
    return F.interpolate(grown, (camera.height, camera.width))[0, 0] > 0


def _follow(
    surfels: Surfels, known: Float[Tensor, "2 n"], photo: Photo, ask: Callable[[Prompt], Candidates]
) -> ObjectMask | None:
    """Prompt with what is known of this view, and take the answer that contradicts it least."""
    on, off = (render(surfels, photo.camera, labels=labels, sh_degree=0).mask > _KNOWN for labels in known)
    inside = _deep_points(on, _POINTS_ON)
    if not len(inside):
        return None
    # Hidden parts count too: they outline where the unknown side must be.
    pixels, depths = photo.camera.project(surfels.means[known[0] > 0])
    size = pixels.new_tensor([photo.camera.width, photo.camera.height])
    low, high = pixels[depths > 0].quantile(pixels.new_tensor([_BOX_STRAYS, 1 - _BOX_STRAYS]), dim=0)
    box = (
        torch.stack([low - _BOX_MARGIN * (high - low), high + _BOX_MARGIN * (high - low)])
        .clamp(0 * size, size)
        .flatten()
    )
    left, top, right, bottom = box.int().tolist()
    near = torch.zeros_like(off)
    near[top:bottom, left:right] = True
    points = torch.cat([inside, _deep_points(off & near, _POINTS_OFF)])
    on_object = torch.arange(len(points), device=points.device) < len(inside)
    positive = inside, on_object[: len(inside)]
    prompts = Prompt(box=box, several=True), Prompt(*positive), Prompt(*positive, box), Prompt(points, on_object, box)
    masks, confidence = (torch.cat(parts) for parts in zip(*map(ask, prompts), strict=True))
    masks &= _within_reach(surfels, known[0] > 0, photo.camera)
    agreement = (masks & on).sum((1, 2)) / (on.sum() + (masks & off).sum((1, 2)))
    # SAM leaves out a paw far more often than it takes in the ground, so among like answers the larger wins.
    sizes = (masks & ~off).sum((1, 2)) / (masks[agreement.argmax()] & ~off).sum().clamp(min=1)
    best = (agreement + _CONFIDENCE_WORTH * confidence + _SIZE_WORTH * sizes.clamp(max=_MOST_GROWTH)).argmax()
    if agreement[best] < _LEAST_AGREEMENT:
        return None
    return ObjectMask(photo.camera, _tidy(masks[best]), float(agreement[best]) ** _TRUST_POWER)


def _beside(surfels: Surfels, seed: ObjectMask) -> Float[Tensor, "n"]:
    """The surfels of the things that the seed shows not to be the object, their backs included."""
    images = torch.stack([dilate(seed.mask, _SEED_MARGIN), render(surfels, seed.camera, sh_degree=0).depth])
    found, depths, inside = look_up(seed.camera, images, surfels.means)
    size = float(seed.mask.sum().sqrt()) / seed.camera.fx * depths
    return (inside & (found[:, 0] < 0.5) & (depths < found[:, 1] + _BACK * size)).float()


@torch.no_grad()
def follow(
    segmenter: Segmenter, photos: Sequence[Photo], seed: Seed, surfels: Surfels, progress: Progress
) -> list[ObjectMask]:
    """Mark the object in views spreading outward from the seed's, each prompted by the surfels labelled so far."""
    first = ObjectMask(seed[0].camera, _tidy(seed[1] > 0.5), _SEED_TRUST)
    photos = [seed[0], *(photo for photo in photos if photo.name != seed[0].name)]
    cameras = [photo.camera for photo in photos]
    angles = angles_between(cameras, focus(cameras))
    order = outward(angles, far_apart(angles, _VIEWS))[1:]
    object_masks, ballots, asks = {0: first}, {0: votes(surfels, first)}, {}
    ruled_out = verdicts(ballots[0] / _SEED_TRUST)[1].maximum(_beside(surfels, first))
    # On the second pass each view is prompted by all the others, which mends the first guesses.
    for turn, view in enumerate(order * 2):
        progress("Finding the object", turn / (2 * len(order)))
        if view not in asks:
            asks[view] = segmenter.look(photos[view].rgb)
        tally = torch.stack([ballot for other, ballot in ballots.items() if other != view]).sum(0)
        # Only the seed says what is not the object. A part that one guess left out would else be left out by all.
        known = torch.stack([verdicts(tally)[0], ruled_out * (1 - verdicts(tally)[0])])
        if object_mask := _follow(surfels, known, photos[view], asks[view]):
            object_masks[view], ballots[view] = object_mask, votes(surfels, object_mask)
    return list(object_masks.values())
