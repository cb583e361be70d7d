"""Find the object in one photo, and follow it round the capture."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask, label_surfels, verdicts, votes
from threedswap_ns.geometry.masks import deep_points, dilate, tidied
from threedswap_ns.geometry.poses import angles_between, far_apart, focus, look_up, outward, spread_out
from threedswap_ns.geometry.segment import Candidates, Detector, Prompt, Segmenter
from threedswap_ns.geometry.whole import joined_parts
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
_BOX_REACHES = 0.3, 0.45
"""Of the boxes round the focus, in the photo's size."""
_CUT_OFF, _INSET = 3.0, 0.025
"""A mask that covers one part in so many of the photo's border is worth nothing. SAM's masks stop a little short."""
_POINTS_ON, _POINTS_OFF = 5, 4
"""A prompt's points."""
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


def seed_in_focus(segmenter: Segmenter, photos: Sequence[Photo], alone: bool = False) -> Seed:
    """The largest thing at the cameras' focus that SAM is sure of, and that the frame holds.

    Where it is `alone` before a backdrop, SAM is also asked for whatever fills the frame.
    """
    centre, options = focus([photo.camera for photo in photos]), []
    for photo in spread_out(photos, _SEARCHED_VIEWS):
        size = centre.new_tensor([photo.camera.width, photo.camera.height])
        spot, ask = photo.camera.project(centre)[0].clamp(_EDGE * size, (1 - _EDGE) * size), segmenter.look(photo.rgb)
        points, on_object = spot + size * size.new_tensor(_SHIFTS), torch.ones_like(spot[:1], dtype=torch.bool)
        prompts = [Prompt(point[None], on_object, several=True) for point in points]
        for reach in _BOX_REACHES * alone:
            box = torch.cat([(spot - reach * size).clamp(min=0), (spot + reach * size).minimum(size)])
            prompts.append(Prompt(spot[None], on_object, box, several=True))
        masks, confidence = (torch.cat(parts) for parts in zip(*map(ask, prompts), strict=True))
        inset = int(_INSET * min(masks.shape[1:]))
        edges = masks[:, inset], masks[:, -1 - inset], masks[:, :, inset], masks[:, :, -1 - inset]
        border = torch.cat(edges, 1).float().mean(1)
        scores = confidence**2 * masks.float().mean((1, 2)).sqrt() * (1 - _CUT_OFF * border).clamp(min=0.01) ** 2
        options.append((float(scores.max()), photo, masks[scores.argmax()].float()))
    return max(options, key=lambda option: option[0])[1:]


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
    inside = deep_points(on, _POINTS_ON)
    # Hidden parts count too: they outline where the unknown side must be.
    bounds = photo.camera.bounds_of(surfels.means[known[0] > 0], _BOX_STRAYS)
    if not len(inside) or bounds is None:
        return None
    (low, high), size = bounds, bounds.new_tensor([photo.camera.width, photo.camera.height])
    box = (
        torch.stack([low - _BOX_MARGIN * (high - low), high + _BOX_MARGIN * (high - low)])
        .clamp(0 * size, size)
        .flatten()
    )
    left, top, right, bottom = box.int().tolist()
    near = torch.zeros_like(off)
    near[top:bottom, left:right] = True
    points = torch.cat([inside, deep_points(off & near, _POINTS_OFF)])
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
    return ObjectMask(photo.camera, tidied(masks[best]).float(), float(agreement[best]) ** _TRUST_POWER)


def _beside(surfels: Surfels, seed: ObjectMask) -> Float[Tensor, "n"]:
    """The surfels of the things that the seed shows not to be the object, their backs included."""
    images = torch.stack([dilate(seed.mask, _SEED_MARGIN), render(surfels, seed.camera, sh_degree=0).depth])
    found, depths, inside = look_up(seed.camera, images, surfels.means)
    size = float(seed.mask.sum().sqrt()) / seed.camera.fx * depths
    return (inside & (found[:, 0] < 0.5) & (depths < found[:, 1] + _BACK * size)).float()


def _with_parts(object_mask: ObjectMask, surfels: Surfels, parts: Float[Tensor, "n"]) -> ObjectMask:
    shown = render(surfels, object_mask.camera, labels=parts, sh_degree=0).mask > 0.5
    return replace(object_mask, mask=object_mask.mask.maximum(shown))


@torch.no_grad()
def follow(
    segmenter: Segmenter, photos: Sequence[Photo], seed: Seed, surfels: Surfels, progress: Progress, whole: bool = False
) -> list[ObjectMask]:
    """Mark the object in views spreading outward from the seed's, each prompted by the surfels labelled so far.

    It takes in the thin tips that SAM misses, and with `whole` all that is joined to it above what it stands on.
    """
    first = ObjectMask(seed[0].camera, tidied(seed[1] > 0.5).float(), _SEED_TRUST)
    photos = [seed[0], *(photo for photo in photos if photo.name != seed[0].name)]
    cameras = [photo.camera for photo in photos]
    angles = angles_between(cameras, focus(cameras))
    order = outward(angles, far_apart(angles, _VIEWS))[1:]
    object_masks, ballots, asks = {0: first}, {0: votes(surfels, first)}, {}
    ruled_out = verdicts(ballots[0] / _SEED_TRUST)[1].maximum(_beside(surfels, first))
    parts = torch.zeros_like(ruled_out)
    # On the second pass each view is prompted by all the others, which mends the first guesses.
    for turn, view in enumerate(order * 2):
        progress("Finding the object", turn / (2 * len(order)))
        if turn == len(order):
            labels, some = label_surfels(surfels, list(object_masks.values())), [cameras[each] for each in order]
            parts = joined_parts(surfels, labels, some, tips_only=not whole)
        if view not in asks:
            asks[view] = segmenter.look(photos[view].rgb)
        tally = torch.stack([ballot for other, ballot in ballots.items() if other != view]).sum(0)
        # Only the seed says what is not the object. A part that one guess left out would else be left out by all.
        on_object = verdicts(tally)[0].maximum(parts)
        known = torch.stack([on_object, ruled_out * (1 - on_object)])
        if object_mask := _follow(surfels, known, photos[view], asks[view]):
            object_masks[view], ballots[view] = object_mask, votes(surfels, object_mask)
    return [_with_parts(each, surfels, parts) if parts.any() else each for each in object_masks.values()]
