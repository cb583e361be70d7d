"""Carving, joints and cracks that are finer than the mesh, read from the photos' own texture.

No camera sees their depth. They show as narrow lines, darker than both their sides and of the same tint.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.geometry.masks import ramp, without_specks
from threedswap_ns.images import resized
from threedswap_ns.uv.texels import Texels, in_pieces

_WIDEST, _SHORTEST = 11, 30
"""In texels."""
_SOFTENING = 0.7
"""The blur, in texels, that keeps noise from passing for lines."""
_DEEPEST, _GAIN = 1.2, 1.3
"""The most that a groove darkens, as a logarithm, and the factor that makes up for the blur."""
_BLACK, _GREYING = 0.02, 0.05
"""Added to brightnesses before their ratio is taken, and to colours before their tint is."""
_GRAIN_FACTOR, _GRAIN_QUANTILE, _LEAST_GRAIN = 1.5, 0.75, 0.02
"""Depths up to this times their quantile, plus the least, are the old material's grain."""
_TINT_GAP, _GROOVE_TINT = 0.24, (0.06, 0.12)
"""Tints the first apart are different paints. Between the second from its sides', a line stops being a groove."""
_MANY_COLORS = 0.04, 0.08
"""The shares of other paints between which an object's lines come to be taken for print."""
_RELIEF = 8.0
"""A groove's depth in texels, over the logarithm of its darkening."""
_SAMPLES = 100_000
"""Texels from which the grain and the other paints are judged."""


def _tints(colors: Float[Tensor, "k 3"]) -> Float[Tensor, "k 3"]:
    return F.normalize(colors + _GREYING, dim=-1)


def _darkening(colors: Float[Tensor, "k 3"], sides: UInt8[Tensor, "k 3"], closed: Float[Tensor, "k 1"]) -> Tensor:
    """The depth of a line at each texel, and how alike in tint it is to its sides."""
    around = sides / 255
    # The median would take the corner of a dark patch for a line, and a closing the gap between two highlights.
    level = torch.minimum(closed, around.mean(1, keepdim=True))
    depths = ((level + _BLACK) / (colors.mean(1, keepdim=True) + _BLACK)).log().clamp(0, _DEEPEST)
    gaps = (_tints(colors) - _tints(around)).norm(dim=-1, keepdim=True)
    return torch.cat([depths, 1 - ramp(gaps, *_GROOVE_TINT)], 1)


@lru_cache(1)
def groove_depths(texels: Texels, captured: Float[Tensor, "side side 3"]) -> Float[Tensor, "k 1"]:
    """The logarithm of how much a groove darkens each texel. Zero on an object of many colours: its lines are print."""

    def listed(image: np.ndarray) -> Tensor:
        return texels.from_image(torch.from_numpy(image).to(captured.device))

    image = cv2.GaussianBlur(resized(captured, texels.size).contiguous().cpu().numpy(), (0, 0), _SOFTENING)
    sides = listed(cv2.medianBlur(cv2.convertScaleAbs(image, alpha=255), _WIDEST + 2))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_WIDEST, _WIDEST))
    closed = listed(cv2.morphologyEx(cv2.transform(image, np.full((1, 3), 1 / 3)), cv2.MORPH_CLOSE, disc))
    colors = listed(image)
    del image
    depths, alike = in_pieces(_darkening, colors, sides, closed).split(1, 1)
    del colors, closed
    some = slice(None, None, len(depths) // _SAMPLES + 1)
    grain, tints = _GRAIN_FACTOR * depths[some].quantile(_GRAIN_QUANTILE) + _LEAST_GRAIN, _tints(sides[some] / 255)
    strangers = ((tints - tints.median(0).values).norm(dim=-1) > _TINT_GAP).float().mean()
    lines = texels.from_image(without_specks(texels.to_image(depths > grain)[..., 0], _SHORTEST))
    return (depths - grain).clamp_(min=0).mul_(lines).mul_(alike).mul_(_GAIN * (1 - ramp(strangers, *_MANY_COLORS)))


def with_grooves(
    normals: Float[Tensor, "side side 3"], texels: Texels, captured: Float[Tensor, "size size 3"]
) -> Float[Tensor, "side side 3"]:
    """A map of normals, tilted into the grooves. The darker a line, the deeper it is taken to be."""
    depths = _RELIEF * texels.width * groove_depths(texels, captured)
    image = resized(texels.to_image(torch.cat([texels.positions, depths], 1)), len(normals))
    for steps in torch.gradient(image, dim=(0, 1)):
        along, deeper = steps.split(3, -1)
        normals = normals + along * deeper / along.square().sum(-1, keepdim=True).clamp(min=texels.width**2)
    return F.normalize(normals, dim=-1)
