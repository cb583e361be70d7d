"""Tell light from paint in what the fit leaves unexplained: the logarithm of colour over light at each vertex."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.shading.transport import Receiver

_DARK_PAINT, _OTHER_TINT, _PAINTED = 1.6, 0.6, (0.04, 0.08)
"""A place that is the first darker or paler than most, or the second off their tint, is another paint. Between those
shares of such places, an object comes to count as painted."""
_SURROUNDINGS = 10
"""In edges: what a crease or a dapple is compared with."""
_CREASE = 0.15, 0.4
"""How shut in a vertex is, from where it begins to be a crease to where it wholly is."""
_CREASE_DARKENING, _DARKEST_CREASE = (0.02, 0.11), 2.6
"""By how much the median crease must be darker than the fit for the photos to be followed there, and at most."""
_DAPPLE_REACH, _BRIGHTER, _WARMER, _BRIGHTEST_DAPPLE = 1.2, (0.04, 0.12), (0.015, 0.05), 1.5
"""A dapple is no finer than the first, in edges, and stands out by the next two."""
_SHARP, _NOT_SUNLIGHT = 0.55, 0.45
"""A step between neighbours, and a tint, that only paint has."""


def _tints(logs: Float[Tensor, "v 3"]) -> Float[Tensor, "v"]:
    return (logs - logs.mean(1, keepdim=True)).norm(dim=1)


def plainness(residual: Float[Tensor, "v 3"], evidence: Bool[Tensor, "v"]) -> float:
    """One for an object of one material, such as a statue, and zero for one that is painted."""
    gaps = residual[evidence] - residual[evidence].median(0).values
    return 1 - float(
        ramp(((gaps.mean(1).abs() > _DARK_PAINT) | (_tints(gaps) > _OTHER_TINT)).float().mean(), *_PAINTED)
    )


def creases(
    receiver: Receiver, residual: Float[Tensor, "v 3"], shut_in: Float[Tensor, "v"], evidence: Bool[Tensor, "v"]
) -> Float[Tensor, "v 1"]:
    """If most creases are darker in the photos than in the fit, that is shadow, and all of them take it from there."""
    darkening, within = (receiver.blur(residual, _SURROUNDINGS) - residual).mean(1), ramp(shut_in, *_CREASE)
    usual = darkening[(within > 0.5) & evidence].median().nan_to_num()
    return (-darkening.clamp(0, _DARKEST_CREASE) * within * ramp(usual, *_CREASE_DARKENING)).exp()[:, None]


def dapples(receiver: Receiver, residual: Float[Tensor, "v 3"], open_sky: Float[Tensor, "v"]) -> Float[Tensor, "v 3"]:
    """The logarithm of the sunlight that comes through leaves: soft patches, brighter and warmer than round them."""
    local = receiver.blur(residual, _DAPPLE_REACH) - receiver.blur(residual, _SURROUNDINGS)
    faces = torch.from_numpy(receiver.mesh.faces).long()
    steps = residual.mean(1)[faces].diff(dim=1).abs().amax(1) > _SHARP
    paint = (_tints(local) > _NOT_SUNLIGHT).index_fill_(0, faces[steps].flatten(), True)
    likeness = ramp(local.mean(1), *_BRIGHTER) * ramp(local[:, 0] - local[:, 2], *_WARMER) * open_sky
    near_paint = ramp(receiver.blur(paint.float()[:, None], 3), 0.02, 0.1)
    return local.clamp(0, _BRIGHTEST_DAPPLE) * likeness[:, None] * (1 - near_paint)
