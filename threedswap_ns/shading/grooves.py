"""Carving, joints and cracks that are finer than the mesh, read from the photos' own texture.

No camera sees their depth. They show as narrow lines, darker than both their sides and of the same tint.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.images import resized
from threedswap_ns.uv.texels import Texels, in_pieces

_WIDEST, _SHORTEST = 11, 20
"""In texels."""
_SOFTENING = 0.7
"""The blur, in texels, that keeps noise from passing for lines."""
_DEEPEST, _GAIN = 1.2, 1.3
"""The most that a groove darkens, as a logarithm, and the factor that makes up for the blur."""
_BLACK, _GREYING = 0.02, 0.05
"""Added to brightnesses before their ratio is taken, and to colours before their tint is."""
_GRAIN_FACTOR, _GRAIN_QUANTILE, _LEAST_GRAIN = 1.4, 0.75, 0.02
"""Depths up to this times their quantile, plus the least, are the old material's grain."""
_GROOVE_TINT = 0.06, 0.12
"""Between these from its sides' tint, a line stops being a groove."""
_INK, _INKED = 1.0, 0.1
"""A line is print if it is darker than the first over the second of its area. A groove's walls let more light in."""
_RELIEF, _ROUNDING = 7.0, 1.3
"""A groove's depth in texels, over the logarithm of its darkening, and the blur that gives it smooth walls."""
_SAMPLES = 100_000
"""Texels from which the grain is judged."""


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


def _lines(depths: Float[np.ndarray, "size size"], grain: float) -> Bool[np.ndarray, "size size"]:
    """Without the old material's specks, and without ink."""
    count, parts, stats, _ = cv2.connectedComponentsWithStats((depths > grain).view(np.uint8), connectivity=4)
    inked = np.bincount(parts[depths > _INK], minlength=count) / stats[:, cv2.CC_STAT_AREA].clip(1)
    long = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]) >= _SHORTEST
    return (long & (inked < _INKED))[parts]


@lru_cache(1)
def groove_depths(texels: Texels, captured: Float[Tensor, "side side 3"]) -> Float[Tensor, "k 1"]:
    """The logarithm of how much a groove darkens each texel."""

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
    grain = _GRAIN_FACTOR * float(depths[some].quantile(_GRAIN_QUANTILE)) + _LEAST_GRAIN
    # `to_image` would smear a line over the unused space, and so change its size.
    charts = np.zeros((texels.size, texels.size), np.float32)
    charts.put(texels.places.cpu().numpy(), depths.cpu().numpy())
    lines = listed(_lines(charts, grain))
    return (depths - grain).clamp_(min=0).mul_(lines).mul_(alike).mul_(_GAIN)


def with_grooves(normals: Float[Tensor, "k 3"], texels: Texels, depths: Float[Tensor, "k 1"]) -> Float[Tensor, "k 3"]:
    """Tilted into the grooves. The darker a line, the deeper it is taken to be."""
    image, size = texels.to_image(_RELIEF * texels.width * depths)[..., 0].cpu().numpy(), texels.size
    image = cv2.GaussianBlur(image, (0, 0), _ROUNDING)
    slopes = cv2.merge([cv2.Sobel(image, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1))])
    slopes = texels.from_image(torch.from_numpy(slopes).to(normals))
    rows = slopes.any(1).nonzero()[:, 0]
    places, normals = texels.places[rows], normals.clone()
    for step, deeper in zip((1, size), slopes[rows].T, strict=True):
        after, before = (texels.positions[texels.nearest[(places + side * step) % size**2]] for side in (1, -1))
        along = (after - before) / 2
        normals[rows] += along * (deeper / along.square().sum(1).clamp(min=texels.width**2))[:, None]
    return F.normalize(normals, dim=-1, out=normals)
