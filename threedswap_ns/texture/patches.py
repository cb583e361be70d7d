"""The inner loops of quilting: find a round patch's texels, and sew it in along the least visible seam.

Lengths are in texels. A patch's texels are `members`, with flat coordinates `flat` and a share `fit` that falls to
zero where the surface turns too far from the patch's centre.
"""

import math

import numba
import numpy as np
from numpy import ndarray

RUN = 32
"""Consecutive texels that share a bounding ball."""
_SPOKES, _RINGS = 48, 16
_FEATHER = 2.0
_SHEET, _SHEET_SLOPE, _SHEET_TILT = 4.0, 0.3, 0.98
"""How high over a patch's plane its own sheet may lie: at the centre, per texel outward, and more with tilt."""
_STEEPEST, _STEEP_FADE = 0.3, 0.12
"""The cosine to the centre's normal at which a patch ends, and the span over which it fades."""
_ALIGNED_TEXELS = 1500
_BARE_GAIN, _RING_COST, _BLIND_COST = 2.0, 0.02, 1.5
"""In typical errors: for taking in bare surface, for each ring taken in, and for a seam that is off the sheet."""
_TONE_SPOKES = 4
_kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_kernel
def gather(
    positions: ndarray, normals: ndarray, balls: ndarray, centre: int, frame: ndarray, radius: float, level: float
) -> tuple[ndarray, ndarray, ndarray]:
    """`members`, `flat` and `fit`. The rows of `frame` are the patch's right, down and normal.

    With a `level` of one, the patch's rows follow the world's heights.
    """
    x, y, z = positions[centre, 0], positions[centre, 1], positions[centre, 2]
    runs = [
        run
        for run in range(len(balls))
        if (balls[run, 0] - x) ** 2 + (balls[run, 1] - y) ** 2 + (balls[run, 2] - z) ** 2
        < (radius + balls[run, 3]) ** 2
    ]
    size, count = len(runs) * RUN, 0
    members, flat, fit = np.empty(size, np.int64), np.empty((size, 2), np.float32), np.empty(size, np.float32)
    for run in runs:
        for k in range(run * RUN, min((run + 1) * RUN, len(positions))):
            dx, dy, dz = positions[k, 0] - x, positions[k, 1] - y, positions[k, 2] - z
            chord = dx * dx + dy * dy + dz * dz
            if chord > radius * radius:
                continue
            cosine = min(1.0, normals[k, 0] * frame[2, 0] + normals[k, 1] * frame[2, 1] + normals[k, 2] * frame[2, 2])
            s, t = (
                dx * frame[0, 0] + dy * frame[0, 1] + dz * frame[0, 2],
                dx * frame[1, 0] + dy * frame[1, 1] + dz * frame[1, 2],
            )
            run_out, height = math.sqrt(s * s + t * t), abs(dx * frame[2, 0] + dy * frame[2, 1] + dz * frame[2, 2])
            # A point higher than its normal's tilt accounts for is on another sheet, such as the next leg.
            on_sheet = 1 + (run_out * (_SHEET_SLOPE + _SHEET_TILT * math.sqrt(1 - cosine)) - height) / _SHEET
            share = min(1.0, (cosine - _STEEPEST) / _STEEP_FADE, on_sheet) if chord > 4 else 1.0
            # The arc over the chord's shadow, as on a ball.
            stretch = math.sqrt(chord) * (1 + (1 - cosine) / 12) / max(run_out, 1e-3)
            if share > 0 and run_out * stretch < radius:
                members[count], fit[count] = k, share
                flat[count, 0], flat[count, 1] = s * stretch, t * stretch * (1 - level) - dz * level
                count += 1
    return members[:count], flat[:count], fit[:count]


@_kernel
def template(colors: ndarray, weights: ndarray, members: ndarray, flat: ndarray, cell: float, half: int) -> ndarray:
    """What is already there, on a coarse grid round the centre: mean colour, then mean weight."""
    grid = np.zeros((2 * half + 1, 2 * half + 1, 5), np.float32)
    for m, k in enumerate(members):
        row, column = int(flat[m, 1] / cell + half + 0.5), int(flat[m, 0] / cell + half + 0.5)
        for c in range(3):
            grid[row, column, c] += weights[k] * colors[k, c]
        grid[row, column, 3] += weights[k]
        grid[row, column, 4] += 1
    for row in range(len(grid)):
        for column in range(len(grid)):
            for c in range(3):
                grid[row, column, c] /= grid[row, column, 3] + 1e-9
            grid[row, column, 3] /= grid[row, column, 4] + 1e-9
    return grid[..., :4]


@_kernel
def align(
    colors: ndarray, weights: ndarray, members: ndarray, flat: ndarray, swatch: ndarray, x: int, y: int, reach: int
) -> tuple[int, int]:
    """The best centre in the swatch within `reach` of (x, y), at full resolution."""
    errors = np.zeros((2 * reach + 1, 2 * reach + 1), np.float32)
    for m in range(0, len(members), max(1, len(members) // _ALIGNED_TEXELS)):
        k = members[m]
        if weights[k] > 0:
            left, top = int(x + flat[m, 0] + 0.5) - reach, int(y + flat[m, 1] + 0.5) - reach
            for row in range(len(errors)):
                for column in range(len(errors)):
                    for c in range(3):
                        errors[row, column] += weights[k] * (swatch[top + row, left + column, c] - colors[k, c]) ** 2
    best = int(errors.argmin())
    return x + best % len(errors) - reach, y + best // len(errors) - reach


@_kernel
def _cheapest_loop(costs: ndarray) -> ndarray:
    """For each spoke a ring, changing by at most one between spokes. The middle of three laps closes on itself."""
    total, came_from = np.zeros(_RINGS), np.zeros((3 * _SPOKES, _RINGS), np.int64)
    for spoke in range(3 * _SPOKES):
        before = total.copy()
        for ring in range(_RINGS):
            best = ring
            for other in range(max(0, ring - 1), min(_RINGS, ring + 2)):
                if before[other] < before[best]:
                    best = other
            total[ring], came_from[spoke, ring] = before[best] + costs[spoke % _SPOKES, ring], best
    ring, rings = int(total.argmin()), np.zeros(_SPOKES, np.int64)
    for spoke in range(3 * _SPOKES - 1, _SPOKES - 1, -1):
        rings[spoke % _SPOKES], ring = ring, came_from[spoke, ring]
    return rings


@_kernel
def sew(
    colors: ndarray,
    weights: ndarray,
    locked: ndarray,
    members: ndarray,
    flat: ndarray,
    fit: ndarray,
    patch: ndarray,
    radius: float,
) -> ndarray:
    """Lay `patch`'s colours over the members, out to a closed seam where they agree best with what is there.

    Returns the share of each that it took.
    """
    # Per cell of a polar grid: count, weight, weighted squared error, lock, and weighted difference.
    cells, polar = np.zeros((_SPOKES, _RINGS, 7)), np.empty((len(members), 2), np.float32)
    for m, k in enumerate(members):
        polar[m, 0] = (math.atan2(flat[m, 1], flat[m, 0]) / (2 * math.pi) + 0.5) * _SPOKES
        polar[m, 1] = math.sqrt(flat[m, 0] ** 2 + flat[m, 1] ** 2) / radius * _RINGS
        spoke, ring = int(polar[m, 0]) % _SPOKES, min(int(polar[m, 1]), _RINGS - 1)
        cells[spoke, ring, 0] += 1
        cells[spoke, ring, 1] += weights[k]
        cells[spoke, ring, 3] += locked[k]
        for c in range(3):
            cells[spoke, ring, 2] += weights[k] * (colors[k, c] - patch[m, c]) ** 2
            cells[spoke, ring, 4 + c] += weights[k] * (colors[k, c] - patch[m, c])
    typical = cells[..., 2].sum() / (cells[..., 1].sum() + 1e-9) + 1e-9
    costs = np.zeros((_SPOKES, _RINGS))
    for spoke in range(_SPOKES):
        inside = 0.0
        for ring in range(_RINGS):
            count, weight, error, lock = (
                cells[spoke, ring, 0],
                cells[spoke, ring, 1],
                cells[spoke, ring, 2],
                cells[spoke, ring, 3],
            )
            # Taking in bare surface is a gain, and taking in the reference a loss. A seam off the sheet is blind.
            inside += (lock - _BARE_GAIN * (count - weight)) / (count + 1e-9) + _RING_COST
            costs[spoke, ring] = inside + (error / count / typical if count else _BLIND_COST)
        costs[spoke, 0] += 1e3
    rings = _cheapest_loop(costs)
    # What difference in tone remains along the seam is spread inward.
    tone = np.zeros((_SPOKES, 4))
    for spoke in range(_SPOKES):
        for near in range(spoke - _TONE_SPOKES, spoke + _TONE_SPOKES + 1):
            other, closeness = near % _SPOKES, _TONE_SPOKES + 1 - abs(near - spoke)
            tone[spoke, 3] += closeness * cells[other, rings[other], 0]
            for c in range(3):
                tone[spoke, c] += closeness * cells[other, rings[other], 4 + c]
    taken = np.empty(len(members), np.float32)
    for m, k in enumerate(members):
        a = math.floor(polar[m, 0] - 0.5)
        b, mix = (a + 1) % _SPOKES, polar[m, 0] - 0.5 - a
        a %= _SPOKES
        seam = rings[a] * (1 - mix) + rings[b] * mix + 0.5
        within = min(1.0, max(0.0, (seam - polar[m, 1]) * radius / _RINGS / _FEATHER + 0.5))
        share = within * fit[m] * (1 - locked[k] ** 4)
        # Where nothing was yet, even a faint patch is all there is.
        taken[m] = share / (share + (1 - share) * weights[k] + 1e-9)
        fade = min(1.0, polar[m, 1] / seam) ** 3
        for c in range(3):
            shift = tone[a, c] / (tone[a, 3] + 1e-9) * (1 - mix) + tone[b, c] / (tone[b, 3] + 1e-9) * mix
            colors[k, c] += taken[m] * (patch[m, c] + fade * shift - colors[k, c])
        weights[k] += share * (1 - weights[k])
    return taken


@_kernel
def lay_maps(maps: ndarray, normals: ndarray, members: ndarray, frame: ndarray, taken: ndarray, patch: ndarray) -> None:
    """As `sew` laid the colours. The patch's two tilts become a vector in the world, bent round with the surface."""
    for m, k in enumerate(members):
        along, closeness = 0.0, 1.0
        for c in range(3):
            along += normals[k, c] * (patch[m, 0] * frame[0, c] + patch[m, 1] * frame[1, c])
            closeness += normals[k, c] * frame[2, c]
        for c in range(3):
            tilt = (
                patch[m, 0] * frame[0, c]
                + patch[m, 1] * frame[1, c]
                - (normals[k, c] + frame[2, c]) * along / max(closeness, 1.0)
            )
            maps[k, c] += taken[m] * (tilt - maps[k, c])
            maps[k, 3 + c] += taken[m] * (patch[m, 2 + c] - maps[k, 3 + c])
