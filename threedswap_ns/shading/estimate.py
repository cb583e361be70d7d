"""Estimate the light on the object, without its paint.

Shading is modelled as a sum of distant lights, each with and without the shadows that the surfels cast. Such a sum can
follow normals and occlusion, but not markings. It is fitted to the ratios between points of the photos' own texture,
with a loss that ignores pairs whose paint differs.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.geometry.poses import look_up
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, render
from threedswap_ns.uv.texels import Texels

_LIGHTS, _SHADOW_SIDE, _PAIRS, _STEPS = 48, 192, 20_000, 150
"""The distant lights, a shadow map's side, the pairs of points that are compared, and Adam's steps."""
_FAR = 12.0
"""The distance of the cameras that draw shadows, in radii of the object."""
_CASTER_REACH, _WIDEST_CASTER = 1.3, 0.2
"""In radii of the object. Surfels that are further or wider cast no shadow: they may be floaters."""
_SHADOW_SPAN = 2.2
"""The width that a shadow map covers, in radii of the object."""
_SHADOW_BLUR, _NORMAL_BLUR, _COLOR_BLUR = 2, 1, 0.5
"""In edges of the mesh."""
_SHADOW_BIAS = 2
"""In pixels of a shadow map, so that a surface does not shade itself."""
_HOLLOW_REACHES, _HOLLOW_GAIN = (2, 5, 12), 5
"""The sizes of hollows, in edges of the mesh, and one over the slope of a hollow that is wholly shut in."""
_DARKEST, _BRIGHTEST = 0.06, 0.99
"""Colours beyond these are noise or burnt out, and no evidence."""
_BLACK = 0.02
"""The least brightness whose logarithm is taken."""
_NEAR_PAIR = 0.04
"""The spread of a near pair, over the square root of the object's area."""
_TINT_GAP = 0.25
"""Points whose tints are this far apart have different paint."""
_AMBIENT = 0.0125
"""The share of all the lights' power that reaches every point."""
_TOLERANCE = 0.4, 0.12
"""Errors of more than this, as logarithms, are taken for paint: at the first step and at the last."""
_RATE, _FIRST_POWER, _EVENNESS = 0.1, -4.0, 1e-3
"""Adam's rate, the logarithm of each light's power at the start, and the weight that keeps the lights alike."""
_CREASE = 0.15, 0.4
"""How shut in a vertex is, from where it begins to be a crease to where it wholly is."""
_CREASE_DARKENING, _DARKEST_CREASE, _CREASE_SURROUNDINGS = (0.01, 0.05), 1.2, 10
"""By how much, as a logarithm, the median crease must be darker than the fit for the photos to be followed in creases;
the most that they are followed by; and the edges over which a crease's surroundings are taken."""
_WELL_LIT = 0.7
"""The quantile of the shading that becomes one."""


def _directions(count: int) -> Float[Tensor, "n 3"]:
    """Evenly over the sphere."""
    height, turn = 1 - (2 * torch.arange(count) + 1) / count, torch.arange(count) * math.pi * (3 - math.sqrt(5))
    return torch.stack([(1 - height**2).sqrt() * turn.cos(), (1 - height**2).sqrt() * turn.sin(), height], -1)


def _basis(
    surfels: Surfels, texels: Texels, points: Float[Tensor, "v 3"], normals: Float[Tensor, "v 3"]
) -> Float[Tensor, "v lights"]:
    centre = (points.amin(0) + points.amax(0)) / 2
    radius = float((points - centre).norm(dim=-1).max())
    near = (surfels.means - centre).norm(dim=-1) < _CASTER_REACH * radius
    casters = surfels[near & (surfels.scales.amax(1).exp() < _WIDEST_CASTER * radius)]
    directions, pixel = _directions(_LIGHTS).to(points), _SHADOW_SPAN * radius / _SHADOW_SIDE
    cosines, open_sky = normals @ directions.T, []
    for direction in directions:
        eye = centre + _FAR * radius * direction
        camera = Camera.look_at(eye, centre, focal=_FAR * radius / pixel, width=_SHADOW_SIDE, height=_SHADOW_SIDE)
        shadow_map = render(casters, camera, sh_degree=0)
        blockers = shadow_map.depth.where(shadow_map.alpha > 0.5, 2 * _FAR * radius)
        found, depths, _ = look_up(camera, blockers[None], points + _SHADOW_BIAS * pixel * normals)
        open_sky.append(depths < found[:, 0] + _SHADOW_BIAS * pixel)
    reached = texels.blur(torch.stack(open_sky, 1).float(), _SHADOW_BLUR)
    return torch.cat([cosines.clamp(min=0) * reached, (1 + cosines) / 4, torch.ones_like(cosines[:, :1])], 1)


def _hollows(
    texels: Texels, points: Float[Tensor, "v 3"], normals: Float[Tensor, "v 3"], sky: Float[Tensor, "v"]
) -> Float[Tensor, "v 4"]:
    """How shut in each vertex is, at three small scales and to the sky. Lights alone leave creases too bright."""
    edge = float(np.sqrt(texels.surface.areas.mean()))
    dips = [((texels.blur(points, reach) - points) * normals).sum(1) / (edge * reach) for reach in _HOLLOW_REACHES]
    return torch.stack([*(_HOLLOW_GAIN * dip for dip in dips), 1 - sky], 1).clamp(0, 1)


def _draw_pairs(texels: Texels, evidence: Float[Tensor, "v"]) -> Int[Tensor, "2 pairs"]:
    """Half the pairs of vertices are near each other, and half are anywhere."""
    surface, generator = texels.surface, torch.Generator().manual_seed(0)
    pairs = torch.multinomial(evidence.cpu(), 2 * _PAIRS, replacement=True, generator=generator).view(2, -1)
    hops = torch.randn(_PAIRS // 2, 3, generator=generator).numpy() * _NEAR_PAIR * np.sqrt(surface.areas.sum())
    near = KDTree(surface.vertices).query(surface.vertices[pairs[0, : len(hops)]] + hops)[1]
    pairs[1, : len(hops)] = torch.from_numpy(near)
    return pairs.to(evidence.device)


def _fit(
    basis: Float[Tensor, "v lights"],
    hollows: Float[Tensor, "v 4"],
    logs: Float[Tensor, "v"],
    pairs: Int[Tensor, "2 pairs"],
    weights: Float[Tensor, "pairs"],
) -> Float[Tensor, "v"]:
    """The logarithm of the shading whose ratios best explain those of the pairs, under Geman and McClure's loss."""
    powers, depths = torch.full_like(basis[0], _FIRST_POWER).requires_grad_(), basis.new_zeros(4, requires_grad=True)

    def shade(lights: Tensor, shut_in: Tensor) -> Tensor:
        return (lights @ powers.exp() + _AMBIENT * powers.exp().sum()).log() - shut_in @ depths

    optimizer, ends, wanted = torch.optim.Adam([powers, depths], _RATE), (basis[pairs], hollows[pairs]), logs[pairs]
    for step in range(_STEPS):
        tolerance = _TOLERANCE[0] * (_TOLERANCE[1] / _TOLERANCE[0]) ** (step / _STEPS)
        with torch.enable_grad():
            errors = (torch.sub(*(shade(*ends) - wanted)) / tolerance).square()
            loss = (weights * errors / (1 + errors)).sum() / weights.sum().clamp(min=1e-6) + _EVENNESS * powers.var()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        depths.clamp_(min=0)
    return shade(basis, hollows)


@torch.no_grad()
def estimate_shading(
    surfels: Surfels, texels: Texels, texture: Float[Tensor, "size size 3"], seen: Float[Tensor, "v"]
) -> Float[Tensor, "v 3"]:
    """The factor by which light scales each vertex's colour, one where it is fairly well lit.

    Only vertices with some weight in `seen` are evidence.
    """
    points, normals = (torch.from_numpy(v).to(texture) for v in (texels.surface.vertices, texels.surface.normals))
    basis = _basis(surfels, texels, points, F.normalize(texels.blur(normals, _NORMAL_BLUR), dim=-1))
    hollows = _hollows(texels, points, normals, sky=basis[:, :_LIGHTS].sum(1) * 4 / _LIGHTS)
    colors = texels.spread(texels.from_image(texture), torch.ones_like(texels.shares[:, 0]), _COLOR_BLUR)
    brightness = colors.mean(1).clamp(min=_BLACK)
    evidence = seen * (colors.mean(1) > _DARKEST) * (colors.amax(1) < _BRIGHTEST) + 1e-6
    pairs = _draw_pairs(texels, evidence)
    tint_gaps = torch.sub(*(colors / brightness[:, None])[pairs]).norm(dim=-1)
    logs = _fit(basis, hollows, brightness.log(), pairs, (-(tint_gaps / _TINT_GAP).square()).exp() * evidence[pairs[1]])

    # If most creases are darker in the photos than in the fit, that is shadow, and all of them take it from the photos.
    residual = (brightness.log() - logs)[:, None]
    darkening = (texels.blur(residual, _CREASE_SURROUNDINGS) - residual)[:, 0]
    creases = ramp(hollows[:, :2].amax(1), *_CREASE)
    usual = darkening[(creases > 0.5) & (seen > 0)].median().nan_to_num()
    shading = (logs - darkening.clamp(0, _DARKEST_CREASE) * creases * ramp(usual, *_CREASE_DARKENING)).exp()
    return (shading / shading.quantile(_WELL_LIT))[:, None].repeat(1, 3)
