"""A mipmap of twelve bytes a texel. Each float holds three exactly, so one look-up in it serves for four."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, Real, select, whole
from threedswap_ns.raster.lookup import cell
from threedswap_ns.raster.memory import TEXEL, expect_corners, read_corners
from threedswap_ns.raster.mipmap import levels_of
from threedswap_ns.raster.project import TEXELS_PER_PIXEL
from threedswap_ns.raster.vectors import Triple, plus, times

_BYTE, _NEXT, _UNIT = np.float32(256), np.float32(1 / 256), np.float32(1 / 255)
_MOST_LEVELS = 6


def pack(images: Sequence[UInt8[Tensor, "side side 3"]], levels: int = _MOST_LEVELS) -> Float[Tensor, "texels 4"]:
    """From four images on the host. The levels are laid out as a `Mipmap`'s."""
    columns = []
    for image in images:
        level, rows = torch.nn.functional.pad(image, (0, 1)).numpy(), []
        for _, size in levels_of(len(image))[:levels]:
            level = cv2.resize(level, (size, size), interpolation=cv2.INTER_AREA)
            rows.append(level.view("<i4").ravel())
        columns.append(np.concatenate(rows, dtype=np.float32))
    return torch.from_numpy(cv2.merge(columns).reshape(-1, TEXEL))


def smallest_level(side: int) -> int:
    return levels_of(side)[:_MOST_LEVELS][-1][1]


@inlined
def level_for(side: Real, smallest: Real, pixels: Real) -> Real:
    """The side of the level to read, where the whole map would be that many pixels wide."""
    size = side
    for _ in range(_MOST_LEVELS - 1):
        size = select((size * size > TEXELS_PER_PIXEL * pixels * pixels) & (size > smallest), size * HALF, size)
    return size


@inlined
def _bytes(value: Real) -> Triple:
    upper = whole(value * _NEXT)
    top = whole(upper * _NEXT)
    return value - _BYTE * upper, upper - _BYTE * top, top


@inlined
def _blend(a: Real, b: Real, c: Real, d: Real, shares: tuple[Real, Real, Real, Real]) -> Triple:
    return plus(
        plus(plus(times(_bytes(a), shares[0]), _bytes(b), shares[1]), _bytes(c), shares[2]), _bytes(d), shares[3]
    )


@inlined
def expect_packed(texels: Array, side: int, u: Real, v: Real, size: Real) -> None:
    expect_corners(texels, side, size, cell(u, size)[0], cell(v, size)[0])


@inlined
def sample_packed(texels: Array, side: int, u: Real, v: Real, size: Real) -> tuple[Triple, Triple, Triple, Triple]:
    """The four images, bilinear and from 0 to 1."""
    (x, fx, _), (y, fy, _) = cell(u, size), cell(v, size)
    a, b, c, d = read_corners(texels, side, size, x, y)
    top, bottom = _UNIT * (ONE - fy), _UNIT * fy
    shares = top * (ONE - fx), top * fx, bottom * (ONE - fx), bottom * fx
    return (
        _blend(a[0], b[0], c[0], d[0], shares),
        _blend(a[1], b[1], c[1], d[1], shares),
        _blend(a[2], b[2], c[2], d[2], shares),
        _blend(a[3], b[3], c[3], d[3], shares),
    )
