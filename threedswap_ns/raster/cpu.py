"""The CPU driver: each thread takes a tile, and passes its surfels in turn over the blocks that they cover."""

import numpy as np
import torch
from jaxtyping import Float, Int
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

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
    bin_surfels,
    blocks_within,
    tile_range,
)
from threedswap_ns.raster.kernel import Array, inlined, launch_cpu, scratch
from threedswap_ns.raster.lanes import HALF, ONE, WIDTH, ZERO, Real, add_each, bits, lane_numbers, select, spread, whole
from threedswap_ns.raster.memory import add_to_corners, copy_four, load, prefetch, store, store_totals
from threedswap_ns.raster.vectors import Triple

# A tile's working memory holds, for each block, one set of lanes for each plane. Alpha's place holds the
# transmittance. The backward pass keeps the planes' gradients there, and after them the transmittance and `behind`.
# After the planes comes each pixel's bundle. In the backward pass, its sums give way to its `bundle_worth`.
_BUNDLE, _SHARED = at.PLANES, at.PLANES + lookup.WEIGHT
_ALL_BLOCKS = BLOCKS**2
_STRIDE = (_BUNDLE + lookup.BUNDLE) * WIDTH
_STATE = _ALL_BLOCKS * _STRIDE
_QUEUE = 2 * _ALL_BLOCKS
"""Blocks that can wait for the look-ups of their lone hits. Each has its u, v, size and weight."""
_QUEUED_FLOATS = 4 * _QUEUE * WIDTH
_TRANSMITTANCE, _BEHIND = at.SUMS, at.SUMS + 1
_SURFEL = 0xFFFFFFFF
_THREE_STRIPS = at.REACH > 2 * WIDTH
"""Whether a record's gradient fills three sets of lanes, and not two."""
_TEXTURE_COPIES = 4
"""Threads that sum the texture's gradient. Each needs a copy, so that the order of the sums is fixed."""


@inlined
def _get(state: Array, block: int, plane: int) -> Real:
    return load(state, block * _STRIDE + plane * WIDTH)


@inlined
def _set(state: Array, block: int, plane: int, value: Real) -> None:
    store(state, block * _STRIDE + plane * WIDTH, value)


@inlined
def _three(state: Array, block: int, plane: int) -> Triple:
    return _get(state, block, plane), _get(state, block, plane + 1), _get(state, block, plane + 2)


@inlined
def _sums(state: Array, block: int) -> hits.Reals:
    return _three(state, block, 0) + _three(state, block, 3) + _three(state, block, 6) + (_get(state, block, 9),)


@inlined
def _bundle(state: Array, block: int) -> hits.Reals:
    return _three(state, block, _BUNDLE) + _three(state, block, _BUNDLE + 3)


@inlined
def _kept_at(tile: int, block: int, part: int) -> int:
    """Where a part of a block's bundles waits for the backward pass."""
    return ((tile * _ALL_BLOCKS + block) * lookup.BUNDLE + part) * WIDTH


@inlined
def _corner(tile: int, width: int) -> tuple[int, int]:
    columns = (width + TILE_WIDTH - 1) // TILE_WIDTH
    return tile % columns * TILE_WIDTH, tile // columns * TILE_HEIGHT


@inlined
def _pixels(left: int, top: int, block: int) -> tuple[Real, Real]:
    row = whole(lane_numbers() / BLOCK_WIDTH)
    x, y = np.float32(left + (block & 7) * BLOCK_WIDTH), np.float32(top + (block >> 3) * BLOCK_HEIGHT)
    return (lane_numbers() - row * BLOCK_WIDTH + HALF) + x, (row + HALF) + y


@inlined
def _exchange(state: Array, slot: int, image: Array, plane: int, left: int, top: int, writing: bool) -> None:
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


@inlined
def _fetch_ahead(records: Array, spans: Array, pairs: Array, pair: int) -> None:
    i = pairs[min(pair + 6, len(pairs) - 1)] & _SURFEL
    prefetch(spans, i * at.SPAN)
    prefetch(records, i * at.RECORD)
    prefetch(records, i * at.RECORD + at.REACH)


@inlined
def _look_up(state: Array, texels: Array, side: int, queue: Array, blocks: Array, count: int) -> None:
    for k in range(count):
        u, v, size, weight = (
            load(queue, 4 * k * WIDTH),
            load(queue, (4 * k + 1) * WIDTH),
            load(queue, (4 * k + 2) * WIDTH),
            load(queue, (4 * k + 3) * WIDTH),
        )
        color = lookup.sample(texels, side, u, v, size)[0]
        for plane in range(3):
            _set(state, blocks[k], plane, _get(state, blocks[k], plane) + weight * color[plane])


@inlined
def _enqueue(queue: Array, count: int, values: hits.Reals) -> None:
    for k in range(4):
        store(queue, (4 * count + k) * WIDTH, values[k])


@inlined
def _blend(
    tile: int,
    records: Array,
    spans: Array,
    texels: Array,
    side: int,
    reach: Real,
    starts: Array,
    pairs: Array,
    touched: Array,
    textured: Array,
    bundles: Array,
    image: Array,
    faintest: Real,
) -> None:
    _, height, width = image.shape
    left, top = _corner(tile, width)
    state = scratch(_STATE, np.float32)
    for block in range(_ALL_BLOCKS):
        for plane in range(_BUNDLE + lookup.BUNDLE):
            _set(state, block, plane, spread(ZERO))
        _set(state, block, _BUNDLE + lookup.SIZE, spread(side))
        _set(state, block, at.ALPHA, spread(ONE))
    queue, blocks = scratch(_QUEUED_FLOATS, np.float32), scratch(_QUEUE, np.int64)
    # A surfel goes by the blocks that were unsaturated a few surfels ago, so that it need not wait for their results.
    unsaturated = recent = older = lagging = blocks_within(0, 0, width - left, height - top)
    bundled = count = 0
    for pair in range(starts[tile], starts[tile + 1]):
        touched[pair, 0] = 0
        if lagging == 0:
            continue
        _fetch_ahead(records, spans, pairs, pair)
        i = pairs[pair] & _SURFEL
        span = spans[i, at.LEFT] - left, spans[i, at.TOP] - top, spans[i, at.RIGHT] - left, spans[i, at.BOTTOM] - top
        pending = lagging & blocks_within(*span)
        if pending == 0:
            continue
        surfel, size, used, lonely = hits.read_surfel(records, i), spans[i, at.LEVEL_SIZE], 0, 0
        recent, older, lagging = unsaturated, recent, older
        bundled |= pending if size else 0
        while pending:
            block = trailing_zeros(pending)
            pending &= pending - 1
            x, y = _pixels(left, top, block)
            transmittance = _get(state, block, at.ALPHA)
            hit = hits.intersect(surfel, x, y, transmittance)
            weight = hits.coverage(surfel, hits.falloff(hit)) * transmittance
            used |= np.int64(bits(weight > faintest) != 0) << block
            median = hits.is_median(hit, transmittance)
            r, g, b, nx, ny, nz, depth, square, label = hits.features(surfel, hit)
            values = (spread(r), spread(g), spread(b), spread(nx), spread(ny), spread(nz), depth, square, spread(label))
            for plane in range(at.ALPHA):
                _set(state, block, plane, _get(state, block, plane) + weight * values[plane])
            _set(state, block, at.MEDIAN, select(median, depth, _get(state, block, at.MEDIAN)))
            _set(state, block, at.ALPHA, transmittance - weight)
            unsaturated &= ~(np.int64(bits(transmittance - weight > at.MIN_TRANSMITTANCE) == 0) << block)
            if size:
                u, v = lookup.hit_uv(surfel, hit)
                _set(state, block, at.UV, select(median, u, _get(state, block, at.UV)))
                _set(state, block, at.UV + 1, select(median, v, _get(state, block, at.UV + 1)))
                bundle, alone = lookup.join(_bundle(state, block), u, v, spread(size), weight, reach)
                for part in range(lookup.BUNDLE):
                    _set(state, block, _BUNDLE + part, bundle[part])
                # Looked up afterwards, because a branch here is mispredicted too often.
                _enqueue(queue, count, (u, v, spread(size), alone))
                any_alone = int(bits(alone > ZERO) != 0)
                blocks[count], count, lonely = block, count + any_alone, lonely | any_alone << block
        touched[pair, 0], touched[pair, 1] = used, lonely
        if count > _QUEUE - _ALL_BLOCKS - 1:
            _look_up(state, texels, side, queue, blocks, count)
            count = 0
    textured[tile] = bundled
    while bundled:
        block = trailing_zeros(bundled)
        bundled &= bundled - 1
        bundle = _bundle(state, block)
        u, v = lookup.mean_uv(bundle)
        _enqueue(queue, count, (u, v, bundle[lookup.SIZE], bundle[lookup.WEIGHT]))
        blocks[count], count = block, count + 1
        for part in range(lookup.BUNDLE):
            store(bundles, _kept_at(tile, block, part), bundle[part])
    _look_up(state, texels, side, queue, blocks, count)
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
def _send_back(
    grad_texels: Array, copy: int, side: int, u: Real, v: Real, size: Real, weight: Real, grad: Triple
) -> None:
    """Add a look-up's gradient to one copy of the texture's, if that is wanted."""
    if grad_texels.shape[0]:
        place = lookup.corner_shares(u, v, size, weight)
        add_to_corners(grad_texels, copy * grad_texels.shape[1], side, bits(weight > ZERO), place, grad)


@inlined
def _blend_backward(
    copy: int,
    copies: int,
    records: Array,
    spans: Array,
    texels: Array,
    side: int,
    reach: Real,
    starts: Array,
    pairs: Array,
    touched: Array,
    textured: Array,
    bundles: Array,
    image: Array,
    grad_image: Array,
    first_slots: Array,
    slots: Array,
    grad_pairs: Array,
    grad_texels: Array,
) -> None:
    state, zero = scratch(_STATE, np.float32), spread(ZERO)
    four = (zero, zero, zero, zero)
    for tile in range(copy, starts.shape[0] - 1, copies):
        if starts[tile] == starts[tile + 1]:
            continue
        left, top = _corner(tile, image.shape[2])
        _load_gradients(state, image, grad_image, left, top)
        bundled = textured[tile]
        while bundled:
            block = trailing_zeros(bundled)
            bundled &= bundled - 1
            for part in range(lookup.BUNDLE):
                _set(state, block, _BUNDLE + part, load(bundles, _kept_at(tile, block, part)))
            bundle, g_color = _bundle(state, block), _three(state, block, at.COLOR)
            u, v = lookup.mean_uv(bundle)
            _send_back(grad_texels, copy, side, u, v, bundle[lookup.SIZE], bundle[lookup.WEIGHT], g_color)
            shared = lookup.bundle_worth(texels, side, bundle, g_color)
            for part in range(3):
                _set(state, block, _SHARED + part, shared[part])
        for pair in range(starts[tile], starts[tile + 1]):
            _fetch_ahead(records, spans, pairs, pair)
            pending, lonely = touched[pair, 0], touched[pair, 1]
            if pending == 0:
                continue
            i = pairs[pair] & _SURFEL
            surfel, size = hits.read_surfel(records, i), spans[i, at.LEVEL_SIZE]
            main, extra, mapping = four + four + four + four, (zero, zero), four + (zero, zero)  # noqa: RUF005
            while pending:
                block = trailing_zeros(pending)
                pending &= pending - 1
                x, y = _pixels(left, top, block)
                transmittance, grad = _get(state, block, _TRANSMITTANCE), _sums(state, block)
                hit = hits.intersect(surfel, x, y, transmittance)
                gaussian = hits.falloff(hit)
                weight = hits.coverage(surfel, gaussian) * transmittance
                worth, gu, gv = zero, zero, zero
                if size:
                    (u, v), shared = lookup.hit_uv(surfel, hit), _three(state, block, _SHARED)
                    (worth, gs, gt), alone = lookup.member_worth(_bundle(state, block), shared, u, v, weight, reach)
                    if lonely >> block & 1:
                        own = lookup.sample_worth(texels, side, u, v, spread(size), grad[0:3])
                        worth, gs, gt = (
                            select(alone, own[0], worth),
                            select(alone, own[1], gs),
                            select(alone, own[2], gt),
                        )
                        _send_back(grad_texels, copy, side, u, v, spread(size), select(alone, weight, ZERO), grad[0:3])
                    more, gu, gv = lookup.hit_uv_backward(surfel, hit, weight * gs, weight * gt)
                    mapping = add_each(mapping, more)
                behind = _get(state, block, _BEHIND)
                first, second, behind = hits.hit_backward(
                    surfel, hit, gaussian, transmittance, behind, worth, gu, gv, grad
                )
                main, extra = add_each(main, first), add_each(extra, second)
                _set(state, block, _BEHIND, behind)
                _set(state, block, _TRANSMITTANCE, transmittance - weight)
            first_column, first_row, end_column, _ = tile_range(spans, i)
            row, column = top // TILE_HEIGHT - first_row, left // TILE_WIDTH - first_column
            slots[first_slots[i] + row * (end_column - first_column) + column] = pair + 1
            store_totals(grad_pairs, pair * at.RECORD, main)
            store_totals(grad_pairs, pair * at.RECORD + at.LABEL, extra + mapping)


@inlined
def _count_slots(i: int, spans: Array, counts: Array) -> None:
    left, top, right, bottom = tile_range(spans, i)
    counts[i + 1] = (right - left) * (bottom - top)


@inlined
def _sum_slots(i: int, first_slots: Array, slots: Array, grad_pairs: Array, grads: Array) -> None:
    if first_slots[i] == first_slots[i + 1]:
        return
    first = second = third = spread(ZERO)
    for slot in range(first_slots[i], first_slots[i + 1]):
        if slots[slot]:
            row = (slots[slot] - 1) * at.RECORD
            first, second = first + load(grad_pairs, row), second + load(grad_pairs, row + WIDTH)
            if _THREE_STRIPS:
                third += load(grad_pairs, row + 2 * WIDTH)
    store(grads, i * at.RECORD, first)
    store(grads, i * at.RECORD + WIDTH, second)
    if _THREE_STRIPS:
        store(grads, i * at.RECORD + 2 * WIDTH, third)


def texture_copies() -> int:
    return min(torch.get_num_threads(), _TEXTURE_COPIES)


def blend(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texture: lookup.Texture,
    image: Float[Tensor, "planes h w"],
    faintest: float,
) -> tuple[Tensor, ...]:
    """Fill `image`, and return what `blend_backward` needs."""
    starts, pairs = bin_surfels(records, spans, image.shape[2], image.shape[1])
    tiles = len(starts) - 1
    # For each pair, the blocks with a hit that counts and those with a lone one. For each tile, those with bundles.
    bundles = records.new_empty(tiles * bool(texture.side), _ALL_BLOCKS * lookup.BUNDLE * WIDTH)
    kept = starts, pairs, pairs.new_empty(len(pairs), 2), pairs.new_empty(tiles), bundles
    launch_cpu(_blend, tiles, records, spans, *texture, *kept, image, faintest)
    return kept


def blend_backward(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texture: lookup.Texture,
    image: Float[Tensor, "planes h w"],
    kept: tuple[Tensor, ...],
    grad_image: Float[Tensor, "sums h w"],
    copies: Float[Tensor, "copies texels 4"],
) -> Float[Tensor, "n record"]:
    """The gradients of the records. That of the texels is added to `copies`, if there are any."""
    starts, pairs, *_ = kept
    # Each pair has a gradient of its own, so no two threads add to one value, and the same input gives the same sums.
    # A surfel has a slot for each of its tiles, which holds one more than the index of that pair.
    first_slots = pairs.new_zeros(len(spans) + 1)
    launch_cpu(_count_slots, len(spans), spans, first_slots)
    first_slots = first_slots.cumsum(0)
    slots, grad_pairs = torch.zeros(len(pairs), dtype=torch.int32), records.new_empty(len(pairs), at.RECORD)
    parts = len(copies) or len(starts) - 1
    outputs = first_slots, slots, grad_pairs, copies
    launch_cpu(_blend_backward, parts, parts, records, spans, *texture, *kept, image, grad_image, *outputs)
    grads = torch.empty_like(records)
    launch_cpu(_sum_slots, len(spans), first_slots, slots, grad_pairs, grads)
    return grads
