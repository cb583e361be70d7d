"""A render beside its photo, at a grid of pixels: what in the photo to doubt, and how far its camera is off."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.masks import ramp
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import RenderOutputs

_GRID = 100
"""About how many pixels are compared along each side."""
_CELL, _PATCH, _FRINGE = 2, 5, 2
"""A cell's side in compared pixels. In cells: the side of the least thing that passes by, and the margin round it."""
_USUAL, _UNUSUAL, _LEAST_ERROR = 0.7, 2.5, 0.05
"""A cell is wrong if its error is the second times the first quantile of them all, and at least the third."""
_SOLID = 0.9
"""The opacity under which a pixel of the render is a hole."""
_SHAKEN = 0.3, 0.7
"""A photo's edges over the render's, in energy along its worst direction: from shaken to sharp."""
_LEAST_TRUST = 0.05
"""Not zero, so that what no other photo contradicts is still learned."""
_SCATTER = 0.05
"""Of a pixel's error, in Cauchy's loss."""
_DAMPING = 3e-3
"""Levenberg's, as a share of the mean curvature."""


def _box_mean(image: Float[Tensor, "c h w"], side: int) -> Float[Tensor, "c h w"]:
    return F.avg_pool2d(image, side, 1, side // 2, count_include_pad=False)


@dataclass(frozen=True, eq=False)
class Comparison:
    camera: Camera
    stride: int
    errors: Float[Tensor, "3 h w"]
    """The render less the photo."""
    slopes: Float[Tensor, "2 2 h w"]
    """Of green, in the render and in the photo, across and down."""
    depths: Float[Tensor, "h w"]
    holes: Bool[Tensor, "h w"]
    """Where the scene lacks what the photo shows, which is no fault of the photo's."""

    @staticmethod
    def of(outputs: RenderOutputs, photo: Photo, gain: Float[Tensor, "3"]) -> Comparison:
        height, width = outputs.depth.shape
        stride = max(1, round(math.sqrt(height * width) / _GRID))

        def grid(image: Tensor, down: int = 0, across: int = 0) -> Tensor:
            return image[..., 1 + down : height - 1 + down : stride, 1 + across : width - 1 + across : stride]

        shifts, pixels = ((0, 1), (1, 0), (0, -1), (-1, 0)), photo.pixels
        ours = (torch.stack([grid(outputs.planes[1], *shift) for shift in shifts]) * gain[1]).clamp_(max=1)
        around = torch.stack([ours, photo.floats(torch.stack([grid(pixels[1], *shift) for shift in shifts]))])
        errors = (grid(outputs.planes[:3]) * gain[:, None, None]).clamp_(max=1) - photo.floats(grid(pixels[:3]))
        slopes = (around[:, :2] - around[:, 2:]) / 2
        holes = (grid(outputs.alpha) < _SOLID) & (not photo.has_alpha)
        if photo.usable is not None:
            usable = photo.floats(grid(photo.usable)) == 1
            errors, slopes = errors * usable, slopes * usable
        return Comparison(photo.camera, stride, errors, slopes, grid(outputs.depth), holes)

    def mismatch(self) -> Float[Tensor, "1 rows columns"]:
        """One on broad patches of the wrong colour."""
        wrong = _box_mean(F.avg_pool2d(self.errors * ~self.holes, _CELL, ceil_mode=True), 3).abs().mean(0, keepdim=True)
        usual = wrong.flatten().kthvalue(math.ceil(_USUAL * wrong.numel())).values
        broad = _box_mean((wrong > (_UNUSUAL * usual).clamp(min=_LEAST_ERROR)).float(), _PATCH) > 0.5
        return F.max_pool2d(broad.float(), 2 * _FRINGE + 1, 1, _FRINGE)

    def trust(self, passing: Float[Tensor, "1 rows columns"]) -> Float[Tensor, "h w"]:
        """Low on what passes by, and all over a shaken photo."""
        still = 1 - F.interpolate(passing[None], self.depths.shape)[0, 0]
        slopes = (self.slopes * still).flatten(2)
        turns = torch.arange(4).to(slopes) * math.pi / 4
        directions = torch.stack([turns.cos(), turns.sin()], 1)
        ours, theirs = ((directions @ (slopes @ slopes.mT)) * directions).sum(-1) + 1e-9
        return (still * ramp((theirs / ours).amin(), *_SHAKEN)).clamp_(min=_LEAST_TRUST)

    def misalignment(self, trust: Float[Tensor, "h w"], distance: float) -> Float[Tensor, "6"]:
        """The turn and the shift, in `distance`s, of the scene in the camera's frame that would best match the photo.

        One step of Lucas and Kanade's method.
        """
        camera, (height, width), (across, down) = self.camera, self.depths.shape, self.slopes[0]
        x = (torch.arange(width).to(trust) * self.stride + 1.5 - camera.cx) / camera.fx
        y = (torch.arange(height).to(trust)[:, None] * self.stride + 1.5 - camera.cy) / camera.fy
        a, b, near = across * camera.fx, down * camera.fy, (distance / self.depths).nan_to_num_(posinf=0)
        outward = a * x + b * y
        columns = -b - y * outward, a + x * outward, b * x - a * y, a * near, b * near, -outward * near
        jacobian, errors = torch.stack(columns).flatten(1), self.errors[1].flatten()
        weighted = jacobian * (trust.flatten() / (1 + (errors / _SCATTER).square()))
        curvature = weighted @ jacobian.T
        curvature.diagonal().add_(_DAMPING * curvature.diagonal().mean() + 1e-9)
        return torch.linalg.solve(curvature, weighted @ errors)
