"""Points that two photos share, found without their poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from threedswap_ns.arrays import unit
from threedswap_ns.capture.photo import Photo

_SIDE, _FEATURES = 384, 600
"""About the longer side at which a photo is searched, and the most features that are kept."""
_ROUNDING_UP = 0.25
"""Added before the factor that reduces a photo is rounded: fewer pixels are quicker, and lose little."""
_RATIO = 0.75
"""Lowe's test: a match must be nearer than this times the next best."""
_FEWEST = 20
"""With fewer matches than this, two photos are not known to overlap."""
_FIT, _STILL = 0.004, 0.006
"""In radians: how far a match may be from its epipolar line, and the movement under which it is fixed to the camera,
as a watermark or a turntable's backdrop is."""

_WORDS = 32
"""Descriptors that the others are compared with, to describe a whole photo."""

Rays = Float[ndarray, "n 3"]
"""In a camera's frame, with x right, y up and z backward, at a depth of one."""


@dataclass(frozen=True, eq=False)
class Features:
    rays: Rays
    descriptors: Float[ndarray, "n 128"]
    """Of unit length."""

    @staticmethod
    def of(photo: Photo) -> "Features":
        photo = photo.reduced(max(1, round(max(photo.camera.width, photo.camera.height) / _SIDE + _ROUNDING_UP)))
        camera, grey = photo.camera, photo.pixels[1].numpy()
        usable = None if photo.usable is None else (photo.usable[0] == 255).byte().numpy()
        points, descriptors = cv2.SIFT.create(_FEATURES).detectAndCompute(grey, usable)
        x, y = np.reshape([point.pt for point in points], (-1, 2)).T + 0.5
        rays = np.stack([(x - camera.cx) / camera.fx, (camera.cy - y) / camera.fy, -np.ones_like(x)], -1)
        descriptors = np.reshape(descriptors if points else [], (-1, 128)).astype(np.float32)
        return Features(rays, unit(descriptors))


def most_alike(photos: Sequence[Features]) -> Int[ndarray, "n n-1"]:
    """For each photo the others, the likeliest to overlap it first. Jégou's VLAD."""
    pool = np.concatenate([photo.descriptors for photo in photos])
    words = pool[:: len(pool) // _WORDS + 1]
    sums = np.zeros((len(photos), len(words), 128), np.float32)
    counts = np.zeros((len(photos), len(words), 1), np.float32)
    for index, photo in enumerate(photos):
        if len(photo.rays):
            members = np.eye(len(words), dtype=np.float32)[(photo.descriptors @ words.T).argmax(1)].T
            sums[index], counts[index] = members @ photo.descriptors, members.sum(1, keepdims=True)
    summaries = unit(unit(sums - counts * sums.sum(0) / counts.sum(0).clip(1)).reshape(len(photos), -1))
    return (3 * np.eye(len(photos)) - summaries @ summaries.T).argsort(1)[:, :-1]


def shared_points(first: Features, second: Features) -> tuple[Rays, Rays] | None:
    """The rays to points that some motion of the camera explains. None if there are too few."""
    if min(len(first.rays), len(second.rays)) < _FEWEST:
        return None
    distances, rows = 1 - first.descriptors @ second.descriptors.T, np.arange(len(first.rays))
    nearest = distances.argmin(1)
    best, mutual = distances[rows, nearest], distances.argmin(0)[nearest] == rows
    distances[rows, nearest] = np.inf
    ours, theirs = first.rays, second.rays[nearest]
    kept = mutual & (best < _RATIO**2 * distances.min(1)) & (np.linalg.norm(ours - theirs, axis=1) > _STILL)
    if kept.sum() < _FEWEST:
        return None
    ours, theirs = ours[kept], theirs[kept]
    inliers = cv2.findFundamentalMat(ours[:, :2], theirs[:, :2], cv2.FM_RANSAC, _FIT)[1]
    if inliers is None or (sound := inliers[:, 0] == 1).sum() < _FEWEST:
        return None
    return ours[sound], theirs[sound]
