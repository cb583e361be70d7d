"""What the background's surfels show from where the object stands. No photo shows all of it, or how bright it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.geometry.masks import erode, ramp
from threedswap_ns.geometry.poses import look_up
from threedswap_ns.images import resized, to_linear
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render
from threedswap_ns.shading.directions import panorama_directions, solid_angles
from threedswap_ns.shading.sky import HEIGHT

_FACE_SIDE, _GROUND_SIDE = 160, 96
_CLEARED, _ABOVE_GROUND = 1.15, 0.1
"""In the object's radii: surfels within the first of its centre, and the second above its foot, are left out."""
_GROUND_REACH, _GROUND_SLACK, _LEVEL = 2.2, 0.12, 0.85
"""The ground is what lies within the first of the centre and the second of the foot's height, and is level."""
_HIGHEST_SEEN = 0.35
"""Without the cameras, the sine of the height up to which photos are taken to have seen."""
_SOME_DOUBT = 0.1
"""Even surroundings that were seen may hide a lamp, or have lost their contrast to a camera's tone curve."""
_LEAST_KNOWN = 0.15
"""With a smaller share of the sphere there are no surroundings."""
_BURNT_OUT, _SKYLIGHT = (0.75, 0.95), 0.7
"""The radiances from which a pixel may have been clipped, and the quantile of the upper half that is the sky."""


def _panorama(surfels: Surfels, centre: Float[Tensor, "3"]) -> Float[Tensor, "h w 5"]:
    """Colour on black, alpha and distance."""
    directions = panorama_directions(HEIGHT).to(centre)
    found = centre.new_zeros(*directions.shape[:2], 5)
    for axis in torch.cat([torch.eye(3), -torch.eye(3)]).to(centre):
        camera = Camera.look_at(centre, centre + axis, focal=0.48 * _FACE_SIDE, width=_FACE_SIDE, height=_FACE_SIDE)
        picture, facing = render(surfels, camera, sh_degree=1), directions @ axis >= directions.abs().amax(-1)
        planes = torch.cat(
            [picture.planes[:3], picture.alpha[None], (picture.depth * camera.rays().norm(dim=-1))[None]]
        )
        found[facing] = look_up(camera, planes, centre + directions[facing], "bilinear")[0]
    return found


def _filled(colors: Float[Tensor, "h w 3"], known: Float[Tensor, "h w 1"]) -> Float[Tensor, "h w 3"]:
    """Gaps take the colours round them, and overhead a grey as bright as the best of what is above the horizon."""
    heights = panorama_directions(len(colors))[..., 2:]
    above = colors[(known * heights)[..., 0] > 0.1]
    above = above if len(above) > HEIGHT else colors[known[..., 0] > 0.5]
    sky = above[above.mean(1) >= above.mean(1).quantile(_SKYLIGHT)].mean()
    sums, result = torch.cat([colors * known, known], -1), ((colors * known).sum((0, 1)) / known.sum())[None, None]
    for height in (3, 6, 12, 24, 48):
        coarse = resized(sums, 2 * height, height)
        result = resized(result, 2 * height, height).lerp(
            coarse[..., :3] / (coarse[..., 3:] + 1e-6), ramp(coarse[..., 3:], 0, 0.4)
        )
    return resized(result, 2 * len(colors), len(colors)).lerp(sky, ramp(heights, 0.2, 0.7)).lerp(colors, known)


def _ground(surfels: Surfels, centre: Float[Tensor, "3"], foot: float, radius: float) -> Float[Tensor, "n 6"]:
    near = surfels[(surfels.means[:, 2] - foot).abs() < _GROUND_SLACK * radius]
    focal = _GROUND_SIDE * 3 / _GROUND_REACH
    camera = Camera.look_at(
        centre + centre.new_tensor([0, 0, 6 * radius]), centre, focal=focal, width=_GROUND_SIDE, height=_GROUND_SIDE
    )
    picture = render(near, camera, sh_degree=0)
    level = (erode(picture.alpha, 1) > 0.9) & (-picture.normals[..., 2] > _LEVEL)
    colors = to_linear(picture.rgb / picture.alpha[..., None].clamp(min=0.1))
    return torch.cat([camera.unproject(picture.depth), colors], -1)[level].cpu()


@dataclass(frozen=True, eq=False)
class Surroundings:
    """On the host, in linear light."""

    radiance: Float[Tensor, "h w 3"]
    unsure: Float[Tensor, "h w 1"]
    """One where that is a guess, or was burnt out. No light hides in the ground."""
    ground: Float[Tensor, "n 6"]
    """Points of the level ground round the object, and their colours. Its shadow there shows the sun."""

    @staticmethod
    def of(
        background: Surfels, centre: Float[Tensor, "3"], foot: float, radius: float, cameras: Sequence[Camera]
    ) -> Surroundings | None:
        if not len(background):
            return None
        centre, means = centre.to(background.means), background.means
        within = ((means - centre).norm(dim=1) < _CLEARED * radius) & (means[:, 2] > foot + _ABOVE_GROUND * radius)
        colors, alpha, distances = _panorama(background.only(~within), centre).split([3, 1, 1], -1)
        directions = panorama_directions(HEIGHT).to(centre)
        seen = directions[..., 2] < (-1 if cameras else _HIGHEST_SEEN)
        for camera in cameras:
            seen |= look_up(camera, alpha[None, :1, :1, 0], (centre + directions * distances).flatten(0, 1))[2].view_as(
                seen
            )
        soft = resized(resized(erode(seen & (alpha[..., 0] > 0.8), 2).float()[..., None], 96, 48), 2 * HEIGHT, HEIGHT)
        known, colors = ramp(soft, 0.5, 1).cpu(), to_linear(colors / alpha.clamp(min=0.1)).cpu()
        if (known * solid_angles(HEIGHT)).sum() < _LEAST_KNOWN * 4 * torch.pi:
            return None
        unsure = 1 - known * (1 - ramp(colors.amax(-1, keepdim=True), *_BURNT_OUT))
        unsure = unsure.clamp(min=_SOME_DOUBT) * ramp(directions[..., 2:].cpu(), -_HIGHEST_SEEN, 0)
        return Surroundings(_filled(colors, known), unsure, _ground(background, centre, foot, radius))
