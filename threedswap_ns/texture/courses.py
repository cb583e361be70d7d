"""Level courses, as of bricks, planks or stripes.

Patches that only continue their neighbours drift, and fail to meet round the back. Where a material's colour depends
on height, every patch is also matched to that dependence, and keeps its rows level.
"""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.ndimage import gaussian_filter1d

Guide = tuple[Float[ndarray, "k 3"], Float[ndarray, "k"]]
"""For each texel, the colour that its height suggests, and how far to believe it."""

_LEAST_EXPLAINED = 0.15
"""The share of a material's fine variation that height must explain."""
_BROAD = 20.0
"""In texels. Variation broader than this is tone, not courses."""
_BELIEF = 1.5
"""The weight of a course's colour, beside that of the patches already laid."""
_WALL, _TOP = (0.8, 0.65), (0.9, 0.96)
"""The heights of a normal between which a surface becomes a wall, and those between which it becomes a level top."""
_FEWEST, _SPARSE_ROW = 100, 0.1
"""The texels that courses need as evidence, and the share of a typical row's under which a row is not known."""
_SAMPLED = 4
"""One column of a swatch in so many is read."""
_PERIODS = 0.25, 0.75
"""The shares of a swatch's height between which its period is looked for."""


def steepness(normals: Float[ndarray, "*n 3"]) -> Float[ndarray, "*n"]:
    """One on walls, and zero where the surface is too level for height to place a course."""
    return np.clip((_WALL[0] - np.abs(normals[..., 2])) / (_WALL[0] - _WALL[1]), 0, 1)


def _profile(
    heights: Float[ndarray, "n"], across: Float[ndarray, "n"], colors: Float[ndarray, "n 3"]
) -> tuple[Float[ndarray, "rows 3"], Float[ndarray, "rows"]] | None:
    """The colour at each whole height from zero, and whether it is known. None unless left and right agree on it."""
    rows, right = heights.astype(int), across > np.median(across)
    count = rows.max() + 1
    sums = np.stack([np.bincount(2 * rows + right, w, 2 * count) for w in (*colors.T, None)], -1).reshape(count, 2, 4)
    broad = gaussian_filter1d(sums, _BROAD, 0)
    tones = broad[..., :3] / np.maximum(broad[..., 3:], 1e-9)
    fine = sums[..., :3] - tones * sums[..., 3:]
    halves, both = fine / np.maximum(sums[..., 3:], 1), sums[..., 3].min(1)
    shared = (both @ (halves[:, 0] * halves[:, 1]).sum(1)) / max(both.sum(), 1)
    if shared <= _LEAST_EXPLAINED * np.square(colors - tones[rows, right.astype(int)]).sum(1).mean() + 1e-6:
        return None
    totals = sums[..., 3].sum(1)
    return colors.mean(0) + fine.sum(1) / np.maximum(totals, 1)[:, None], totals > _SPARSE_ROW * np.median(totals)


def courses_on_surface(
    positions: Float[ndarray, "k 3"],
    normals: Float[ndarray, "k 3"],
    colors: Float[ndarray, "k 3"],
    known: Bool[ndarray, "k"],
    right: Float[ndarray, "3"],
) -> Guide | None:
    """From the known texels. Positions are in texels."""
    heights, steep = positions[:, 2] - positions[:, 2].min(), steepness(normals)
    used = known & (steep > 0.5)
    if used.sum() < _FEWEST or (found := _profile(heights[used], positions[used] @ right, colors[used])) is None:
        return None
    rows = heights.astype(int).clip(max=len(found[0]) - 1)
    return found[0].astype(np.float32)[rows], _BELIEF * steep * found[1][rows] * (heights < len(found[0]))


def courses_of_swatch(
    positions: Float[ndarray, "k 3"],
    normals: Float[ndarray, "k 3"],
    colors: Float[ndarray, "h w 3"],
    usable: Bool[ndarray, "h w"],
    right: Float[ndarray, "3"],
) -> Guide | None:
    """From a swatch's rows, repeated where they best repeat: down the object, and along `right` on top of it."""
    y, x = np.nonzero(usable[:, ::_SAMPLED])
    if len(y) < _FEWEST or (found := _profile(y - y.min(), x, colors[y, _SAMPLED * x])) is None:
        return None
    profile = found[0]
    spacings = range(max(1, int(_PERIODS[0] * len(profile))), int(_PERIODS[1] * len(profile)) + 1)
    period = min(spacings, key=lambda lag: np.square(profile[lag:] - profile[:-lag]).mean())
    flat = np.clip((np.abs(normals[:, 2]) - _TOP[0]) / (_TOP[1] - _TOP[0]), 0, 1)
    depths = np.where(flat > 0, positions @ np.cross(right, [0, 0, 1]).astype(np.float32), -positions[:, 2])
    return profile.astype(np.float32)[np.floor(depths).astype(np.int32) % period], _BELIEF * (steepness(normals) + flat)
