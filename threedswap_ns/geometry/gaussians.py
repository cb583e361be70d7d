"""Surfels from another trainer's 3D Gaussians, whatever coordinates those are in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.listing import reading
from threedswap_ns.capture.photo import Photo
from threedswap_ns.capture.splats import newest_checkpoint, read_gaussians, usual_coordinates
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.frames import to_frames, to_quats
from threedswap_ns.geometry.lift import lift
from threedswap_ns.geometry.poses import spread_out
from threedswap_ns.progress import log
from threedswap_ns.raster.harmonics import view_color
from threedswap_ns.raster.render import Surfels, render

_MATCHED_VIEWS, _MATCH_SIDE = 5, 64
"""The photos that a placement is compared with, and their side."""
_DETAIL_RADII, _CLEARLY_BETTER = (1, 5), 1e-3
"""Pictures are compared between blurs of these radii. A later guess must win by the second."""
_WEIGHED_VIEWS, _WEIGH_SIDE = 24, 256
"""The photos in which a Gaussian's worth is measured, and their side."""
_LEAST_ON_OBJECT = 0.1
"""Where photos have alpha, a Gaussian must cover this much of the object for each pixel that it covers outside it."""
_LEAST_CHANCE, _WIDENING = 0.1, 0.25
"""A Gaussian that is kept by chance widens by that chance to minus this power, and no further than at the least."""
_LEAST_LIKENESS = 0.35
"""Under this, a splat is not of the capture, or is in coordinates of its own."""


def flattened(gaussians: Mapping[str, Tensor], sh_degree: int) -> Surfels:
    """Each Gaussian without its thinnest axis. They have splatfacto's six parameters, and may be flat already."""
    values = {name: value.float().reshape(len(value), -1) for name, value in gaussians.items()}
    sound = torch.stack([value.isfinite().all(1) for value in values.values()]).all(0)
    sound &= values["quats"].norm(dim=1) > 1e-6
    values = {name: value[sound] for name, value in values.items()}
    scales, axes = values["scales"].topk(2)
    frames = to_frames(values["quats"]).take_along_dim(axes[:, None], 2)
    rest = values["features_rest"].unflatten(1, (values["features_rest"].shape[1] // 3, 3))
    rest = F.pad(rest, (0, 0, 0, 15))[:, : (sh_degree + 1) ** 2 - 1].contiguous()
    quats = to_quats(F.pad(frames, (0, 1)))
    return Surfels(values["means"], quats, scales, values["opacities"][:, 0], values["features_dc"], rest)


def _harmonics(directions: Float[np.ndarray, "n 3"], count: int) -> Float[np.ndarray, "n count"]:
    units = np.eye(count)[..., None].repeat(3, -1)
    return np.stack([view_color(units, k, count, tuple(directions.T))[0] for k in range(count)], 1)


def moved(surfels: Surfels, matrix: Float[np.ndarray, "4 4"]) -> Surfels:
    """After a rotation, a uniform scale and a shift. Their view-dependent colour turns with them."""
    scale = abs(np.linalg.det(matrix[:3, :3])) ** (1 / 3)
    turn, rest = matrix[:3, :3] / scale, surfels.features_rest
    if count := rest.shape[1]:
        directions = np.random.default_rng(0).normal(size=(64, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        mixing = np.linalg.lstsq(_harmonics(directions @ turn.T, count), _harmonics(directions, count), rcond=None)[0]
        rest = torch.from_numpy(mixing).to(rest) @ rest
    affine = torch.from_numpy(matrix[:3]).to(surfels.means.device)
    means = (surfels.means.double() @ affine[:, :3].T + affine[:, 3]).float()
    quats = to_quats(torch.from_numpy(turn).to(means) @ to_frames(surfels.quats))
    return Surfels(means, quats, surfels.scales + math.log(scale), surfels.opacities, surfels.features_dc, rest)


def _small(photos: Sequence[Photo], count: int, side: int) -> list[Photo]:
    return [p.reduced(max(1, max(p.camera.width, p.camera.height) // side)) for p in spread_out(photos, count)]


def _detail(image: Float[Tensor, "h w 3"]) -> Float[Tensor, "3 h w"]:
    """Without the broad tones, which any scene with a sky and a floor would match."""
    planes = image.clamp(0, 1).permute(2, 0, 1)
    return torch.sub(*(F.avg_pool2d(planes, 2 * r + 1, 1, r, count_include_pad=False) for r in _DETAIL_RADII))


@dataclass(frozen=True, eq=False)
class Placement:
    name: str
    surfels: Surfels
    likeness: float
    """The correlation of their pictures' detail with the photos'."""


def best_placement(surfels: Surfels, guesses: Mapping[str, np.ndarray], photos: Sequence[Photo]) -> Placement:
    """Of several matrices from the surfels' coordinates to the photos', the one whose pictures are most like them."""
    some, best = _small(photos, _MATCHED_VIEWS, _MATCH_SIDE), None
    for name, matrix in guesses.items():
        placed, scores = moved(surfels, matrix), []
        for photo in some:
            # Whatever a trainer put behind a cut-out object is not in the photo.
            weight = photo.alpha if photo.has_alpha else 1
            weight = weight if photo.usable is None else weight * photo.floats(photo.usable)
            ours, theirs = (_detail(image) * weight for image in (render(placed, photo.camera).rgb, photo.rgb))
            scores.append(float(F.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0)))
        if best is None or np.median(scores) > best.likeness + _CLEARLY_BETTER:
            best = Placement(name, placed, float(np.median(scores)))
    assert best is not None
    return best


def most_useful(surfels: Surfels, photos: Sequence[Photo], most: int) -> Surfels:
    """A sample that favours those that cover much of the photos. Where photos have alpha, only the object counts.

    Keeping only the best would strip bare whatever few photos see.
    """
    tally = surfels.means.new_zeros(2, len(surfels))
    for photo in _small(photos, _WEIGHED_VIEWS, _WEIGH_SIDE):
        shown = photo.alpha if photo.has_alpha else torch.ones_like(photo.rgb[..., 0])
        tally += lift(surfels, photo.camera, torch.stack([shown, 1 - shown]))
    useful = tally[0] > _LEAST_ON_OBJECT * tally[1]
    surfels, worth = surfels[useful], tally[0, useful]
    if len(surfels) <= most:
        return surfels
    keys, rows = (worth / torch.empty_like(worth).exponential_()).topk(most)
    # Each widens toward the area of those that it stands for.
    chance = (1 - (-worth[rows] / keys[-1]).exp()).clamp(min=_LEAST_CHANCE)
    return replace(surfels[rows], scales=surfels.scales[rows] - _WIDENING * chance.log()[:, None])


def load_splat(path: Path, capture: Capture, most: int, sh_degree: int) -> Surfels:
    """No more than `most` surfels, in the scene's coordinates. `path` may also be a splatfacto run's folder."""
    path = newest_checkpoint(path)
    gaussians = {name: value.to(capture.device) for name, value in read_gaussians(path).items()}
    with reading(path, "Give `load_splat` a whole splat"):
        surfels = flattened(gaussians, sh_degree)
    best = best_placement(surfels, usual_coordinates(path, capture), capture.photos)
    if best.likeness < _LEAST_LIKENESS:
        raise UserError(
            f"{path} looks like none of the photos (likeness {best.likeness:.2f}). Give a splat that was trained on "
            "this capture and not moved since, or leave out `load_splat`."
        )
    kept = most_useful(best.surfels, capture.photos, most)
    log.info(
        f"Start: {len(kept):,} of the {len(surfels):,} Gaussians in {path.name}, "
        f"which is in {best.name} coordinates (likeness {best.likeness:.2f})"
    )
    return kept
