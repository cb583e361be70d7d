"""Grow a swatch over the surface in round patches, each chosen to continue what is already there."""

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from numpy import ndarray
from scipy.fft import irfft2, next_fast_len, rfft2
from scipy.ndimage import median_filter
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.arrays import unit
from threedswap_ns.progress import Progress
from threedswap_ns.texture import patches
from threedswap_ns.texture.courses import Guide, steepness
from threedswap_ns.texture.swatch import Swatch, grain
from threedswap_ns.uv.texels import Texels

_HALF = 10
"""Cells from the centre of a patch to its rim, in the coarse search."""
_SMALLEST, _PATCHES_ACROSS = 6, 9
"""A patch's least radius in texels, and the square root of the object's area over its greatest."""
_DONE = 0.9
"""The weight from which a texel needs no further patch."""
_ERROR_FLOOR = 0.2
"""Every error starts at this share of the swatch's variance, or a blank patch would always win."""
_WEAR, _JITTER = 0.35, 0.1
"""The shares by which a place's error rises each time it is used, and at random."""
_ROOMY, _FOCUS = 0.75, 1.5
"""The quantile of the swatch's room that a patch must fit in, and how fast a match's weight falls from its centre."""


class _Source:
    """Finds the place in a swatch that best continues a template, avoiding places already used."""

    def __init__(self, swatch: Swatch, largest: float, seed: int) -> None:
        room = cv2.distanceTransform(np.pad(swatch.usable, 1).astype(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        # Patches are as large as leaves a fair choice of them.
        self.radius = float(
            np.clip(np.quantile(room[swatch.usable], _ROOMY), max(largest / 6, _SMALLEST), max(largest, _SMALLEST))
        )
        self.cell = int(np.ceil(self.radius / _HALF))
        margin = (_HALF + 2) * self.cell
        # A patch that strays off the usable part takes its mirror image.
        _, label = cv2.distanceTransformWithLabels(
            (~swatch.usable).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        edge = np.argwhere(swatch.usable)[label - 1]
        mirror = (2 * edge - np.indices(label.shape).transpose(1, 2, 0)).clip(0, np.array(label.shape) - 1)
        y, x = np.where(swatch.usable[mirror[..., 0], mirror[..., 1], None], mirror, edge).transpose(2, 0, 1)
        pad = [(margin, margin + -side % self.cell) for side in label.shape]
        self.colors = np.pad(swatch.colors[y, x], [*pad, (0, 0)], "reflect")
        self.maps = None if swatch.maps is None else np.pad(swatch.maps[y, x], [*pad, (0, 0)], "reflect")
        size = self.colors.shape[1] // self.cell, self.colors.shape[0] // self.cell
        coarse = cv2.resize(self.colors, size, interpolation=cv2.INTER_AREA)
        self.mean = swatch.colors[swatch.usable].mean(0)
        coarse -= self.mean
        # Courses are matched to the rows alone, so that the joints across them cost nothing.
        self._padded = [next_fast_len(side, real=True) for side in coarse.shape[:2]]
        self.planes, self.rows = (
            self._spectra(np.dstack([c, (c * c).sum(-1)])) for c in (coarse, median_filter(coarse, (1, 9, 1)))
        )
        # A template is so small that two matrices give its conjugate spectrum sooner than an FFT does.
        down, across = (
            np.exp(2j * np.pi * np.outer(np.arange(side), np.arange(2 * _HALF + 1)) / side).astype(np.complex64)
            for side in self._padded
        )
        self._waves = down, across[: self.planes.shape[2]].T.copy()
        self.floor = _ERROR_FLOOR * float(swatch.colors[swatch.usable].var(0).sum())
        room = cv2.resize(np.pad(room, pad), size, interpolation=cv2.INTER_AREA)[_HALF:-_HALF, _HALF:-_HALF]
        self.barred = np.where(room >= min(self.radius, np.quantile(room[room > 0], _ROOMY)), 0, np.inf).astype(
            np.float32
        )
        self.used = np.zeros(room.shape, np.float32)
        self.random = np.random.default_rng(seed)
        y, x = np.mgrid[-_HALF : _HALF + 1, -_HALF : _HALF + 1] / _HALF
        self.focus = np.exp(-_FOCUS * (x * x + y * y)).astype(np.float32)

    def _spectra(self, image: Float[ndarray, "h w 4"]) -> Complex[ndarray, "4 v u"]:
        return rfft2(image.transpose(2, 0, 1).astype(np.float32), self._padded)

    def _errors(
        self, planes: Complex[ndarray, "4 v u"], template: Float[ndarray, "side side 4"]
    ) -> Float[ndarray, "y x"]:
        """Weighted squared differences at every place."""
        colors, weights = template[..., :3] - self.mean, template[..., 3] * self.focus
        kernel = np.dstack([-2 * colors * weights[..., None], weights]).transpose(2, 0, 1).astype(np.complex64)
        product = self._waves[0] @ kernel @ self._waves[1]
        product = np.multiply(product, planes, out=product).sum(0)
        errors = irfft2(product, self._padded)[: self.used.shape[0], : self.used.shape[1]]
        return np.maximum(errors + (weights * (colors * colors).sum(-1)).sum(), 0) + self.floor * weights.sum()

    def choose(
        self, template: Float[ndarray, "side side 4"], courses: Float[ndarray, "side side 4"] | None
    ) -> tuple[int, int]:
        errors = self._errors(self.planes, template) + 1e-9
        if courses is not None:
            errors += self._errors(self.rows, courses)
        costs = errors * (1 + self.used) * (1 + _JITTER * self.random.random(errors.shape, np.float32)) + self.barred
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        y, x = (
            np.arange(side, dtype=np.float32) - int(at) for side, at in zip(costs.shape, (row, column), strict=True)
        )
        self.used += np.outer(_WEAR * np.exp(-((2 * y / _HALF) ** 2)), np.exp(-((2 * x / _HALF) ** 2)))
        return int((column + _HALF + 0.5) * self.cell), int((row + _HALF + 0.5) * self.cell)


def _cut(image: Float[ndarray, "h w c"], places: Float[ndarray, "m 2"], interpolation: int) -> Float[ndarray, "m c"]:
    # OpenCV's maps must be under 32,768 each way.
    where = np.resize(places, (len(places) // 256 + 1, 256, 2))
    return cv2.remap(image, where[..., 0], where[..., 1], interpolation).reshape(-1, image.shape[2])[: len(places)]


def _bounding_balls(positions: Float[ndarray, "k 3"]) -> Float[ndarray, "runs 4"]:
    starts = np.arange(0, len(positions), patches.RUN)
    low, high = np.minimum.reduceat(positions, starts), np.maximum.reduceat(positions, starts)
    return np.column_stack([low + high, np.linalg.norm(high - low, axis=1)]) / 2


def _growth_order(texels: Texels, locked: Float[ndarray, "k"], right: Float[ndarray, "3"]) -> ndarray:
    """Texels by their distance from the locked ones, or else from the front of the object."""
    vertices = texels.surface.vertices
    start = np.zeros(len(vertices), bool)
    homes = texels.corners[:, 0].cpu().numpy()
    start[homes[locked > _DONE]] = True
    if not start.any():
        start[(vertices @ np.cross(right, [0, 0, 1])).argmax()] = True
    distances = KDTree(vertices[start]).query(vertices)[0]
    return (
        (distances / max(distances.max(), 1e-9) * 255).astype(np.uint8)[homes].argsort(kind="stable").astype(np.int32)
    )


def quilt(
    texels: Texels,
    swatch: Swatch,
    right: Float[ndarray, "3"],
    progress: Progress,
    *,
    given: tuple[Float[Tensor, "k 3"], Float[Tensor, "k"], Float[Tensor, "k"]] | None = None,
    courses: Guide | None = None,
    wanted: Bool[Tensor, "k"] | None = None,
    seed: int = 0,
) -> Float[Tensor, "k 3or9"]:
    """A colour for every wanted texel, by default all. `right` sets the material's direction on level surfaces.

    If the swatch has maps, they follow: the normal's tilt in the world, the roughness, the metalness and the occlusion.
    `given` is colours to continue from, how far each is to be believed, and how firmly each is to be kept.
    """
    count = len(texels.places)
    blank = (np.zeros(shape, np.float32) for shape in ((count, 3), count, count))
    colors, weights, locked = (values.contiguous().cpu().numpy().copy() for values in given) if given else blank
    guide = courses and [values.astype(np.float32, copy=False) for values in courses]
    order, done = _growth_order(texels, locked, right), 0
    positions, normals = texels.on_host
    balls = _bounding_balls(positions)
    source = _Source(swatch, np.sqrt(len(positions)) / _PATCHES_ACROSS, seed)
    maps = np.zeros((count, 0 if source.maps is None else 6), np.float32)
    if wanted is not None:
        order = order[wanted.cpu().numpy()[order]]
    for block in np.array_split(order, len(order) // 4096 + 1):
        progress("Growing the material", done / max(1, len(order)))
        done += len(block)
        while len(block := block[weights[block] < _DONE]):
            centre, block = block[0], block[1:]
            normal = unit(normals[centre].astype(float))
            frame, level = np.stack([*grain(normal, right), normal]), float(steepness(normal)) if courses else 0.0
            members, flat, fit = patches.gather(positions, normals, balls, centre, frame, source.radius, level)
            grid = members, flat, source.cell, _HALF
            x, y = source.choose(
                patches.template(colors, weights, *grid), patches.template(guide[0], guide[1], *grid) if guide else None
            )
            x, y = patches.align(colors, weights, members, flat, source.colors, x, y, source.cell // 2 + 1)
            places = flat + np.array([x, y], np.float32)
            patch = _cut(source.colors, places, cv2.INTER_CUBIC)
            taken = patches.sew(colors, weights, locked, members, flat, fit, patch, source.radius)
            if source.maps is not None:
                patches.lay_maps(maps, normals, members, frame, taken, _cut(source.maps, places, cv2.INTER_LINEAR))
    return torch.from_numpy(np.hstack([colors, maps]) if maps.size else colors).to(texels.positions)
