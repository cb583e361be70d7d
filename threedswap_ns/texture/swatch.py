"""A flat piece of material to cut patches from: a photo of one, or the part of the object that a reference shows."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.sparse.linalg import splu

from threedswap_ns.arrays import unit
from threedswap_ns.texture.courses import steepness
from threedswap_ns.uv.mesh import Mesh
from threedswap_ns.uv.quality import distortion
from threedswap_ns.uv.triangles import barycentric_maps, fill_triangles

_NODES = 12_000
"""About how many pixels of a view are solved for, to lay it flat."""
_LARGEST = 2048
"""A swatch's longest side."""
_SOLID, FAINTEST = 0.9, 0.02
"""A material is used where its alpha is the first times its greatest, as a layer may be faded, and over the second."""
_MOST_STRETCH, _DENSITIES = 1.7, (0.55, 1.8)
"""A part of a view that is laid flat within these is true to its shape."""
_DISTORTION_BLUR, _LEAST_TRUE = (9, 9), 0.3
"""Texels over which distortion is averaged, and the share that must be true to shape for the rest to be left out."""
_TOP_WEIGHT, _TOP_POWER = 3, 16
"""`right` outweighs the level direction by the first times the normal's height to the second."""
_LONGEST_EDGE, _JUMP = 3, 4
"""A jump in depth: an edge over the first times the median, or a bend of over the second, in pixels, once flat."""
_LEAST_TILT_DIVISOR = 0.1
"""Bounds the tilt of the camera's right where a normal points away from it."""
_ANCHOR, _SPREAD = 1e-6, 1.5
"""Separate pieces are held by the first weight to where the view has them, times the second so that they lie apart."""


@dataclass(frozen=True, eq=False)
class Swatch:
    """One pixel is as wide as one texel."""

    colors: Float[ndarray, "h w 3"]
    usable: Bool[ndarray, "h w"]
    maps: Float[ndarray, "h w 5"] | None = None
    """As a `Material`'s."""

    @staticmethod
    def of_photo(
        photo: Float[ndarray, "h w 3or4"], width: float, degrees: float, maps: Float[ndarray, "h w 5"] | None = None
    ) -> Swatch:
        """The photo made `width` texels wide and turned anticlockwise. Its transparent parts are not used."""
        factor = width / photo.shape[1]
        rows, columns = (min(side, max(2, int(_LARGEST / factor))) for side in photo.shape[:2])
        top, left = (photo.shape[0] - rows) // 2, (photo.shape[1] - columns) // 2
        size = max(8, round(columns * factor)), max(8, round(rows * factor))
        turn = cv2.getRotationMatrix2D(((size[0] - 1) / 2, (size[1] - 1) / 2), degrees, 1)
        grown = np.ceil(np.abs(turn[:, :2]) @ size - 1e-6).astype(int)
        turn[:, 2] += (grown - size) / 2

        def scaled(image: ndarray) -> ndarray:
            part = image[top : top + rows, left : left + columns]
            return cv2.resize(part, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)

        def turned(image: ndarray) -> ndarray:
            return cv2.warpAffine(image, turn, tuple(grown), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)

        image = scaled(photo)
        opaque = np.ones_like(image[..., 0])
        if image.shape[2] == 4:
            opaque *= image[..., 3] > max(FAINTEST, _SOLID * image[..., 3].max())
        if maps is not None:
            maps = np.dstack(
                [turned(scaled(maps[..., :2])) @ turn[:, :2].T.astype(np.float32), turned(scaled(maps[..., 2:]))]
            )
        return Swatch(turned(image[..., :3]).clip(0, 1), cv2.warpAffine(opaque, turn, tuple(grown)) > 0.99, maps)


def grain(
    normals: Float[ndarray, "*n 3"], right: Float[ndarray, "3"]
) -> tuple[Float[ndarray, "*n 3"], Float[ndarray, "*n 3"]]:
    """A material's right and down on the surface: level where it is steep, and along `right` on top."""
    level = np.cross([0.0, 0.0, 1.0], normals)
    along = right - normals * (normals @ right)[..., None]
    along *= np.where((along * level).sum(-1, keepdims=True) < 0, -1, 1)
    across = unit(level + _TOP_WEIGHT * normals[..., 2:] ** _TOP_POWER * along + 1e-6)
    return across, np.cross(across, normals)


def _grid_mesh(points: Float[ndarray, "h w 3"], usable: Bool[ndarray, "h w"]) -> tuple[Mesh, Float[ndarray, "v 2"]]:
    """Triangles between some usable pixels, except across jumps in depth, and each vertex's pixel."""
    step = max(1, round((usable.sum() / _NODES) ** 0.5))
    y, x = np.mgrid[0 : usable.shape[0] : step, 0 : usable.shape[1] : step]
    index = np.arange(x.size).reshape(x.shape)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    faces = np.concatenate([np.stack([a, c, b], -1), np.stack([b, c, d], -1)]).reshape(-1, 3)
    mesh = Mesh(points[y, x].reshape(-1, 3).astype(float), faces[usable[y, x].ravel()[faces].all(1)])
    longest = np.linalg.norm(mesh.corners - np.roll(mesh.corners, 1, 1), axis=-1).max(1, initial=0)
    kept = longest < _LONGEST_EDGE * np.median(longest) if len(longest) else longest > 0
    used, faces = np.unique(mesh.faces[kept], return_inverse=True)
    return Mesh(mesh.vertices[used], faces.reshape(-1, 3)), np.stack([x, y], -1).reshape(-1, 2)[used].astype(float)


def flatten_view(
    image: Float[ndarray, "h w 3"],
    points: Float[ndarray, "h w 3"],
    normals: Float[ndarray, "h w 3"],
    usable: Bool[ndarray, "h w"],
    axes: Float[ndarray, "3 3"],
    level: bool,
) -> Swatch | None:
    """Undo a view's perspective and foreshortening. None if nothing is usable.

    `points` are in texels, and `axes` is the camera's rotation. With `level`, rows follow the world's heights.
    """
    mesh, pixels = _grid_mesh(points, usable)
    if len(mesh.faces) < 8:
        return None
    first, second = mesh.faces.ravel(), np.roll(mesh.faces, -1, 1).ravel()
    facing = unit(normals[pixels[first, 1].astype(int), pixels[first, 0].astype(int)].astype(float))
    edges, (right, _, forward) = mesh.vertices[second] - mesh.vertices[first], axes
    # The camera's own right, tilted with the surface, has no whirl on top of the object as the grain has.
    tilted = (
        right - (facing - forward) * ((facing @ right) / np.maximum(1 - facing @ forward, _LEAST_TILT_DIVISOR))[:, None]
    )
    across, down = grain(facing, right) if level else (tilted, np.cross(tilted, facing))
    wanted = (
        np.stack([(edges * across).sum(1), (edges * down).sum(1)], -1) * np.where(across @ right < 0, -1, 1)[:, None]
    )
    wanted[:, 1] -= level * steepness(facing) * (wanted[:, 1] + edges[:, 2])
    rows, shape = np.tile(np.arange(len(first)), 2), (len(first), len(pixels))
    differences = scipy.sparse.csr_array(
        (np.repeat([-1.0, 1.0], len(first)), (rows, np.concatenate([first, second]))), shape
    )
    spacing = np.median(np.linalg.norm(edges, axis=1) / np.linalg.norm(pixels[second] - pixels[first], axis=1))
    system = differences.T @ differences + _ANCHOR * scipy.sparse.eye_array(len(pixels))
    flat = splu(system.tocsc(), "MMD_AT_PLUS_A").solve(differences.T @ wanted + _ANCHOR * _SPREAD * spacing * pixels)
    corners = (flat - flat.min(0))[mesh.faces]
    width, height = np.minimum(corners.max((0, 1)).astype(int) + 2, 2 * _LARGEST)
    owners, counts = fill_triangles(corners, height, width)
    y, x = np.mgrid[:height, :width] + 0.5
    to_pixels = (pixels[mesh.faces].transpose(0, 2, 1) @ barycentric_maps(corners)).astype(np.float32)[owners]
    source = (to_pixels[..., 0] * x[..., None] + to_pixels[..., 1] * y[..., None] + to_pixels[..., 2]).astype(
        np.float32
    )
    density, stretch = (cv2.blur(values.clip(0, 4)[owners], _DISTORTION_BLUR) for values in distortion(mesh, corners))
    jumps = np.abs(cv2.Laplacian(source, cv2.CV_32F)).max(-1) > _JUMP
    covered = (counts == 1) & ~jumps
    true_to_shape = covered & (stretch < _MOST_STRETCH) & (density > _DENSITIES[0]) & (density < _DENSITIES[1])
    colors = cv2.remap(image, source[..., 0], source[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    chosen = true_to_shape if true_to_shape.sum() > _LEAST_TRUE * covered.sum() else covered
    return Swatch(colors, chosen) if chosen.any() else None
