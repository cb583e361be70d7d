"""Balls that are lit by plain sums over a sky, with none of the product's shortcuts."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from tests.shapes import ball, scene_of
from threedswap_ns.images import to_srgb
from threedswap_ns.shading.directions import panorama_directions, solid_angles
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.sky import distant_sky
from threedswap_ns.shading.transport import Receiver, transport

SUN = F.normalize(torch.tensor([0.5, -0.6, 0.6]), dim=0)
_HEIGHT = 96
_WAYS, _ANGLES = panorama_directions(_HEIGHT).flatten(0, 1), solid_angles(_HEIGHT).expand(-1, 2 * _HEIGHT, 1).flatten()


def panorama(sun=0.5):
    """Blue above, brown below, a red wall toward +x, and a sun that gives that much to a white surface."""
    x, _, z = _WAYS.T[..., None]
    radiance = torch.where(z > 0, torch.tensor([0.25, 0.3, 0.4]), torch.tensor([0.15, 0.1, 0.05]))
    radiance, disc = radiance.where(x < 0.85, torch.tensor([0.6, 0.1, 0.1])), _WAYS @ SUN > 0.999
    return (radiance + (disc * sun * torch.pi / (disc * _ANGLES).sum())[:, None]).view(_HEIGHT, -1, 3)


def reflected(sky, normals, views, base, roughness, metallic):
    """The BRDF of glTF's Appendix B, in sRGB."""
    alpha2, seen = roughness**4, (normals * views).sum(1, keepdim=True)
    facing, halves = (normals @ _WAYS.T).clamp(min=0), F.normalize(views[:, None] + _WAYS, dim=-1)
    spread = alpha2 / torch.pi / ((halves * normals[:, None]).sum(-1) ** 2 * (alpha2 - 1) + 1) ** 2
    smith = facing * (seen**2 * (1 - alpha2) + alpha2).sqrt() + seen * (facing**2 * (1 - alpha2) + alpha2).sqrt()
    specular, rise = (spread / (2 * smith))[..., None], (1 - (halves * views[:, None]).sum(-1, keepdim=True)) ** 5
    dielectric = (base / torch.pi).lerp(specular, 0.04 + 0.96 * rise)
    brdf = dielectric.lerp(specular * (base + (1 - base) * rise), metallic)
    return to_srgb((brdf * (facing * _ANGLES)[..., None] * sky.flatten(0, 1)).sum(1))


def ball_under(sky):
    """A grey one, whose light is known."""
    scene = scene_of(ball(), lambda points, _: torch.full_like(points, 0.5))
    light = distant_sky(sky)
    columns = transport(Receiver(scene.surface), light)
    light = Light(light, columns, torch.full((len(columns), 6), 0.5), 0.0)
    return replace(scene, captured=scene.texture, light=light, shading=light.shading)
