"""A texture at every size that the rasteriser reads, so that a distant camera does not alias."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import ONE, ZERO
from threedswap_ns.raster.memory import TEXEL
from threedswap_ns.raster.project import SMALLEST_LEVEL
from threedswap_ns.raster.vectors import plus, put, times, triple

_QUARTER = np.float32(0.25)


def levels_of(size: int) -> list[tuple[int, int]]:
    """The first texel and the side of each level."""
    levels = [(0, size)]
    while size % 2 == 0 and size >= 2 * SMALLEST_LEVEL:
        levels.append((levels[-1][0] + size * size, size // 2))
        size //= 2
    return levels


@inlined
def _block(item: int, size: int) -> int:
    """The first of the four finer texels under texel `item` of a level with this side."""
    return 2 * item + 2 * size * int(np.uint32(item) // np.uint32(size))


@inlined
def _copy(item: int, source: Array, target: Array) -> None:
    put(target, item, 0, triple(source, item, 0))
    target[item, 3] = ZERO


@inlined
def _shrink(item: int, fine: Array, coarse: Array, size: int) -> None:
    a = _block(item, size)
    upper = plus(triple(fine, a, 0), triple(fine, a + 1, 0), ONE)
    lower = plus(triple(fine, a + 2 * size, 0), triple(fine, a + 2 * size + 1, 0), ONE)
    put(coarse, item, 0, times(plus(upper, lower, ONE), _QUARTER))
    coarse[item, 3] = ZERO


@inlined
def _take_level(item: int, copies: Array, start: int, size: int, coarse: Array, total: Array) -> None:
    """A texel's own gradient, which is cleared, and its share of the next level's."""
    grad = (ZERO, ZERO, ZERO)
    if coarse.shape[0]:
        row = int(np.uint32(item) // np.uint32(size))
        grad = times(triple(coarse, (row >> 1) * (size >> 1) + ((item - row * size) >> 1), 0), _QUARTER)
    for copy in range(copies.shape[0]):
        for c in range(3):
            total[item, c] = grad[c] + copies[copy, start + item, c]
            copies[copy, start + item, c] = ZERO
        grad = triple(total, item, 0)


@dataclass(frozen=True, eq=False)
class Mipmap:
    texels: Float[Tensor, "texels 4"]
    """The levels, finest first, each row by row."""
    size: int

    @staticmethod
    def of(texture: Float[Tensor, "size size 3"]) -> Mipmap:
        """Gradients flow back to `texture`."""
        if texture.shape != (len(texture), len(texture), 3) or len(texture) < 2:
            raise ValueError(f"A texture is a square RGB image, not a tensor of shape {tuple(texture.shape)}.")
        return Mipmap(_Pyramid.apply(texture), len(texture))

    def fill(self, texture: Float[Tensor, "size size 3"]) -> None:
        launch(_copy, self.size**2, texture.contiguous().view(-1, 3), self.texels)
        for (fine, _), (coarse, size) in pairwise(levels_of(self.size)):
            launch(_shrink, size * size, self.texels[fine:], self.texels[coarse:], size)

    def take_gradient(self, copies: Float[Tensor, "copies texels 4"]) -> Float[Tensor, "size*size 3"]:
        """The texture's, from the sum of those of the levels, which are left at zero."""
        total = copies.new_empty(0, 3)
        for start, size in reversed(levels_of(self.size)):
            coarse, total = total, copies.new_empty(size * size, 3)
            launch(_take_level, size * size, copies, start, size, coarse, total)
        return total


class _Pyramid(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, texture: Float[Tensor, "size size 3"]) -> Float[Tensor, "texels 4"]:
        ctx.size = side = len(texture)
        mipmap = Mipmap(texture.new_empty(sum(size * size for _, size in levels_of(side)), TEXEL), side)
        mipmap.fill(texture)
        return mipmap.texels

    @staticmethod
    def backward(ctx: Any, grad: Float[Tensor, "texels 4"]) -> Float[Tensor, "size size 3"]:  # type: ignore[override]
        copies = grad.clone(memory_format=torch.contiguous_format)[None]
        return Mipmap(grad, ctx.size).take_gradient(copies).view(ctx.size, ctx.size, 3)
