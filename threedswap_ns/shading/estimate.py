"""Estimate the light on the object, without its paint, from its surroundings and from its own shading."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.images import to_linear
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels
from threedswap_ns.shading.fit import BLACK, BURNT_OUT, LightFit, Samples, draw_pairs, sky_without_suns
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.residual import creases, dapples, plainness
from threedswap_ns.shading.sky import HEIGHT, studio
from threedswap_ns.shading.surroundings import Surroundings
from threedswap_ns.shading.transport import AMBIENT, CREASE, DIRECTIONS, SUN, Receiver, transport
from threedswap_ns.uv.texels import Texels

_SAMPLES, _FEWEST_ON_GROUND = 2500, 300
_UNDERFOOT = 0.4
"""Ground from which the object blocks this share of all directions was never seen."""
_COLOR_BLUR = 0.5
"""In edges of the mesh."""
_HOLLOW_REACHES, _HOLLOW_GAIN = (2, 5, 12), 5
"""The sizes of hollows, in edges of the mesh, and one over the slope of a hollow that is wholly shut in."""
_LEAST_CAVITY = 0.5
"""The share of light that a crease loses, if the photos show no more. The rays start too high to find it."""
_DARKEST, _ABSORBED = 0.005, 0.03
"""A colour under the first is noise, and so is a channel under the second times the strongest."""
_WELL_LIT = 0.7, 0.9
"""Without surroundings, this quantile of the light is the second."""
_PALEST = 0.9, 0.9
"""This quantile of the paint is no paler than the second."""
_UPWARD, _SHUT_IN = (-0.1, 0.3), (0.1, 0.3)
"""The heights of normals, and the shares of the view that is blocked, between which dapples come and go."""


def _hollows(receiver: Receiver) -> Float[Tensor, "v 4"]:
    """How shut in each vertex is, at three small scales and to the sky. Lights alone leave creases too bright."""
    points, edge = receiver.points, float(np.sqrt(receiver.mesh.areas.mean()))
    dips = [
        ((receiver.blur(points, reach) - points) * receiver.normals).sum(1) / (edge * reach)
        for reach in _HOLLOW_REACHES
    ]
    shut = 2 * (receiver.blockers >= 0).float().mean(1)
    return torch.stack([*(_HOLLOW_GAIN * dip for dip in dips), shut], 1).clamp(0, 1)


def _some(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SAMPLES]]


def _on_ground(receiver: Receiver, ground: Float[Tensor, "n 6"]) -> Samples:
    points, colors = _some(ground).split(3, 1)
    up = torch.eye(3)[2].expand_as(points)
    blockers = receiver.occluder.blockers(points, up, DIRECTIONS)
    samples = Samples(points, up, colors, torch.zeros(len(points), 4), blockers)
    return samples[(blockers >= 0).float().mean(1) < _UNDERFOOT]


def _fit(receiver: Receiver, own: Samples, around: Surroundings | None, centre: Tensor, foot: float) -> LightFit:
    samples, pairs = own, draw_pairs(own.points)
    if around is None:
        fit = LightFit(sky_without_suns(torch.ones(HEIGHT, 2 * HEIGHT, 3), centre), torch.ones(()), receiver.occluder)
    else:
        first = sky_without_suns(around.radiance, centre, foot)
        fit = LightFit(first, around.unsure, receiver.occluder)
        if len(around.ground) and len((ground := _on_ground(receiver, around.ground)).points) >= _FEWEST_ON_GROUND:
            samples, pairs = own.join(ground), torch.cat([pairs, len(own.points) + draw_pairs(ground.points)], 1)
    fit.run(samples, pairs, len(own.points))
    return fit


def _pale_paint(receiver: Receiver, colors: Tensor, light: Tensor, evidence: Tensor) -> Float[Tensor, "v 3"]:
    """That of the nearest places that are not burnt out, but would be in the light of those that are."""
    albedo, burnt = colors / light, colors.amax(1) > BURNT_OUT
    strong = light[burnt].median(0).values if burnt.any() else light.amax(0)
    weights = (evidence & ~burnt & ((albedo * strong).amax(1) > BURNT_OUT)).double().numpy()
    return torch.from_numpy(receiver.mesh.diffuse(albedo.numpy() * weights[:, None], weights, 30)).float()


@torch.no_grad()
def estimate_light(
    background: Surfels,
    texels: Texels,
    texture: Float[Tensor, "size size 3"],
    seen: Bool[Tensor, "v"],
    cameras: Sequence[Camera] = (),
) -> Light:
    """Only vertices that were `seen` are evidence. The cameras tell which of the background was seen."""
    receiver = Receiver(texels.surface)
    low, high = receiver.points.aminmax(dim=0)
    centre, foot, radius = (low + high) / 2, float(low[2]), float((high - low).norm()) / 2
    colors = to_linear(
        texels.spread(texels.from_image(texture), torch.ones_like(texels.shares[:, 0]), _COLOR_BLUR)
    ).cpu()
    evidence = seen.cpu() & (colors.mean(1) > _DARKEST)
    evidence |= ~evidence.any()
    everywhere = Samples(receiver.points, receiver.normals, colors, _hollows(receiver), receiver.blockers)
    around = Surroundings.of(background, centre, foot, radius, cameras)
    fit = _fit(receiver, everywhere[_some(evidence.nonzero()[:, 0])], around, centre, foot)

    sky, hollows = fit.sky, everywhere.hollows
    columns = transport(receiver, sky)
    light = fit.light_on(everywhere, columns[:, SUN:CREASE]) * fit.let_through(hollows)
    residual, clear = (
        (colors.maximum(BLACK + _ABSORBED * colors.amax(1, keepdim=True)) / light).log(),
        evidence & (colors.amax(1) < BURNT_OUT),
    )
    plain = plainness(residual, clear if clear.any() else evidence)
    shadows = creases(receiver, residual, hollows[:, :2].amax(1), clear)
    open_sky = ramp(receiver.normals[:, 2], *_UPWARD) * (1 - ramp(hollows[:, 3], *_SHUT_IN)) * evidence
    sunlit = (plain * bool(around) * dapples(receiver, residual, open_sky)).exp()
    light *= shadows * sunlit
    columns[:, AMBIENT : AMBIENT + 3] *= sunlit
    columns[:, SUN:CREASE] *= sunlit.mean(1, keepdim=True)
    columns[:, CREASE:] = shadows * fit.let_through(hollows).minimum(
        1 - _LEAST_CAVITY * hollows[:, :2].amax(1, keepdim=True)
    )

    scale = float((colors / light)[evidence].amax(1).quantile(_PALEST[0])) / _PALEST[1]
    scale = max(scale, 1.0) if around else _WELL_LIT[1] / float(light.mean(1).quantile(_WELL_LIT[0]))
    if not around:
        sky = replace(sky, radiance=studio() * columns[:, AMBIENT : AMBIENT + 3].mean())
    captured = torch.cat([scale * light, _pale_paint(receiver, colors, scale * light, evidence)], 1)
    return Light(sky, columns, captured, plain).scaled(scale)
