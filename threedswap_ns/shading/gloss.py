"""Find the roughness, metalness and colour with which the light explains one picture of the object."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.images import to_linear
from threedswap_ns.shading.lighting import Lighting, shade_points

_ROUGHNESSES = 0.06, 0.12, 0.18, 0.24, 0.3, 0.37, 0.45, 0.55
_STEPS, _NUDGE = 4, 0.02
"""Of Gauss and Newton's method for a colour, and of the difference that gives its slope."""
_SCATTER = 0.15
"""Of an error in sRGB, in Cauchy's loss. It is wide, because a highlight is an outlier to the matte look."""
_FAINT_SLOPE = 0.25
"""Where the look follows the base colour less than this, as in a highlight, it says little of it."""
_OFF_HUE, _MOST_SATURATION, _BLACKENED = (0.12, 0.2), 3, (-0.35, -0.25)
_GLOSSY, _EXPLAINED = 0.85, 0.55
"""A finish is believed if it leaves under the first of the matte look's error, and the second of a flat fill's."""


@dataclass(frozen=True, eq=False)
class Sighting:
    """Points of the surface, and what a picture shows there."""

    colors: Float[Tensor, "n 3"]
    normals: Float[Tensor, "n 3"]
    cavities: Float[Tensor, "n 1"]
    uvs: Float[Tensor, "n 2"]
    positions: Float[Tensor, "n 3"]
    views: Float[Tensor, "n 3"]

    def __getitem__(self, rows: Tensor) -> Sighting:
        return Sighting(*(value[rows] for value in vars(self).values()))

    def shaded(self, lighting: Lighting, colors: Float[Tensor, "*n 3"], roughness: float, metallic: float) -> Tensor:
        """As they would look in those base colours, all in sRGB."""
        lights, base = lighting.arguments(colors.device, roughness, metallic, 1), to_linear(colors) * self.cavities
        return shade_points(lights, base, self.normals, self.uvs, self.uvs, self.positions, self.views)


@dataclass(frozen=True, eq=False)
class Finish:
    roughness: float
    metallic: float
    color: Float[Tensor, "3"]
    error: float


def without_light(
    seen: Sighting, lighting: Lighting, finish: Finish
) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n"]]:
    """The base colours, and how far each is a mark that no error in the light would make."""
    look, darker = (
        seen.shaded(lighting, finish.color - less, finish.roughness, finish.metallic) for less in (0, _NUDGE)
    )
    slopes = (look - darker) / _NUDGE
    colors = finish.color + (seen.colors - look) * slopes / (slopes.square() + _FAINT_SLOPE**2)
    # A highlight that is out of place moves a colour toward white, and a shadow toward black. Neither changes its hue.
    ours, theirs = (each - each.mean(1, keepdim=True) for each in (look, seen.colors))
    share = ((ours * theirs).sum(1) / (ours.square().sum(1) + 1e-4)).clamp(0, _MOST_SATURATION)
    off_hue = (theirs - share[:, None] * ours).norm(dim=1)
    black = ramp(-seen.colors.amax(1) / look.amax(1).clamp(min=_NUDGE), *_BLACKENED)
    return colors.clamp(0, 1), ramp(off_hue, *_OFF_HUE).maximum(black)


def _error(gaps: Float[Tensor, "n 3"]) -> float:
    return float((gaps.square().mean(1) / _SCATTER**2).log1p().mean())


def _fit(seen: Sighting, lighting: Lighting, roughness: float, metallic: float) -> Finish:
    color = seen.colors.median(0).values
    for _ in range(_STEPS):
        look = seen.shaded(lighting, color, roughness, metallic)
        slopes, gaps = (look - seen.shaded(lighting, color - _NUDGE, roughness, metallic)) / _NUDGE, seen.colors - look
        weighted = slopes / (1 + gaps.square().mean(1, keepdim=True) / _SCATTER**2)
        color = (color + (weighted * gaps).mean(0) / ((weighted * slopes).mean(0) + 1e-3)).clamp(_NUDGE, 1)
    return Finish(roughness, metallic, color, _error(seen.colors - seen.shaded(lighting, color, roughness, metallic)))


def infer_finish(seen: Sighting, lighting: Lighting, roughness: float | None, metallic: float | None) -> Finish | None:
    """None if the picture is as well taken for matte paint. A value that is given is not searched for."""
    roughnesses, metals = (
        _ROUGHNESSES if roughness is None else (roughness,),
        (0.0, 1.0) if metallic is None else (metallic,),
    )
    best = min((_fit(seen, lighting, r, m) for m in metals for r in roughnesses), key=lambda finish: finish.error)
    matte, flat = _fit(seen, lighting, 1, 0), _error(seen.colors - seen.colors.mean(0))
    believed = best.error < min(_GLOSSY * matte.error, _EXPLAINED * flat)
    return best if believed or (roughness, metallic) != (None, None) else None
