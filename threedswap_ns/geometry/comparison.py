"""A render beside its photo, at a grid of pixels: what in the photo to doubt, and how far its camera is off."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.masks import ramp
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real
from threedswap_ns.raster.render import RenderOutputs, pack_camera

_GRID = 100
"""About how many pixels are compared along each side."""
_CELL, _PATCH, _FRINGE = 2, 5, 2
"""A cell's side in compared pixels. In cells: the side of the least thing that passes by, and the margin round it."""
_USUAL, _UNUSUAL, _LEAST_ERROR = 0.7, 2.5, 0.05
"""A cell is wrong if its error is the second times the first quantile of them all, and at least the third."""
_SOLID = np.float32(0.9)
"""The opacity under which a pixel of the render is a hole, which is no fault of the photo's."""
_SHAKEN = 0.3, 0.7
"""A photo's edges over the render's, in energy along its worst direction: from shaken to sharp."""
_LEAST_TRUST = 0.05
"""Not zero, so that what no other photo contradicts is still learned."""
_SCATTER = np.float32(0.05)
"""Of a pixel's error, in Cauchy's loss."""
_DAMPING = 3e-3
"""Levenberg's, as a share of the mean curvature."""
_TURNS = torch.arange(4) * math.pi / 4
_DIRECTIONS = torch.stack([_TURNS.cos(), _TURNS.sin()], 1)
_BYTE = np.float32(1 / 255)

# The planes of a comparison. First come the render's colours less the photo's, but zero in holes. Then green's error
# everywhere, and its slopes across and down in the render and in the photo.
_GREEN, _OUR_SLOPES, _THEIR_SLOPES, _DEPTH, _PLANES = 3, 4, 6, 8, 9


@inlined
def _compare(item: int, planes: Array, pixels: Array, usable: Array, gain: Array, stride: int, compared: Array) -> None:
    row, column = item // compared.shape[2], item % compared.shape[2]
    y, x = 1 + row * stride, 1 + column * stride
    used = ZERO if usable.shape[0] and usable[0, y, x] != 255 else ONE
    solid = ONE if planes[at.ALPHA, y, x] >= _SOLID or pixels.shape[0] == 4 else ZERO
    for c in range(3):
        error = used * (min(planes[c, y, x] * gain[c], ONE) - np.float32(pixels[c, y, x]) * _BYTE)
        compared[c, row, column] = solid * error
        if c == 1:
            compared[_GREEN, row, column] = error
    for down in range(2):
        after, before = (1, y + down, x + 1 - down), (1, y - down, x - 1 + down)
        ours = min(planes[after] * gain[1], ONE) - min(planes[before] * gain[1], ONE)
        theirs = (np.float32(pixels[after]) - np.float32(pixels[before])) * _BYTE
        compared[_OUR_SLOPES + down, row, column] = used * HALF * ours
        compared[_THEIR_SLOPES + down, row, column] = used * HALF * theirs
    compared[_DEPTH, row, column] = planes[at.MEDIAN, y, x]


@inlined
def _pose_row(
    item: int, compared: Array, trust: Array, camera: Array, stride: int, distance: Real, rows: Array
) -> None:
    """A pixel's slopes along the turn and the shift, and then its error, each times the root of its weight."""
    row, column = item // compared.shape[2], item % compared.shape[2]
    x = (np.float32(1 + column * stride) + HALF - camera[at.CX]) / camera[at.FX]
    y = (np.float32(1 + row * stride) + HALF - camera[at.CY]) / camera[at.FY]
    error, depth = compared[_GREEN, row, column], compared[_DEPTH, row, column]
    root = math.sqrt(trust[row, column] / (ONE + error * error / (_SCATTER * _SCATTER)))
    a = root * compared[_OUR_SLOPES, row, column] * camera[at.FX]
    b = root * compared[_OUR_SLOPES + 1, row, column] * camera[at.FY]
    outward, near = a * x + b * y, distance / depth if depth > ZERO else ZERO
    values = -b - y * outward, a + x * outward, b * x - a * y, a * near, b * near, -outward * near, root * error
    for k in range(len(values)):
        rows[k, item] = values[k]


def _box_mean(image: Float[Tensor, "c h w"], side: int) -> Float[Tensor, "c h w"]:
    return F.avg_pool2d(image, side, 1, side // 2, count_include_pad=False)


@dataclass(frozen=True, eq=False)
class Comparison:
    camera: Camera
    stride: int
    planes: Float[Tensor, "planes h w"]

    @staticmethod
    def of(outputs: RenderOutputs, photo: Photo, gain: Float[Tensor, "3"]) -> Comparison:
        photo, size = photo.uploaded(), outputs.planes.shape[1:]
        stride = max(1, round(math.sqrt(math.prod(size)) / _GRID))
        height, width = (math.ceil((side - 2) / stride) for side in size)
        planes = outputs.planes.new_empty(_PLANES, height, width)
        usable = photo.pixels[:0] if photo.usable is None else photo.usable
        launch(_compare, height * width, outputs.planes, photo.pixels, usable, gain.contiguous(), stride, planes)
        return Comparison(photo.camera, stride, planes)

    def mismatch(self) -> Float[Tensor, "1 rows columns"]:
        """One on broad patches of the wrong colour."""
        wrong = _box_mean(F.avg_pool2d(self.planes[:3], _CELL, ceil_mode=True), 3).abs().mean(0, keepdim=True)
        usual = wrong.flatten().kthvalue(math.ceil(_USUAL * wrong.numel())).values
        broad = _box_mean((wrong > (_UNUSUAL * usual).clamp(min=_LEAST_ERROR)).float(), _PATCH) > 0.5
        return F.max_pool2d(broad.float(), 2 * _FRINGE + 1, 1, _FRINGE)

    def trust(self, passing: Float[Tensor, "1 rows columns"]) -> Float[Tensor, "h w"]:
        """Low on what passes by, and all over a shaken photo."""
        still = 1 - F.interpolate(passing[None], self.planes.shape[1:])[0, 0]
        slopes = (self.planes[_OUR_SLOPES:_DEPTH] * still).flatten(1)
        moments = (slopes @ slopes.T).cpu()
        ours, theirs = (((_DIRECTIONS @ m) * _DIRECTIONS).sum(1) + 1e-9 for m in (moments[:2, :2], moments[2:, 2:]))
        return still.mul_(ramp((theirs / ours).amin(), *_SHAKEN)).clamp_(min=_LEAST_TRUST)

    def misalignment(self, trust: Float[Tensor, "h w"], distance: float) -> Float[Tensor, "6"]:
        """The turn and the shift, in `distance`s, of the scene in the camera's frame that would best match the photo.

        One step of Lucas and Kanade's method. It is on the host, where so small a system is solved sooner.
        """
        rows = trust.new_empty(7, trust.numel())
        launch(_pose_row, trust.numel(), self.planes, trust, pack_camera(self.camera), self.stride, distance, rows)
        curvature, pull = (rows @ rows.T).cpu()[:6].split(6, 1)
        curvature.diagonal().add_(_DAMPING * curvature.diagonal().mean() + 1e-9)
        return torch.linalg.solve(curvature, pull[:, 0])
