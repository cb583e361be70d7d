"""For each tile of the picture, the surfels that may touch it, from front to back."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.kernel import Array, inlined, launch

TILE = 16


@inlined
def _tiles(spans: Array, i: int) -> tuple[int, int, int, int]:
    right, bottom = (spans[i, at.RIGHT] + TILE - 1) // TILE, (spans[i, at.BOTTOM] + TILE - 1) // TILE
    return spans[i, at.LEFT] // TILE, spans[i, at.TOP] // TILE, right, bottom


@inlined
def _count_pairs(place: int, spans: Array, order: Array, counts: Array) -> None:
    left, top, right, bottom = _tiles(spans, order[place])
    counts[place] = (right - left) * (bottom - top)


@inlined
def _list_pair(pair: int, spans: Array, order: Array, ends: Array, columns: int, tiles: Array, owners: Array) -> None:
    """A thread for each pair, since one surfel of the sky may have thousands."""
    low, high = 0, len(ends) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ends[middle] <= pair else (low, middle)
    left, top, right, _ = _tiles(spans, order[low])
    place, width = np.uint32(ends[low] - 1 - pair), np.uint32(right - left)
    tiles[pair], owners[pair] = (top + place // width) * columns + left + place % width, order[low]


def tile_lists(
    records: Float[Tensor, "n record"], spans: Int[Tensor, "n span"], width: int, height: int
) -> tuple[Int[Tensor, "tiles+1"], Int[Tensor, "pairs"]]:
    """Where each tile's list starts, and the lists. Only their total length comes back to the host.

    The surfels are sorted by depth first, so that the many pairs are sorted by a short key.
    """
    columns, rows = -(-width // TILE), -(-height // TILE)
    order = records[:, at.DEPTH].argsort(stable=True)
    counts = torch.empty_like(order)
    launch(_count_pairs, len(order), spans, order, counts)
    ends, key = counts.cumsum(0), torch.int16 if columns * rows < 2**15 else torch.int32
    numbers = torch.arange(columns * rows + 1, dtype=key, device=spans.device)
    owners = spans.new_empty(int(ends[-1]) if len(ends) else 0)
    tiles = torch.empty_like(owners, dtype=key)
    launch(_list_pair, len(owners), spans, order, ends, columns, tiles, owners)
    tiles, places = tiles.sort(stable=True)
    return torch.searchsorted(tiles, numbers, out_int32=True), owners.index_select(0, places)
