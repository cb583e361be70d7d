"""The working memory in which a CPU thread keeps one tile."""

import numpy as np

from threedswap_ns.raster import hit as hits
from threedswap_ns.raster import layout as at
from threedswap_ns.raster import lookup
from threedswap_ns.raster.cpu_tiles import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    BLOCKS,
    ROW_BITS,
    TILE_HEIGHT,
    TILE_WIDTH,
)
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, WIDTH, Real, lane_numbers, whole
from threedswap_ns.raster.memory import copy_four, load, store
from threedswap_ns.raster.vectors import Triple

# A tile's working memory holds, for each block, one set of lanes for each plane. Alpha's place holds the
# transmittance. The backward pass keeps the planes' gradients there, and after them the transmittance and `behind`.
# After the planes comes each pixel's bundle. In the backward pass, its sums give way to its `bundle_worth`.
# Last comes the place in the tile's list of the pixel's last hit. The backward pass skips faint hits, so its own
# transmittance would let it go on past that, to surfels that the picture never showed.
BUNDLE, SHARED = at.PLANES, at.PLANES + lookup.WEIGHT
ALL_BLOCKS = BLOCKS**2
LAST = BUNDLE + lookup.BUNDLE
_STRIDE = (LAST + 1) * WIDTH
STATE = ALL_BLOCKS * _STRIDE
TRANSMITTANCE, BEHIND = at.SUMS, at.SUMS + 1


@inlined
def get_plane(state: Array, block: int, plane: int) -> Real:
    return load(state, block * _STRIDE + plane * WIDTH)


@inlined
def set_plane(state: Array, block: int, plane: int, value: Real) -> None:
    store(state, block * _STRIDE + plane * WIDTH, value)


@inlined
def three_planes(state: Array, block: int, plane: int) -> Triple:
    return get_plane(state, block, plane), get_plane(state, block, plane + 1), get_plane(state, block, plane + 2)


@inlined
def summed_planes(state: Array, block: int) -> hits.Reals:
    return (
        three_planes(state, block, 0)
        + three_planes(state, block, 3)
        + three_planes(state, block, 6)
        + (get_plane(state, block, 9),)
    )


@inlined
def get_bundle(state: Array, block: int) -> hits.Reals:
    return three_planes(state, block, BUNDLE) + three_planes(state, block, BUNDLE + 3)


@inlined
def kept_at(tile: int, block: int, part: int) -> int:
    """Where a part of a block's bundles waits for the backward pass."""
    return ((tile * ALL_BLOCKS + block) * lookup.BUNDLE + part) * WIDTH


@inlined
def tile_corner(tile: int, width: int) -> tuple[int, int]:
    columns = (width + TILE_WIDTH - 1) // TILE_WIDTH
    return tile % columns * TILE_WIDTH, tile // columns * TILE_HEIGHT


@inlined
def pixel_centres(left: int, top: int, block: int) -> tuple[Real, Real]:
    row = whole(lane_numbers() / BLOCK_WIDTH)
    x, y = np.float32(left + (block & 7) * BLOCK_WIDTH), np.float32(top + (block >> 3) * BLOCK_HEIGHT)
    return (lane_numbers() - row * BLOCK_WIDTH + HALF) + x, (row + HALF) + y


@inlined
def exchange(state: Array, slot: int, image: Array, plane: int, left: int, top: int, writing: bool) -> None:
    """Copy one plane between a tile's working memory and an image."""
    _, height, width = image.shape
    count = min(TILE_WIDTH, width - left)
    for y in range(min(TILE_HEIGHT, height - top)):
        row = (y >> ROW_BITS) * BLOCKS * _STRIDE + slot * WIDTH + (y & BLOCK_HEIGHT - 1) * BLOCK_WIDTH
        start = (plane * height + top + y) * width + left
        for block in range(count >> 2):
            if writing:
                copy_four(image, start + block * BLOCK_WIDTH, state, row + block * _STRIDE)
            else:
                copy_four(state, row + block * _STRIDE, image, start + block * BLOCK_WIDTH)
        for x in range(count & ~3, count):
            if writing:
                image[plane, top + y, left + x] = state[row + (x >> 2) * _STRIDE + (x & 3)]
            else:
                state[row + (x >> 2) * _STRIDE + (x & 3)] = image[plane, top + y, left + x]
