"""Rough depth from the photos alone, by sweeping planes through each one's nearest neighbours."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numba
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.poses import angles_between, focus, look_up, viewing_distance
from threedswap_ns.raster.camera import Camera

FARTHEST = 200.0
"""In viewing distances. What lies this far off stands still as the camera moves, to within a pixel or so."""
_RADIUS, _NEIGHBOURS = 3, 4
_FAINTEST = np.float32((1 / 255) ** 2)
"""A patch of less variance has nothing to match."""
_LEAST_CORRELATION = 0.55
_LEAST_ANGLE = 0.04
"""In radians. A nearer neighbour says nothing of depth."""
_INVERSE_DEPTHS, _LAYERS = (1 / FARTHEST, 2.5), 100
"""The planes that are swept, in inverse viewing distances."""
_WITNESSES, _VOTES, _LEAST_KEPT = 6, 3, 0.3
"""A match stands if this many of so many nearest views find it too. Beyond the cameras or below their focus it hides
little, and needs one fewer. Where photos are few, fewer do, so that the last share of the matches stands."""
_kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@dataclass(frozen=True, eq=False)
class Match:
    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w"]
    """Zero where nothing matched."""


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


def _nearest(cameras: Sequence[Camera], count: int) -> list[list[int]]:
    angles = angles_between(cameras, focus(cameras))
    order = angles.where(angles > _LEAST_ANGLE, 4).fill_diagonal_(5).argsort(1)
    return order[:, : min(count, len(cameras) - 1)].tolist()


def _homographies(camera: Camera, other: Camera, depths: Float[Tensor, "d"]) -> Float[Tensor, "d 3 3"]:
    """From a pixel's column and row to the other camera's, for a point at each depth."""

    def intrinsics(c: Camera) -> Tensor:
        return depths.new_tensor([[c.fx, 0, c.cx - 0.5], [0, c.fy, c.cy - 0.5], [0, 0, 1]])

    turn = intrinsics(other) @ other.rotation
    matrices = (turn @ camera.rotation.T @ intrinsics(camera).inverse()).repeat(len(depths), 1, 1)
    matrices[:, :, 2] += turn @ (camera.position - other.position) / depths[:, None]
    return matrices


@_kernel
def _warp(image: ndarray, matrix: ndarray, warped: ndarray) -> None:
    """Bilinear. The image has a black border of one pixel, and two at its far sides."""
    flat, stride = image.ravel(), np.uint32(image.shape[1])
    right, bottom, one = np.float32(image.shape[1] - 2), np.float32(image.shape[0] - 2), np.float32(1)
    places, shares = np.empty(warped.shape[1], np.uint32), np.empty((2, warped.shape[1]), np.float32)
    for row in range(warped.shape[0]):
        a, b, c = matrix[:, 1] * np.float32(row) + matrix[:, 2]
        da, db, dc = matrix[:, 0]
        for column in range(warped.shape[1]):
            at = np.float32(np.int32(column))
            shrink = one / max(c + dc * at, np.float32(1e-6))
            x = min(max((a + da * at) * shrink + one, np.float32(0)), right)
            y = min(max((b + db * at) * shrink + one, np.float32(0)), bottom)
            places[column] = np.uint32(np.int32(y)) * stride + np.uint32(np.int32(x))
            shares[0, column], shares[1, column] = x - np.floor(x), y - np.floor(y)
        for column in range(warped.shape[1]):
            k, fx = np.uint64(places[column]), shares[0, column]
            upper = flat[k] + fx * (flat[k + np.uint64(1)] - flat[k])
            lower = flat[k + stride] + fx * (flat[k + stride + np.uint64(1)] - flat[k + stride])
            warped[row, column] = upper + shares[1, column] * (lower - upper)


@_kernel
def _patch_means(first: ndarray, second: ndarray, means: ndarray) -> None:
    """Of the two images' product, over the patch round each pixel, as far as that is in the picture."""
    height, width = first.shape
    line = np.zeros(width + 2 * _RADIUS, np.float32)
    for row in range(-_RADIUS, height):
        if row + _RADIUS < height:
            for column in range(width):
                line[column + _RADIUS] += first[row + _RADIUS, column] * second[row + _RADIUS, column]
        if row > _RADIUS:
            for column in range(width):
                line[column + _RADIUS] -= first[row - _RADIUS - 1, column] * second[row - _RADIUS - 1, column]
        if row >= 0:
            rows = np.float32(min(row, _RADIUS) + min(height - 1 - row, _RADIUS) + 1)
            for column in range(width):
                total = np.float32(0)
                for k in range(2 * _RADIUS + 1):
                    total += line[column + k]
                columns = np.float32(np.int32(min(column, _RADIUS) + min(width - 1 - column, _RADIUS) + 1))
                means[row, column] = total / (rows * columns)


@_kernel
def _add_correlations(grey: ndarray, other: ndarray, matrices: ndarray, scores: ndarray) -> None:
    """Of each patch with what the other photo shows of it at each depth. A dark patch counts as a bright one.

    A point may be hidden from some of the neighbours, so the correlations are cubed: the better count for more.
    """
    ones, ours, squares, warped, mean, theirs, product = np.ones((7, *grey.shape), np.float32)
    _patch_means(grey, ones, ours)
    _patch_means(grey, grey, squares)
    for layer in range(len(matrices)):
        _warp(other, matrices[layer], warped)
        _patch_means(warped, ones, mean)
        _patch_means(warped, warped, theirs)
        _patch_means(warped, grey, product)
        for row in range(grey.shape[0]):
            for column in range(grey.shape[1]):
                a, b = ours[row, column], mean[row, column]
                spreads = max(squares[row, column] - a * a, _FAINTEST) * max(theirs[row, column] - b * b, _FAINTEST)
                correlation = max(product[row, column] - a * b, np.float32(0)) / np.sqrt(spreads)
                scores[layer, row, column] += correlation * correlation * correlation


def confirmed(views: Sequence[Match]) -> list[Match]:
    """Only the matches that nearby views have made too. One pair of smooth or repeating patches matches anywhere."""
    cameras, tallies = [view.camera for view in views], []
    centre, distance = focus(cameras), viewing_distance(cameras)
    slack = (_INVERSE_DEPTHS[1] - _INVERSE_DEPTHS[0]) / _LAYERS / distance
    for view, others in zip(views, _nearest(cameras, _WITNESSES), strict=True):
        points = view.camera.unproject(view.depth)[view.depth > 0]
        votes = (((points - centre).norm(dim=-1) > distance) | (points[:, 2] < centre[2])).int()
        for other in (views[index] for index in others):
            found, depths, inside = look_up(other.camera, other.depth[None], points)
            votes += inside & ((1 / found[:, 0] - 1 / depths).abs() < slack)
        tallies.append(torch.zeros_like(view.depth).masked_scatter(view.depth > 0, votes.float()))
    matched = sum(int((view.depth > 0).sum()) for view in views)
    needed = _VOTES
    while needed and sum(int((tally >= needed).sum()) for tally in tallies) < _LEAST_KEPT * matched:
        needed -= 1
    return [replace(view, depth=view.depth * (tally >= needed)) for view, tally in zip(views, tallies, strict=True)]


def match(photos: Sequence[Photo], side: int, within: Float[Tensor, "n 3"] | None = None) -> list[Match]:
    """One for each photo, `side` pixels long. The search keeps to the bounds of any points `within`."""
    cameras, views = [photo.camera for photo in photos], [_small(photo, side, within) for photo in photos]
    nearest = _nearest(cameras, _NEIGHBOURS)
    greys = [planes.mean(0).cpu().numpy() for _, planes in views]
    everywhere = viewing_distance(cameras) / torch.linspace(*_INVERSE_DEPTHS, _LAYERS).to(cameras[0].viewmat)

    def sweep(index: int) -> Match:
        (camera, planes), depths, near = views[index], everywhere, nearest[index]
        if within is not None:
            low, high = camera.project(within)[1].aminmax()
            depths = torch.linspace(float(low.maximum(high / 20)), float(high), _LAYERS // 2).to(depths)
        scores = np.zeros((len(depths), *greys[index].shape), np.float32)
        for other in near:
            matrices = _homographies(camera, views[other][0], depths).cpu().numpy()
            _add_correlations(greys[index], np.pad(greys[other], (1, 2)), matrices, scores)
        best = scores.max(0)
        layers = torch.from_numpy((scores == best).argmax(0)).to(depths.device)
        matched = torch.from_numpy(best > len(near) * _LEAST_CORRELATION**3).to(depths.device)
        return Match(camera, planes.permute(1, 2, 0), depths[layers] * matched)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(sweep, range(len(photos))))
