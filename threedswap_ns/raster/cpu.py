"""The CPU driver: each thread takes a tile, and passes its surfels in turn over the blocks that they cover."""

import numpy as np
import torch
from jaxtyping import Float, Int
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from threedswap_ns.raster import hit as hits
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.cpu_tiles import BLOCK, BLOCKS, TILE, bin_surfels, blocks_within, tile_range
from threedswap_ns.raster.kernel import Array, inlined, launch_cpu, scratch
from threedswap_ns.raster.lanes import (
    HALF,
    ONE,
    WIDTH,
    ZERO,
    Real,
    add_each,
    bits,
    lane_numbers,
    select,
    spread,
    totals,
    whole,
)
from threedswap_ns.raster.memory import add_to_corners, copy_four, load, prefetch, store
from threedswap_ns.raster.vectors import Triple, times

# A tile's working memory holds, for each block, one set of lanes for each plane. Alpha's place holds the
# transmittance. The backward pass keeps the planes' gradients there, and after them the transmittance and `behind`.
# After the planes comes each pixel's last look-up in the texture: where it was, and its colour.
_LAST = at.PLANES
_ALL_BLOCKS = BLOCKS**2
_STRIDE = (_LAST + 5) * WIDTH
_STATE = _ALL_BLOCKS * _STRIDE
_WAITING = _ALL_BLOCKS * 3 * WIDTH
_TRANSMITTANCE, _BEHIND = at.SUMS, at.SUMS + 1
_SURFEL = 0xFFFFFFFF
_NOWHERE = np.float32(-1e9)
_MERGED = 0.015
"""Without gradients, a pixel's last look-up serves again while each hit's weight times its distance from it is less.

The distance is in texels and counts up to one, so this bounds what a hit can be wrong by.
"""
_TEXTURE_COPIES = 4
"""Threads that sum the texture's gradient. Each needs a copy, so that the order of the sums is fixed."""


@inlined
def _get(state: Array, block: int, plane: int) -> Real:
    return load(state, block * _STRIDE + plane * WIDTH)


@inlined
def _set(state: Array, block: int, plane: int, value: Real) -> None:
    store(state, block * _STRIDE + plane * WIDTH, value)


@inlined
def _sums(state: Array, block: int) -> hits.Reals:
    a, b, c = _get(state, block, 0), _get(state, block, 1), _get(state, block, 2)
    d, e, f = _get(state, block, 3), _get(state, block, 4), _get(state, block, 5)
    return a, b, c, d, e, f, _get(state, block, 6), _get(state, block, 7), _get(state, block, 8), _get(state, block, 9)


@inlined
def _corner(tile: int, width: int) -> tuple[int, int]:
    columns = (width + TILE - 1) // TILE
    return tile % columns * TILE, tile // columns * TILE


@inlined
def _pixels(left: int, top: int, block: int) -> tuple[Real, Real]:
    row = whole(lane_numbers() / BLOCK)
    x, y = np.float32(left + (block & 7) * BLOCK), np.float32(top + (block >> 3) * BLOCK)
    return (lane_numbers() - row * BLOCK + HALF) + x, (row + HALF) + y


@inlined
def _exchange(state: Array, slot: int, image: Array, plane: int, left: int, top: int, writing: bool) -> None:
    """Copy one plane between a tile's working memory and an image."""
    _, height, width = image.shape
    count = min(TILE, width - left)
    for y in range(min(TILE, height - top)):
        row = (y >> 2) * BLOCKS * _STRIDE + slot * WIDTH + (y & 3) * BLOCK
        start = (plane * height + top + y) * width + left
        for block in range(count >> 2):
            if writing:
                copy_four(image, start + block * BLOCK, state, row + block * _STRIDE)
            else:
                copy_four(state, row + block * _STRIDE, image, start + block * BLOCK)
        for x in range(count & ~3, count):
            if writing:
                image[plane, top + y, left + x] = state[row + (x >> 2) * _STRIDE + (x & 3)]
            else:
                state[row + (x >> 2) * _STRIDE + (x & 3)] = image[plane, top + y, left + x]


@inlined
def _fetch_ahead(records: Array, spans: Array, pairs: Array, pair: int) -> None:
    i = pairs[min(pair + 6, len(pairs) - 1)] & _SURFEL
    prefetch(spans, i * at.SPAN)
    prefetch(records, i * at.RECORD)
    prefetch(records, i * at.RECORD + WIDTH)


@inlined
def _reuse(state: Array, block: int, s: Real, t: Real, weight: Real, tolerance: Real) -> tuple[bool, Triple]:
    """Whether the block needs a new look-up, and the last one's colour unless it does."""
    last_s, last_t = _get(state, block, _LAST), _get(state, block, _LAST + 1)
    distance = min(abs(s - last_s) + abs(t - last_t), select(last_s > _NOWHERE, ONE, -_NOWHERE))
    stale = bits(weight * distance > tolerance) != 0
    last = _get(state, block, _LAST + 2), _get(state, block, _LAST + 3), _get(state, block, _LAST + 4)
    return stale, times(last, np.float32(not stale))


@inlined
def _look_up(state: Array, texels: Array, start: int, size: int, waiting: Array, count: int, blocks: Array) -> None:
    """Add the texture to the blocks that wait for it. Each has its s, t and weight in `waiting`."""
    for k in range(count):
        s, t, weight = (
            load(waiting, 3 * k * WIDTH),
            load(waiting, (3 * k + 1) * WIDTH),
            load(waiting, (3 * k + 2) * WIDTH),
        )
        block, fresh = blocks[k], (s, t) + hits.sample(texels, start, size, s, t)[0]
        for plane in range(5):
            _set(state, block, _LAST + plane, select(weight > ZERO, fresh[plane], _get(state, block, _LAST + plane)))
        for plane in range(3):
            _set(state, block, plane, _get(state, block, plane) + weight * fresh[2 + plane])


@inlined
def _blend(
    tile: int,
    records: Array,
    spans: Array,
    texels: Array,
    starts: Array,
    pairs: Array,
    touched: Array,
    image: Array,
    tolerance: Real,
    faintest: Real,
) -> None:
    _, height, width = image.shape
    left, top = _corner(tile, width)
    state, zero = scratch(_STATE, np.float32), spread(ZERO)
    for block in range(_ALL_BLOCKS):
        for plane in range(_LAST + 5):
            _set(state, block, plane, zero)
        _set(state, block, _LAST, spread(_NOWHERE))
        _set(state, block, at.ALPHA, spread(ONE))
    waiting, blocks = scratch(_WAITING, np.float32), scratch(_ALL_BLOCKS, np.int64)
    unsaturated = blocks_within(0, 0, width - left, height - top)
    for pair in range(starts[tile], starts[tile + 1]):
        touched[pair] = 0
        if unsaturated == 0:
            continue
        _fetch_ahead(records, spans, pairs, pair)
        i = pairs[pair] & _SURFEL
        span = spans[i, at.LEFT] - left, spans[i, at.TOP] - top, spans[i, at.RIGHT] - left, spans[i, at.BOTTOM] - top
        pending = unsaturated & blocks_within(*span)
        if pending == 0:
            continue
        surfel, start, size = hits.read_surfel(records, i), spans[i, at.LEVEL_START], spans[i, at.LEVEL_SIZE]
        count = used = 0
        while pending:
            block = trailing_zeros(pending)
            pending &= pending - 1
            x, y = _pixels(left, top, block)
            transmittance = _get(state, block, at.ALPHA)
            hit = hits.intersect(surfel, x, y, transmittance)
            weight = hits.coverage(surfel, hits.falloff(hit)) * transmittance
            used |= np.int64(bits(weight > faintest) != 0) << block
            median, texel = hits.is_median(hit, transmittance), (zero, zero, zero)
            if size:
                s, t = hits.texel_place(surfel, hit)
                stale, texel = _reuse(state, block, s, t, weight, tolerance)
                # Looked up afterwards, because a branch here is mispredicted too often.
                store(waiting, 3 * count * WIDTH, s)
                store(waiting, (3 * count + 1) * WIDTH, t)
                store(waiting, (3 * count + 2) * WIDTH, weight)
                blocks[count] = block
                count += stale
                _set(state, block, at.UV, select(median, hits.unit_uv(s, size), _get(state, block, at.UV)))
                _set(state, block, at.UV + 1, select(median, hits.unit_uv(t, size), _get(state, block, at.UV + 1)))
            r, g, b, nx, ny, nz, depth, square, label = hits.features(surfel, hit, texel)
            values = (r, g, b, spread(nx), spread(ny), spread(nz), depth, square, spread(label))
            for plane in range(at.ALPHA):
                _set(state, block, plane, _get(state, block, plane) + weight * values[plane])
            _set(state, block, at.MEDIAN, select(median, depth, _get(state, block, at.MEDIAN)))
            _set(state, block, at.ALPHA, transmittance - weight)
            unsaturated &= ~(np.int64(bits(transmittance - weight > at.MIN_TRANSMITTANCE) == 0) << block)
        touched[pair] = used
        _look_up(state, texels, start, size, waiting, count, blocks)
    for block in range(_ALL_BLOCKS):
        _set(state, block, at.ALPHA, ONE - _get(state, block, at.ALPHA))
    for plane in range(at.PLANES):
        _exchange(state, plane, image, plane, left, top, True)


@inlined
def _load_gradients(state: Array, image: Array, grad_image: Array, left: int, top: int) -> None:
    for block in range(_ALL_BLOCKS):
        for plane in range(at.PLANES):
            _set(state, block, plane, spread(ZERO))
    for plane in range(at.SUMS):
        _exchange(state, plane, grad_image, plane, left, top, False)
        _exchange(state, _TRANSMITTANCE, image, plane, left, top, False)
        for block in range(_ALL_BLOCKS):
            _set(
                state,
                block,
                _BEHIND,
                _get(state, block, _BEHIND) + _get(state, block, plane) * _get(state, block, _TRANSMITTANCE),
            )
    for block in range(_ALL_BLOCKS):
        _set(state, block, _TRANSMITTANCE, spread(ONE))


@inlined
def _blend_backward(
    part: int,
    parts: int,
    records: Array,
    spans: Array,
    texels: Array,
    starts: Array,
    pairs: Array,
    touched: Array,
    image: Array,
    grad_image: Array,
    first_slots: Array,
    slots: Array,
    grad_pairs: Array,
    grad_texels: Array,
) -> None:
    state, zero = scratch(_STATE, np.float32), spread(ZERO)
    four = (zero, zero, zero, zero)
    for tile in range(part, starts.shape[0] - 1, parts):
        if starts[tile] == starts[tile + 1]:
            continue
        left, top = _corner(tile, image.shape[2])
        _load_gradients(state, image, grad_image, left, top)
        for pair in range(starts[tile], starts[tile + 1]):
            _fetch_ahead(records, spans, pairs, pair)
            pending = touched[pair]
            if pending == 0:
                continue
            i = pairs[pair] & _SURFEL
            surfel, start, size = hits.read_surfel(records, i), spans[i, at.LEVEL_START], spans[i, at.LEVEL_SIZE]
            main, extra, mapping = four + four + four + four, (zero, zero), four + (zero, zero)  # noqa: RUF005
            while pending:
                block = trailing_zeros(pending)
                pending &= pending - 1
                x, y = _pixels(left, top, block)
                transmittance, grad = _get(state, block, _TRANSMITTANCE), _sums(state, block)
                hit = hits.intersect(surfel, x, y, transmittance)
                gaussian = hits.falloff(hit)
                weight = hits.coverage(surfel, gaussian) * transmittance
                texel, gu, gv = (zero, zero, zero), zero, zero
                if size:
                    s, t = hits.texel_place(surfel, hit)
                    texel, along_s, along_t = hits.sample(texels, start, size, s, t)
                    more, gu, gv = hits.texel_backward(surfel, hit, size, weight, (along_s, along_t), grad)
                    mapping = add_each(mapping, more)
                    if grad_texels.shape[0]:
                        place, copy = hits.corner_shares(size, s, t, weight), part * texels.shape[0]
                        add_to_corners(grad_texels, copy + start, size, bits(hit.lands), place, grad[0:3])
                behind = _get(state, block, _BEHIND)
                first, second, behind = hits.hit_backward(
                    surfel, hit, gaussian, transmittance, behind, texel, gu, gv, grad
                )
                main, extra = add_each(main, first), add_each(extra, second)
                _set(state, block, _BEHIND, behind)
                _set(state, block, _TRANSMITTANCE, transmittance - weight)
            first_column, first_row, end_column, _ = tile_range(spans, i)
            slot = (
                first_slots[i] + (top // TILE - first_row) * (end_column - first_column) + left // TILE - first_column
            )
            slots[slot] = pair + 1
            store(grad_pairs, pair * at.RECORD, totals(main))
            store(grad_pairs, pair * at.RECORD + WIDTH, totals(extra + mapping) if size else totals(extra))


@inlined
def _count_slots(i: int, spans: Array, counts: Array) -> None:
    left, top, right, bottom = tile_range(spans, i)
    counts[i + 1] = (right - left) * (bottom - top)


@inlined
def _sum_slots(i: int, first_slots: Array, slots: Array, grad_pairs: Array, grads: Array) -> None:
    if first_slots[i] == first_slots[i + 1]:
        return
    first = second = spread(ZERO)
    for slot in range(first_slots[i], first_slots[i + 1]):
        if slots[slot]:
            first += load(grad_pairs, (slots[slot] - 1) * at.RECORD)
            second += load(grad_pairs, (slots[slot] - 1) * at.RECORD + WIDTH)
    store(grads, i * at.RECORD, first)
    store(grads, i * at.RECORD + WIDTH, second)


def texture_copies() -> int:
    return min(torch.get_num_threads(), _TEXTURE_COPIES)


def blend(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texels: Float[Tensor, "texels 4"],
    image: Float[Tensor, "planes h w"],
    exact: bool,
    faintest: float,
) -> tuple[Tensor, ...]:
    """Fill `image`, and return what `blend_backward` needs, which only an `exact` picture is fit for."""
    starts, pairs = bin_surfels(records, spans, image.shape[2], image.shape[1])
    touched = torch.empty_like(pairs)
    launch_cpu(
        _blend,
        len(starts) - 1,
        records,
        spans,
        texels,
        starts,
        pairs,
        touched,
        image,
        0.0 if exact else _MERGED,
        faintest,
    )
    return starts, pairs, touched


def blend_backward(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texels: Float[Tensor, "texels 4"],
    image: Float[Tensor, "planes h w"],
    kept: tuple[Tensor, ...],
    grad_image: Float[Tensor, "sums h w"],
    copies: Float[Tensor, "copies texels 4"],
) -> Float[Tensor, "n record"]:
    """The gradients of the records. That of the texels is added to `copies`, if there are any."""
    starts, pairs, _ = kept
    # Each pair has a gradient of its own, so no two threads add to one value, and the same input gives the same sums.
    # A surfel has a slot for each of its tiles, which holds one more than the index of that pair.
    first_slots = pairs.new_zeros(len(spans) + 1)
    launch_cpu(_count_slots, len(spans), spans, first_slots)
    first_slots = first_slots.cumsum(0)
    slots, grad_pairs = torch.zeros(len(pairs), dtype=torch.int32), records.new_empty(len(pairs), at.RECORD)
    parts = len(copies) or len(starts) - 1
    launch_cpu(
        _blend_backward,
        parts,
        parts,
        records,
        spans,
        texels,
        *kept,
        image,
        grad_image,
        first_slots,
        slots,
        grad_pairs,
        copies,
    )
    grads = torch.empty_like(records)
    launch_cpu(_sum_slots, len(spans), first_slots, slots, grad_pairs, grads)
    return grads
