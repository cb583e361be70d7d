"""Rough depth from the photos alone, by sweeping planes through each one's nearest neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.poses import angles_between, focus, viewing_distance
from threedswap_ns.raster.camera import Camera

_RADIUS, _NEIGHBOURS = 3, 4
_FAINTEST = (0.5 / 255) ** 2
"""A patch of less variance has nothing to match."""
_LEAST_CORRELATION = 0.55


@dataclass(frozen=True, eq=False)
class Match:
    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w"]
    """Zero where nothing matched."""


def _patch_means(images: Float[Tensor, "*n h w"]) -> Float[Tensor, "*n h w"]:
    def along(length: int) -> Float[Tensor, "length length"]:
        steps = torch.arange(length, device=images.device)
        return F.normalize(((steps[:, None] - steps).abs() <= _RADIUS).to(images), p=1)

    return along(images.shape[-2]) @ images @ along(images.shape[-1]).T


def _small(photo: Photo, side: int, corners: Float[Tensor, "n 3"] | None) -> tuple[Camera, Float[Tensor, "3 h w"]]:
    """The part of the photo that holds the corners, with few pixels."""
    camera, planes = photo.camera, photo.floats(photo.pixels[:3])
    if photo.usable is not None:
        # What is to be ignored becomes blank, and so matches nothing.
        planes = planes.where(photo.floats(photo.usable) == 1, planes.mean())
    if corners is not None:
        left, top, right, bottom = camera.box_round(corners, 0)
        camera, planes = camera.cropped(left, top, right, bottom), planes[:, top:bottom, left:right]
    shrink = min(1.0, side / max(camera.width, camera.height))
    camera = camera.resized(max(1, round(camera.width * shrink)), max(1, round(camera.height * shrink)))
    return camera, F.interpolate(planes[None], (camera.height, camera.width), mode="bilinear", antialias=True)[0]


def _correlations(
    camera: Camera, grey: Float[Tensor, "h w"], other: Camera, theirs: Float[Tensor, "y x"], depths: Float[Tensor, "d"]
) -> Float[Tensor, "d h w"]:
    """Of each patch with what the other camera would show of it at each depth. A dark patch counts as a bright one."""
    to_grid = depths.new_tensor(
        [
            [2 * other.fx / other.width, 0, 2 * other.cx / other.width - 1],
            [0, 2 * other.fy / other.height, 2 * other.cy / other.height - 1],
            [0, 0, 1],
        ]
    )
    turn = to_grid @ other.rotation
    points = torch.addcmul(turn @ (camera.position - other.position), depths.view(-1, 1, 1, 1), camera.rays() @ turn.T)
    grid = points[..., :2] / points[..., 2:].clamp(min=1e-6)
    warped = F.grid_sample(theirs.expand(len(depths), 1, -1, -1), grid, align_corners=False)[:, 0]
    ours, mean = _patch_means(grey), _patch_means(warped)
    spreads = (_patch_means(grey**2) - ours**2 + _FAINTEST) * (_patch_means(warped**2) - mean**2 + _FAINTEST)
    return (_patch_means(warped * grey) - ours * mean) * spreads.rsqrt()


def match(photos: Sequence[Photo], side: int, within: Float[Tensor, "n 3"] | None = None) -> Iterator[Match]:
    """One for each photo, `side` pixels long. The search keeps to the bounds of any points `within`."""
    cameras, views = [photo.camera for photo in photos], [_small(photo, side, within) for photo in photos]
    angles = angles_between(cameras, focus(cameras))
    nearest = angles.where(angles > 0.04, 4).fill_diagonal_(5).argsort(1)[:, : min(_NEIGHBOURS, len(photos) - 1)]
    depths = viewing_distance(cameras) / torch.linspace(0.1, 2.5, 96).to(cameras[0].viewmat)
    for (camera, planes), near in zip(views, nearest.tolist(), strict=True):
        if within is not None:
            low, high = camera.project(within)[1].aminmax()
            depths = torch.linspace(float(low.maximum(high / 20)), float(high), 48).to(depths)
        scores = [_correlations(camera, planes.mean(0), views[n][0], views[n][1].mean(0), depths) for n in near]
        # A point may be hidden from some of the neighbours, so the better matches count for more.
        best, layers = torch.stack(scores).clamp_(min=0).pow_(3).mean(0).max(0)
        yield Match(camera, planes.permute(1, 2, 0), depths[layers] * (best > _LEAST_CORRELATION**3))
