"""The CUDA driver: a thread for each pixel, over the same hits as the CPU's.

Each warp has a block of pixels, and goes through its tile's list alone. So it skips the surfels that miss the block,
stops when the block is opaque, and never waits for another warp.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from numba import cuda
from torch import Tensor

from threedswap_ns.raster import hit as hits
from threedswap_ns.raster import layout as at
from threedswap_ns.raster import lookup
from threedswap_ns.raster.cuda_launch import SIMULATED, run
from threedswap_ns.raster.cuda_tiles import TILE, tile_lists
from threedswap_ns.raster.cuda_warp import ALIGNMENT, WARP, WARP_WIDTH, add_from_warp, ballot, sync_warp
from threedswap_ns.raster.kernel import Array, inlined
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real
from threedswap_ns.raster.memory import texel_index
from threedswap_ns.raster.vectors import Triple, plus

_WARPS = 1 if SIMULATED else 2
"""Side by side in a block of threads."""
_BATCH, _WARP_HEIGHT = _WARPS * WARP, WARP // WARP_WIDTH
_LEVEL_SIZE, _COLUMNS = at.REACH + 1, 28
"""A row of a batch is a record and then its level's side. It is padded so that it is read four floats at a time."""


@cuda.jit(device=True, fastmath=True)
def _place(image: Array) -> tuple[int, int, int, int, int]:
    """The top and left of this warp's block, the row and column of this thread's pixel, and their tile."""
    top, left = cuda.blockIdx.y * _WARP_HEIGHT, (cuda.blockIdx.x * _WARPS + cuda.threadIdx.y) * WARP_WIDTH
    tile = top // TILE * ((image.shape[2] + TILE - 1) // TILE) + left // TILE
    return top, left, top + cuda.threadIdx.x // WARP_WIDTH, left + cuda.threadIdx.x % WARP_WIDTH, tile


@cuda.jit(device=True, fastmath=True)
def _load_batch(
    records: Array, spans: Array, owners: Array, first: int, end: int, top: int, left: int, batch: Array, rows: Array
) -> tuple[int, int]:
    """Each thread tries one surfel. Those that reach the warp's block are copied, in order, to this range of slots."""
    lane, i, reaches = cuda.threadIdx.x, np.uint32(0), False
    if first + lane < end:
        i = np.uint32(owners[first + lane])
        across = (spans[i, at.LEFT] < left + WARP_WIDTH) & (spans[i, at.RIGHT] > left)
        reaches = across & (spans[i, at.TOP] < top + _WARP_HEIGHT) & (spans[i, at.BOTTOM] > top)
    chosen, start = np.uint32(ballot(reaches)), cuda.threadIdx.y * WARP
    sync_warp()
    if reaches:
        slot = start + cuda.popc(np.uint32(chosen & ((1 << lane) - 1)))
        for column in range(_LEVEL_SIZE):
            batch[slot, column] = records[i, column]
        batch[slot, _LEVEL_SIZE], rows[slot] = spans[i, at.LEVEL_SIZE], i
    sync_warp()
    return start, start + cuda.popc(chosen)


def blend_kernel(
    records: Array,
    spans: Array,
    texels: Array,
    side: int,
    reach: Real,
    starts: Array,
    owners: Array,
    bundles: Array,
    image: Array,
) -> None:
    batch = cuda.shared.array((_BATCH, _COLUMNS), np.float32, alignment=ALIGNMENT)
    rows = cuda.shared.array(_BATCH, np.uint32)
    top, left, row, column, tile = _place(image)
    inside = row < image.shape[1] and column < image.shape[2]
    x, y, transmittance = np.float32(column) + HALF, np.float32(row) + HALF, ONE if inside else ZERO
    color = normal = others = (ZERO, ZERO, ZERO)
    median, uv, bundle = ZERO, (ZERO, ZERO), (ZERO, ZERO, np.float32(side), ZERO, ZERO, ZERO)
    for first in range(starts[tile], starts[tile + 1], WARP):
        if not ballot(transmittance > at.MIN_TRANSMITTANCE):
            break
        start, end = _load_batch(records, spans, owners, first, starts[tile + 1], top, left, batch, rows)
        for slot in range(start, end):
            k = np.uint32(slot)
            surfel = hits.read_surfel(batch, k)  # type: ignore[arg-type]
            hit = hits.intersect(surfel, x, y, transmittance)
            if not hit.lands:
                continue
            weight, size = hits.coverage(surfel, hits.falloff(hit)) * transmittance, batch[k, _LEVEL_SIZE]
            if size > ZERO:
                u, v = lookup.hit_uv(surfel, hit)
                bundle, alone = lookup.join(bundle, u, v, size, weight, reach)
                if alone > ZERO:
                    color = plus(color, lookup.sample(texels, side, u, v, size)[0], alone)
                if hits.is_median(hit, transmittance):
                    uv = u, v
            values = hits.features(surfel, hit)
            color, normal, others = (
                plus(color, values[0:3], weight),
                plus(normal, values[3:6], weight),
                plus(others, values[6:9], weight),
            )
            if hits.is_median(hit, transmittance):
                median = values[at.MOMENT]
            transmittance -= weight
    if side and inside:
        u, v = lookup.mean_uv(bundle)
        color = plus(color, lookup.sample(texels, side, u, v, bundle[lookup.SIZE])[0], bundle[lookup.WEIGHT])
        for part in range(lookup.BUNDLE):
            bundles[part, row, column] = bundle[part]
    if inside:
        planes = color + normal + others + (ONE - transmittance, median) + uv
        for plane in range(at.PLANES):
            image[plane, row, column] = planes[plane]


@cuda.jit(device=True, fastmath=True)
def _send_back(grad_texels: Array, side: int, u: Real, v: Real, size: Real, weight: Real, grad: Triple) -> None:
    """Add a look-up's gradient to the texture's, if that is wanted."""
    if weight > ZERO and grad_texels.shape[0]:
        place = lookup.corner_shares(u, v, size, weight)
        for corner in range(4):
            where = texel_index(side, size, place[1], place[2]) + corner // 2 * int(size) + corner % 2
            for channel in range(3):
                cuda.atomic.add(grad_texels, (where, channel), place[3 + corner] * grad[channel])


@inlined
def _pixel(image: Array, row: int, column: int) -> hits.Reals:
    p = image[:, row, column]
    return p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9]


def blend_backward_kernel(
    records: Array,
    spans: Array,
    texels: Array,
    side: int,
    reach: Real,
    starts: Array,
    owners: Array,
    bundles: Array,
    image: Array,
    grad_image: Array,
    grads: Array,
    grad_texels: Array,
) -> None:
    batch = cuda.shared.array((_BATCH, _COLUMNS), np.float32, alignment=ALIGNMENT)
    rows = cuda.shared.array(_BATCH, np.uint32)
    top, left, row, column, tile = _place(image)
    inside = row < image.shape[1] and column < image.shape[2]
    x, y, transmittance = np.float32(column) + HALF, np.float32(row) + HALF, ONE if inside else ZERO
    # A thread outside the image has no transmittance, so it adds nothing, but it takes part in its warp's sums.
    row, column = min(row, image.shape[1] - 1), min(column, image.shape[2] - 1)
    grad, sums = _pixel(grad_image, row, column), _pixel(image, row, column)
    behind = hits.worth(sums, grad) + sums[at.ALPHA] * grad[at.ALPHA]
    bundle, shared = (ZERO, ZERO, ZERO, ZERO, ZERO, ZERO), (ZERO, ZERO, ZERO)
    if side and inside:
        kept = bundles[:, row, column]
        bundle = kept[0], kept[1], kept[2], kept[3], kept[4], kept[5]
        (u, v), shared = lookup.mean_uv(bundle), lookup.bundle_worth(texels, side, bundle, grad[0:3])
        _send_back(grad_texels, side, u, v, bundle[lookup.SIZE], bundle[lookup.WEIGHT], grad[0:3])
    for first in range(starts[tile], starts[tile + 1], WARP):
        if not ballot(transmittance > at.MIN_TRANSMITTANCE):
            break
        start, end = _load_batch(records, spans, owners, first, starts[tile + 1], top, left, batch, rows)
        for slot in range(start, end):
            k = np.uint32(slot)
            surfel = hits.read_surfel(batch, k)  # type: ignore[arg-type]
            hit = hits.intersect(surfel, x, y, transmittance)
            if not ballot(hit.lands):
                continue
            size, gaussian, mapping = batch[k, _LEVEL_SIZE], hits.falloff(hit), (ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)
            weight, worth, gu, gv = hits.coverage(surfel, gaussian) * transmittance, ZERO, ZERO, ZERO
            if size > ZERO:
                u, v = lookup.hit_uv(surfel, hit)
                (worth, gs, gt), alone = lookup.member_worth(bundle, shared, u, v, weight, reach)
                if alone:
                    worth, gs, gt = lookup.sample_worth(texels, side, u, v, size, grad[0:3])
                    _send_back(grad_texels, side, u, v, size, weight, grad[0:3])
                mapping, gu, gv = lookup.hit_uv_backward(surfel, hit, weight * gs, weight * gt)
            main, extra, behind = hits.hit_backward(surfel, hit, gaussian, transmittance, behind, worth, gu, gv, grad)
            add_from_warp(grads, rows[k], main + extra + mapping)
            transmittance -= weight


def _grid(image: Tensor) -> tuple[int, int]:
    return -(-image.shape[2] // (_WARPS * WARP_WIDTH)), -(-image.shape[1] // _WARP_HEIGHT)


def texture_copies() -> int:
    return 1


def blend(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texture: lookup.Texture,
    image: Float[Tensor, "planes h w"],
    faintest: float,
) -> tuple[Tensor, ...]:
    """As the CPU's, but every hit gets its gradient."""
    kept = *tile_lists(records, spans, image.shape[2], image.shape[1]), image.new_empty(lookup.BUNDLE, *image.shape[1:])
    run(blend_kernel, _grid(image), (WARP, _WARPS), records, spans, *texture, *kept, image)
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
    """As the CPU's, but the order of the sums varies from run to run."""
    grads, grad_texels = torch.zeros_like(records), copies.flatten(0, 1)
    drawn = records, spans, *texture, *kept, image
    run(blend_backward_kernel, _grid(image), (WARP, _WARPS), *drawn, grad_image, grads, grad_texels)
    return grads
