"""Sort projected surfels into the CPU's tiles, front to back.

A tile is 8×8 blocks, so one integer holds a set of them. A block fills the lanes: it is 4 pixels wide, and 4 or 2 high.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.kernel import Array, inlined, launch_cpu, scratch
from threedswap_ns.raster.lanes import WIDTH

BLOCKS, BLOCK_WIDTH, BLOCK_HEIGHT = 8, 4, WIDTH // 4
TILE_WIDTH, TILE_HEIGHT = BLOCKS * BLOCK_WIDTH, BLOCKS * BLOCK_HEIGHT
ROW_BITS = BLOCK_HEIGHT.bit_length() - 1
"""A shift by this divides by a block's height."""


class Bins(NamedTuple):
    starts: Int[Tensor, "tiles_and_one"]
    pairs: Int[Tensor, "pairs"]
    """For each tile in turn, its surfels: the depth's bits above the surfel's index."""


@inlined
def tile_range(spans: Array, i: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, in tiles. An empty span gives an empty range."""
    return (
        spans[i, at.LEFT] >> 5,
        spans[i, at.TOP] >> (3 + ROW_BITS),
        (spans[i, at.RIGHT] + TILE_WIDTH - 1) >> 5,
        (spans[i, at.BOTTOM] + TILE_HEIGHT - 1) >> (3 + ROW_BITS),
    )


@inlined
def blocks_within(left: int, top: int, right: int, bottom: int) -> int:
    """The blocks that meet a rectangle of pixels, given relative to the tile that it overlaps."""
    first, last = max(left, 0) >> 2, (min(right, TILE_WIDTH) - 1) >> 2
    upper, lower = max(top, 0) >> ROW_BITS, (min(bottom, TILE_HEIGHT) - 1) >> ROW_BITS
    return ((2 << last) - (1 << first)) * (0x0101010101010101 >> (BLOCKS * (BLOCKS - 1 - lower + upper))) << (
        BLOCKS * upper
    )


@inlined
def _walk(chunk: int, spans: Array, depth_bits: Array, columns: int, cursors: Array, pairs: Array) -> None:
    """Advance this chunk's cursor in every tile that its surfels touch, writing the pairs once there is room."""
    count, chunks = spans.shape[0], cursors.shape[0]
    for i in range(chunk * count // chunks, (chunk + 1) * count // chunks):
        left, top, right, bottom = tile_range(spans, i)
        for row in range(top, bottom):
            for tile in range(row * columns + left, row * columns + right):
                if pairs.shape[0]:
                    pairs[cursors[chunk, tile]] = np.int64(depth_bits[i, at.DEPTH]) << 32 | i
                cursors[chunk, tile] += 1


@inlined
def _sort(tile: int, starts: Array, pairs: Array, spare: Array) -> None:
    """A stable radix sort on the depth, whose bits order as integers because it is positive."""
    start, end = starts[tile], starts[tile + 1]
    if end - start < 2:
        return
    source, target, places = pairs[start:end], spare[start:end], scratch(256, np.int32)
    for shift in range(32, 64, 8):
        for digit in range(256):
            places[digit] = 0
        for pair in source:
            places[pair >> shift & 255] += 1
        total = 0
        for digit in range(256):
            places[digit], total = total, total + places[digit]
        for pair in source:
            digit = pair >> shift & 255
            target[np.uint32(places[digit])] = pair
            places[digit] += 1
        source, target = target, source


def bin_surfels(records: Float[Tensor, "n record"], spans: Int[Tensor, "n span"], width: int, height: int) -> Bins:
    columns, rows = -(-width // TILE_WIDTH), -(-height // TILE_HEIGHT)
    chunks, depth_bits = 2 * torch.get_num_threads(), records.view(torch.int32)
    counts = torch.zeros(chunks, columns * rows, dtype=torch.int64)
    launch_cpu(_walk, chunks, spans, depth_bits, columns, counts, counts.new_empty(0))
    ends = counts.T.flatten().cumsum(0)
    cursors = (ends.view(-1, chunks).T - counts).contiguous()
    starts = torch.cat([cursors[0], ends[-1:]])
    pairs = counts.new_empty(int(ends[-1]))
    launch_cpu(_walk, chunks, spans, depth_bits, columns, cursors, pairs)
    launch_cpu(_sort, columns * rows, starts, pairs, torch.empty_like(pairs))
    return Bins(starts, pairs)
