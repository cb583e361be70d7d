"""The light that arrives round the object. Its unit is the radiance of white in the photos, and it is on the host."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import ramp
from threedswap_ns.hdr import read_linear
from threedswap_ns.images import resized, same_shape
from threedswap_ns.shading.brdf import SKY_GRID, SKY_SIDE, SUN_RADIUS, sky_side
from threedswap_ns.shading.directions import in_panorama, octahedral_directions, panorama_directions, solid_angles

HEIGHT, SUNS = 192, 2
"""Of a panorama, and how many small bright lights are kept apart from it, to cast sharp shadows."""
_LARGEST_SUMMED = 64
"""The lobe of a larger level is no wider than its pixels."""
_SUN_REACH, _SUN_CONTRAST = math.radians(6), 12.0
"""A sky's sun is what lies this near its brightest place, above this many times its mean."""
_SOFT_BOXES = (((0.5, -0.6, 0.62), 0.42, 4.5), ((-0.85, -0.2, 0.45), 0.3, 3.0), ((0.15, 0.9, 0.4), 0.33, 3.5))
"""A studio's lights: the direction, the radius in radians and the radiance of each."""
_STUDIO_WALLS = 0.1, 0.28, 0.6
"""The radiance of its floor, of its walls and of its ceiling."""


@dataclass(frozen=True, eq=False)
class Sky:
    radiance: Float[Tensor, "h w 3"]
    """A panorama without the suns, as it is seen from `centre`."""
    sun_directions: Float[Tensor, "suns 3"]
    sun_colors: Float[Tensor, "suns 3"]
    """The radiance that each gives to a white surface that faces it."""
    centre: Float[Tensor, "3"]
    ground: Float[Tensor, ""]
    """The height of the plane on which the panorama's lower half lies. NaN if that is far away too."""

    def toward(self, points: Float[Tensor, "n 3"], directions: Float[Tensor, "d 3"]) -> Float[Tensor, "n d 3"]:
        """The radiance that points receive from about each direction, if nothing is in the way."""
        blurred = resized(self.radiance, 48, 24)
        found = in_panorama(blurred, directions).repeat(len(points), 1, 1)
        if self.ground.isfinite():
            down = directions[:, 2] < 0
            lengths = (points[:, 2:] - self.ground).clamp(min=0) / -directions[down, 2]
            found[:, down] = in_panorama(
                blurred, (points - self.centre)[:, None] + lengths[..., None] * directions[down]
            )
        return found

    def scaled(self, factor: float) -> Sky:
        return replace(self, radiance=factor * self.radiance, sun_colors=factor * self.sun_colors)

    def prefiltered(self) -> Float[Tensor, "side side 3"]:
        """Karis's split sum: the panorama blurred by GGX's lobe at each roughness, in a grid of octahedral maps."""
        tiles = torch.zeros(SKY_GRID**2, SKY_SIDE, SKY_SIDE, 3)
        for level, tile in enumerate(tiles):
            side = int(sky_side(np.float32(level)))
            height, directions = min(side, HEIGHT), octahedral_directions(side)
            source = resized(self.radiance, 2 * height, height)
            if side > _LARGEST_SUMMED:
                tile[:side, :side] = in_panorama(source, directions)
                continue
            cosines, alpha2 = directions @ panorama_directions(height).view(-1, 3).T, (level / (len(tiles) - 1)) ** 4
            weights = cosines.clamp(min=0).div_(cosines.add_(1).mul_((alpha2 - 1) / 2).add_(1).square_())
            sums = weights @ (F.pad(source, (0, 1), value=1) * solid_angles(height)).view(-1, 4)
            tile[:side, :side] = sums[..., :3] / sums[..., 3:]
        return tiles.unflatten(0, (SKY_GRID, -1)).transpose(1, 2).reshape(SKY_GRID * SKY_SIDE, -1, 3)

    def to_hdr(self) -> bytes:
        """With its suns, as a Radiance file."""
        radiance, angles = self.radiance.clone(), solid_angles(len(self.radiance))
        for direction, color in zip(self.sun_directions, self.sun_colors, strict=True):
            disc = (panorama_directions(len(radiance)) @ direction > math.cos(SUN_RADIUS))[..., None]
            radiance += disc * color * math.pi / (disc * angles).sum()
        return cv2.imencode(".hdr", radiance.flip(-1).numpy())[1].tobytes()


def distant_sky(panorama: Float[Tensor, "h w 3"]) -> Sky:
    radiance, directions, angles = (
        resized(panorama, 2 * HEIGHT, HEIGHT),
        panorama_directions(HEIGHT),
        solid_angles(HEIGHT),
    )
    most, suns = _SUN_CONTRAST * (radiance * angles).sum() / (12 * math.pi), []
    for _ in range(SUNS):
        excess = radiance * (1 - most / radiance.mean(-1, keepdim=True).clamp(min=most))
        peak = directions.view(-1, 3)[
            resized(resized(excess, 64, 32), 2 * HEIGHT, HEIGHT).add(excess / 99).mean(-1).argmax()
        ]
        taken = excess * (directions @ peak > math.cos(_SUN_REACH))[..., None]
        toward = (directions * (taken * angles).mean(-1, keepdim=True)).sum((0, 1)) + 1e-9 * peak
        suns.append(torch.stack([F.normalize(toward, dim=0, eps=0), (taken * angles).sum((0, 1)) / math.pi]))
        radiance = radiance - taken
    sun_directions, sun_colors = torch.stack(suns, 1)
    return Sky(radiance, sun_directions, sun_colors, torch.zeros(3), torch.tensor(math.nan))


def read_sky(path: Path) -> Sky:
    pixels = read_linear(path, "environment")
    if not same_shape(pixels.shape[:2], (1, 2)):
        raise UserError(f"The environment {path} is not a panorama. Give one that is twice as wide as it is high.")
    if not pixels.max() > 0:
        raise UserError(f"The environment {path} is black. Give one with some light in it.")
    return distant_sky(torch.from_numpy(cv2.resize(pixels.numpy(), (2 * HEIGHT, HEIGHT), interpolation=cv2.INTER_AREA)))


def studio() -> Float[Tensor, "h w 3"]:
    """Neutral, with soft boxes. Its mean is one."""
    directions, (floor, wall, ceiling) = panorama_directions(HEIGHT), _STUDIO_WALLS
    heights = directions[..., 2]
    radiance = floor + (wall - floor) * ramp(heights, -0.5, -0.1) + (ceiling - wall) * ramp(heights, -0.05, 0.6)
    for toward, radius, brightness in _SOFT_BOXES:
        angles = (directions @ F.normalize(torch.tensor(toward), dim=0)).clamp(max=1).acos()
        radiance += brightness * ramp(-angles, -radius, -0.7 * radius)
    return (radiance[..., None] * 4 * math.pi / (radiance[..., None] * solid_angles(HEIGHT)).sum()).repeat(1, 1, 3)
