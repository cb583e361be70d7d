"""The CUDA driver: a block for each 16×16 tile and a thread for each pixel, over the same hits as the CPU's."""

import numpy as np
import torch
from jaxtyping import Float, Int
from numba import cuda
from torch import Tensor

from threedswap_ns.raster import hit as hits
from threedswap_ns.raster import layout as at
from threedswap_ns.raster import lookup
from threedswap_ns.raster.cuda_launch import SIMULATED, run
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real
from threedswap_ns.raster.memory import texel_index
from threedswap_ns.raster.vectors import Triple, plus

TILE = 8 if SIMULATED else 16
_BATCH = TILE * TILE
_COLUMNS = at.REACH + 1
_WARP = 0xFFFFFFFF


@inlined
def _tiles(spans: Array, i: int) -> tuple[int, int, int, int]:
    right, bottom = (spans[i, at.RIGHT] + TILE - 1) // TILE, (spans[i, at.BOTTOM] + TILE - 1) // TILE
    return spans[i, at.LEFT] // TILE, spans[i, at.TOP] // TILE, right, bottom


@inlined
def _count_pairs(i: int, spans: Array, counts: Array) -> None:
    left, top, right, bottom = _tiles(spans, i)
    counts[i] = (right - left) * (bottom - top)


@inlined
def _list_pairs(i: int, spans: Array, depth_bits: Array, ends: Array, columns: int, keys: Array, owners: Array) -> None:
    left, top, right, bottom = _tiles(spans, i)
    pair = ends[i]
    for row in range(top, bottom):
        for column in range(left, right):
            pair -= 1
            keys[pair], owners[pair] = np.int64(row * columns + column) << 32 | np.int64(depth_bits[i, at.DEPTH]), i


@cuda.jit(device=True, fastmath=True)
def _load_batch(records: Array, spans: Array, owners: Array, first: int, end: int, batch: Array, levels: Array) -> None:
    """Each thread of the block fetches one surfel."""
    thread = cuda.threadIdx.y * TILE + cuda.threadIdx.x
    if first + thread < end:
        i = owners[first + thread]
        for column in range(_COLUMNS):
            batch[thread, column] = records[i, column]
        levels[thread, 0], levels[thread, 1] = spans[i, at.LEVEL_SIZE], i
    cuda.syncthreads()


@cuda.jit(fastmath=True)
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
    batch = cuda.shared.array((_BATCH, _COLUMNS), np.float32)
    levels = cuda.shared.array((_BATCH, 2), np.int32)
    column, row = cuda.grid(2)
    tile, inside = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x, row < image.shape[1] and column < image.shape[2]
    x, y, transmittance = np.float32(column) + HALF, np.float32(row) + HALF, ONE if inside else ZERO
    color = normal = others = (ZERO, ZERO, ZERO)
    median, uv, bundle = ZERO, (ZERO, ZERO), (ZERO, ZERO, np.float32(side), ZERO, ZERO, ZERO)
    for first in range(starts[tile], starts[tile + 1], _BATCH):
        if cuda.syncthreads_count(np.int32(transmittance > at.MIN_TRANSMITTANCE)) == 0:
            break
        _load_batch(records, spans, owners, first, starts[tile + 1], batch, levels)
        for k in range(min(_BATCH, starts[tile + 1] - first)):
            if transmittance <= at.MIN_TRANSMITTANCE:
                break
            surfel = hits.read_surfel(batch, k)
            hit = hits.intersect(surfel, x, y, transmittance)
            if not hit.lands:
                continue
            weight, size = hits.coverage(surfel, hits.falloff(hit)) * transmittance, np.float32(levels[k, 0])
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


if SIMULATED:
    # The simulator has no warps, so every thread adds for itself.

    @cuda.jit(device=True)
    def _any_in_warp(condition: bool) -> bool:
        return condition

    @cuda.jit(device=True)
    def _add_from_warp(grads: Array, i: int, column: int, value: Real) -> None:
        cuda.atomic.add(grads, (i, column), value)

else:

    @cuda.jit(device=True, fastmath=True)
    def _any_in_warp(condition: bool) -> bool:
        return cuda.any_sync(_WARP, condition)

    @cuda.jit(device=True, fastmath=True)
    def _add_from_warp(grads: Array, i: int, column: int, value: Real) -> None:
        for level in range(5):
            value += cuda.shfl_down_sync(_WARP, value, 16 >> level)
        if cuda.laneid == 0:
            cuda.atomic.add(grads, (i, column), value)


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


@cuda.jit(fastmath=True)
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
    batch = cuda.shared.array((_BATCH, _COLUMNS), np.float32)
    levels = cuda.shared.array((_BATCH, 2), np.int32)
    column, row = cuda.grid(2)
    tile, inside = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x, row < image.shape[1] and column < image.shape[2]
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
    for first in range(starts[tile], starts[tile + 1], _BATCH):
        if cuda.syncthreads_count(np.int32(transmittance > at.MIN_TRANSMITTANCE)) == 0:
            break
        _load_batch(records, spans, owners, first, starts[tile + 1], batch, levels)
        for k in range(min(_BATCH, starts[tile + 1] - first)):
            surfel = hits.read_surfel(batch, k)
            hit = hits.intersect(surfel, x, y, transmittance)
            if not _any_in_warp(hit.lands):
                continue
            size, i, gaussian = np.float32(levels[k, 0]), levels[k, 1], hits.falloff(hit)
            weight, worth, gu, gv = hits.coverage(surfel, gaussian) * transmittance, ZERO, ZERO, ZERO
            if size > ZERO:
                u, v = lookup.hit_uv(surfel, hit)
                (worth, gs, gt), alone = lookup.member_worth(bundle, shared, u, v, weight, reach)
                if alone:
                    worth, gs, gt = lookup.sample_worth(texels, side, u, v, size, grad[0:3])
                    _send_back(grad_texels, side, u, v, size, weight, grad[0:3])
                mapping, gu, gv = lookup.hit_uv_backward(surfel, hit, weight * gs, weight * gt)
                for place in range(6):
                    _add_from_warp(grads, i, at.S + place, mapping[place])
            main, extra, behind = hits.hit_backward(surfel, hit, gaussian, transmittance, behind, worth, gu, gv, grad)
            both = main + extra
            for place in range(at.S):
                _add_from_warp(grads, i, place, both[place])
            transmittance -= weight


def _grid(image: Tensor) -> tuple[int, int]:
    return -(-image.shape[2] // TILE), -(-image.shape[1] // TILE)


def texture_copies() -> int:
    return 1


def blend(
    records: Float[Tensor, "n record"],
    spans: Int[Tensor, "n span"],
    texture: lookup.Texture,
    image: Float[Tensor, "planes h w"],
    faintest: float,
) -> tuple[Tensor, ...]:
    """As the CPU's, but every hit gets its gradient. Only the number of pairs comes back to the host."""
    columns, rows = _grid(image)
    counts = spans.new_empty(len(spans), dtype=torch.int64)
    launch(_count_pairs, len(spans), spans, counts)
    keys = counts.new_empty(int(counts.sum()))
    owners = torch.empty_like(keys, dtype=torch.int32)
    launch(_list_pairs, len(spans), spans, records.view(torch.int32), counts.cumsum(0), columns, keys, owners)
    keys, order = keys.sort(stable=True)
    starts, owners = torch.searchsorted(keys, torch.arange(columns * rows + 1, device=keys.device) << 32), owners[order]
    kept = starts, owners, image.new_empty(lookup.BUNDLE, *image.shape[1:])
    run(blend_kernel, (columns, rows), (TILE, TILE), records, spans, *texture, *kept, image)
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
    run(
        blend_backward_kernel,
        _grid(image),
        (TILE, TILE),
        records,
        spans,
        *texture,
        *kept,
        image,
        grad_image,
        grads,
        grad_texels,
    )
    return grads
