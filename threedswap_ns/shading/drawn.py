"""Put the estimated light on new colours."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.geometry.masks import ramp
from threedswap_ns.uv.texels import Texels, in_pieces

_BLACK = 0.02
"""The least brightness whose logarithm is taken."""
_FAINT_SHADOW = 0.02
"""Shadows that vary less than this in an edit's view, as a logarithm, say little of how deep it draws them."""
_DRAWN = 0.25, 0.75
"""The shares of their depth between which shadows count as drawn. A blotchy material gives a little by chance, and an
estimate of true shadows falls short of one."""


def shading_at(texels: Texels, shading: Float[Tensor, "v 3"] | None) -> Float[Tensor, "k 1"]:
    """At each texel. The light is grey."""
    return torch.ones_like(texels.shares[:, :1]) if shading is None else texels.from_vertices(shading[:, :1])


def shading_as_drawn(
    texels: Texels,
    shading: Float[Tensor, "v 3"] | None,
    grooves: Float[Tensor, "k 1"],
    colors: Float[Tensor, "k 3"],
    weights: Float[Tensor, "k"],
) -> Float[Tensor, "k 1"]:
    """The shading, with shadows and grooves only as deep as they are in `colors`, so the far side is lit like the edit.

    Shadows are the part of the shading that the normals alone do not explain.
    """
    logs, terms = shading_at(texels, shading).log(), F.pad(texels.normals, (0, 1), value=1)
    terms = torch.cat([terms, terms[:, :3] * terms[:, :3].roll(1, 1), terms[:, :2] ** 2], 1)

    def unexplained(values: Tensor, by: Tensor) -> Tensor:
        weighted = (terms * by).T
        gram = weighted @ terms + 1e-4 * by.sum() * torch.eye(terms.shape[1]).to(terms)
        return values - terms @ torch.linalg.solve(gram, weighted @ values)

    drawn = colors.mean(1, keepdim=True).clamp(min=_BLACK).log()

    def strength(shadows: Tensor, otherwise: float) -> Tensor | float:
        if not weights.any():
            return otherwise
        ours, theirs = unexplained(torch.cat([shadows, drawn], 1), weights[:, None]).T
        doubt = _FAINT_SHADOW**2 * weights.sum()
        found = ((weights * ours * theirs).sum() + doubt * otherwise) / ((weights * ours * ours).sum() + doubt)
        return ramp(found, *_DRAWN)

    shadows = unexplained(logs, torch.ones_like(logs))
    # With none in view, shadows stay as they are, and what may be print goes.
    return (logs - (1 - strength(shadows, 1)) * shadows - strength(-grooves, 0) * grooves).exp()


def lit(colors: Float[Tensor, "n *more"], light: Float[Tensor, "n *#more"]) -> Float[Tensor, "n *more"]:
    """Light above one brings a pale colour toward white without burning it out."""

    def shade(colors: Tensor, light: Tensor) -> Tensor:
        colors = colors.clamp(0, 1)
        return colors * light / (1 + colors * (light - 1).clamp(min=0))

    return in_pieces(shade, colors, light)


def multiply_mask(texture: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 1"]:
    """Texture-GS's own way to keep shadows. It keeps dark paint too."""
    return (3 * texture).clamp_(0, 1).mean(-1, keepdim=True)
