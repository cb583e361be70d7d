"""The CPU driver: each thread takes a tile, and passes its surfels in turn over the blocks that they cover."""

import numpy as np
import torch
from jaxtyping import Float, Int
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from threedswap_ns.raster import hit as hits
from threedswap_ns.raster import layout as at
from threedswap_ns.raster import lookup
from threedswap_ns.raster.cpu_state import (
    ALL_BLOCKS,
    BEHIND,
    BUNDLE,
    LAST,
    SHARED,
    STATE,
    TRANSMITTANCE,
    exchange,
    get_bundle,
    get_plane,
    kept_at,
    pixel_centres,
    set_plane,
    summed_planes,
    three_planes,
    tile_corner,
)
from threedswap_ns.raster.cpu_tiles import (
    TILE_HEIGHT,
    TILE_WIDTH,
    bin_surfels,
    blocks_within,
    tile_range,
)
from threedswap_ns.raster.kernel import Array, inlined, launch_cpu, scratch
from threedswap_ns.raster.lanes import ONE, WIDTH, ZERO, Real, add_each, bits, select, spread
from threedswap_ns.raster.memory import add_to_corners, load, prefetch, store, store_totals
from threedswap_ns.raster.vectors import Triple

_QUEUE = 2 * ALL_BLOCKS
"""Blocks that can wait for the look-ups of their lone hits. Each has its u, v, size and weight."""
_QUEUED_FLOATS = 4 * _QUEUE * WIDTH
_SURFEL = 0xFFFFFFFF
_THREE_STRIPS = at.REACH > 2 * WIDTH
"""Whether a record's gradient fills three sets of lanes, and not two."""
_TEXTURE_COPIES = 4
"""Threads that sum the texture's gradient. Each needs a copy, so that the order of the sums is fixed."""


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
            set_plane(state, blocks[k], plane, get_plane(state, blocks[k], plane) + weight * color[plane])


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
    lasts: Array,
    image: Array,
    faintest: Real,
) -> None:
    _, height, width = image.shape
    left, top = tile_corner(tile, width)
    state = scratch(STATE, np.float32)
    for block in range(ALL_BLOCKS):
        for plane in range(LAST + 1):
            set_plane(state, block, plane, spread(ZERO))
        set_plane(state, block, BUNDLE + lookup.SIZE, spread(side))
        set_plane(state, block, at.ALPHA, spread(ONE))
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
        place = spread(pair - starts[tile])
        bundled |= pending if size else 0
        while pending:
            block = trailing_zeros(pending)
            pending &= pending - 1
            x, y = pixel_centres(left, top, block)
            transmittance = get_plane(state, block, at.ALPHA)
            hit = hits.intersect(surfel, x, y, transmittance)
            weight = hits.coverage(surfel, hits.falloff(hit)) * transmittance
            used |= np.int64(bits(weight > faintest) != 0) << block
            median = hits.is_median(hit, transmittance)
            r, g, b, nx, ny, nz, depth, square, label = hits.features(surfel, hit)
            values = (spread(r), spread(g), spread(b), spread(nx), spread(ny), spread(nz), depth, square, spread(label))
            for plane in range(at.ALPHA):
                set_plane(state, block, plane, get_plane(state, block, plane) + weight * values[plane])
            set_plane(state, block, at.MEDIAN, select(median, depth, get_plane(state, block, at.MEDIAN)))
            set_plane(state, block, at.ALPHA, transmittance - weight)
            set_plane(state, block, LAST, select(hit.lands, place, get_plane(state, block, LAST)))
            unsaturated &= ~(np.int64(bits(transmittance - weight > at.MIN_TRANSMITTANCE) == 0) << block)
            if size:
                u, v = lookup.hit_uv(surfel, hit)
                set_plane(state, block, at.UV, select(median, u, get_plane(state, block, at.UV)))
                set_plane(state, block, at.UV + 1, select(median, v, get_plane(state, block, at.UV + 1)))
                bundle, alone = lookup.join(get_bundle(state, block), u, v, spread(size), weight, reach)
                for part in range(lookup.BUNDLE):
                    set_plane(state, block, BUNDLE + part, bundle[part])
                # Looked up afterwards, because a branch here is mispredicted too often.
                _enqueue(queue, count, (u, v, spread(size), alone))
                any_alone = int(bits(alone > ZERO) != 0)
                blocks[count], count, lonely = block, count + any_alone, lonely | any_alone << block
        touched[pair, 0], touched[pair, 1] = used, lonely
        if count > _QUEUE - ALL_BLOCKS - 1:
            _look_up(state, texels, side, queue, blocks, count)
            count = 0
    textured[tile] = bundled
    while bundled:
        block = trailing_zeros(bundled)
        bundled &= bundled - 1
        bundle = get_bundle(state, block)
        u, v = lookup.mean_uv(bundle)
        _enqueue(queue, count, (u, v, bundle[lookup.SIZE], bundle[lookup.WEIGHT]))
        blocks[count], count = block, count + 1
        for part in range(lookup.BUNDLE):
            store(bundles, kept_at(tile, block, part), bundle[part])
    _look_up(state, texels, side, queue, blocks, count)
    for block in range(ALL_BLOCKS):
        set_plane(state, block, at.ALPHA, ONE - get_plane(state, block, at.ALPHA))
        store(lasts, (tile * ALL_BLOCKS + block) * WIDTH, get_plane(state, block, LAST))
    for plane in range(at.PLANES):
        exchange(state, plane, image, plane, left, top, True)


@inlined
def _load_gradients(state: Array, image: Array, grad_image: Array, left: int, top: int) -> None:
    for block in range(ALL_BLOCKS):
        for plane in range(at.PLANES):
            set_plane(state, block, plane, spread(ZERO))
    for plane in range(at.SUMS):
        exchange(state, plane, grad_image, plane, left, top, False)
        exchange(state, TRANSMITTANCE, image, plane, left, top, False)
        for block in range(ALL_BLOCKS):
            worth = get_plane(state, block, plane) * get_plane(state, block, TRANSMITTANCE)
            set_plane(state, block, BEHIND, get_plane(state, block, BEHIND) + worth)
    for block in range(ALL_BLOCKS):
        set_plane(state, block, TRANSMITTANCE, spread(ONE))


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
    lasts: Array,
    image: Array,
    grad_image: Array,
    first_slots: Array,
    slots: Array,
    grad_pairs: Array,
    grad_texels: Array,
) -> None:
    state, zero = scratch(STATE, np.float32), spread(ZERO)
    four = (zero, zero, zero, zero)
    for tile in range(copy, starts.shape[0] - 1, copies):
        if starts[tile] == starts[tile + 1]:
            continue
        left, top = tile_corner(tile, image.shape[2])
        _load_gradients(state, image, grad_image, left, top)
        bundled = textured[tile]
        while bundled:
            block = trailing_zeros(bundled)
            bundled &= bundled - 1
            for part in range(lookup.BUNDLE):
                set_plane(state, block, BUNDLE + part, load(bundles, kept_at(tile, block, part)))
            bundle, g_color = get_bundle(state, block), three_planes(state, block, at.COLOR)
            u, v = lookup.mean_uv(bundle)
            _send_back(grad_texels, copy, side, u, v, bundle[lookup.SIZE], bundle[lookup.WEIGHT], g_color)
            shared = lookup.bundle_worth(texels, side, bundle, g_color)
            for part in range(3):
                set_plane(state, block, SHARED + part, shared[part])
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
                x, y = pixel_centres(left, top, block)
                transmittance, grad = get_plane(state, block, TRANSMITTANCE), summed_planes(state, block)
                shown = load(lasts, (tile * ALL_BLOCKS + block) * WIDTH) >= np.float32(pair - starts[tile])
                hit = hits.intersect(surfel, x, y, select(shown, transmittance, ZERO))
                gaussian = hits.falloff(hit)
                weight = hits.coverage(surfel, gaussian) * transmittance
                worth, gu, gv = zero, zero, zero
                if size:
                    (u, v), shared = lookup.hit_uv(surfel, hit), three_planes(state, block, SHARED)
                    (worth, gs, gt), alone = lookup.member_worth(get_bundle(state, block), shared, u, v, weight, reach)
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
                behind = get_plane(state, block, BEHIND)
                first, second, behind = hits.hit_backward(
                    surfel, hit, gaussian, transmittance, behind, worth, gu, gv, grad
                )
                main, extra = add_each(main, first), add_each(extra, second)
                set_plane(state, block, BEHIND, behind)
                set_plane(state, block, TRANSMITTANCE, transmittance - weight)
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
    bundles = records.new_empty(tiles * bool(texture.side), ALL_BLOCKS * lookup.BUNDLE * WIDTH)
    lasts = records.new_empty(tiles, ALL_BLOCKS * WIDTH)
    kept = starts, pairs, pairs.new_empty(len(pairs), 2), pairs.new_empty(tiles), bundles, lasts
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
