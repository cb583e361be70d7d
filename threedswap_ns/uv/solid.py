"""Close the surface that the photos saw into a solid, with a flat foot where it stands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy import fft, ndimage
from scipy.spatial import KDTree

from threedswap_ns.arrays import unit
from threedswap_ns.uv.mesh import Mesh

Field = Float[ndarray, "x y z"]

_COARSE, _PADDING = 2, 0.25
"""Winding numbers are found on a grid of cells this many voxels wide, with this share more on each side."""
_SHELL = 5
"""In voxels: how far round what was seen the object may reach, though that encloses nothing, as a leaf does not."""
_ENCLOSURE, _STEEPNESS = 1.0, 10.0
"""Being enclosed counts as views of this weight, and a winding number's excess as this many times its voxels."""
_SURE, _RAGGED = 2.0, 1.8
"""Where the views that found a surface weigh less than the first, it is blurred by up to the second, in voxels."""
_TRIALS, _STEEPEST = 300, 0.85
"""Planes that are tried for the foot, and the least cosine between one's normal and up."""
_ON_PLANE, _MOST_BENEATH, _FEWEST_ON_PLANE = 1.5, 0.006, 20
"""A rim is on a plane within so many voxels. A foot has at most this share of the object beneath it, and this many."""
_GROUND, _MOST_GROUND = 3.0, 0.2
"""The ground is within so many voxels of the foot, and no more than this share of what was seen."""
_SAMPLED = 3000
_UNSEEN, _SOLE = 2.0, 0.4
"""In voxels: from what was seen to what is guessed, and the height under which a point is on the foot."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the views say of each voxel."""

    total: Field
    """Of their weighted distances to any surface, in voxels."""
    weight: Field
    sight: Field
    """The weight of those that found a surface there."""
    share: Field
    """How much that surface is the object's."""


@dataclass(frozen=True, eq=False)
class Plane:
    normal: Float[ndarray, "3"]
    offset: float

    def heights(self, points: Float[ndarray, "*n 3"]) -> Float[ndarray, "*n"]:
        return points @ self.normal - self.offset

    def is_ground(self, mesh: Mesh) -> Bool[ndarray, "f"]:
        """The faces that lie on it and face up, as a shadow does that was taken for the object. All is in voxels."""
        upward = mesh.area_vectors @ self.normal > _STEEPEST * mesh.areas
        ground = upward & (self.heights(mesh.centres) < _GROUND)
        # An object may itself be flat.
        return ground & (mesh.areas[ground].sum() < _MOST_GROUND * mesh.areas.sum())


@dataclass(frozen=True, eq=False)
class Solid:
    mesh: Mesh
    """Closed and manifold."""
    seen: Float[ndarray, "n 3"]
    """Points all over the part of it that the photos saw."""
    foot: Plane | None
    voxel: float

    def placed(self, scale: float, shift: Float[ndarray, "3"]) -> Solid:
        mesh = Mesh(self.mesh.vertices * scale + shift, self.mesh.faces)
        foot = self.foot and Plane(self.foot.normal, self.foot.offset * scale + float(shift @ self.foot.normal))
        return Solid(mesh, self.seen * scale + shift, foot, self.voxel * scale)

    def guessed(self, points: Float[ndarray, "n 3"]) -> Bool[ndarray, "n"]:
        """Which points of the mesh no photo saw."""
        return np.isinf(KDTree(self.seen).query(points, distance_upper_bound=_UNSEEN * self.voxel, workers=-1)[0])

    def on_foot(self, points: Float[ndarray, "n 3"]) -> Bool[ndarray, "n"]:
        heights = self.foot.heights(points) if self.foot else np.full(len(points), np.inf)
        return heights < _SOLE * self.voxel


def find_foot(seen: Mesh) -> Plane | None:
    """The nearly level plane that holds most of the surface's rim, with the object above it. All is in voxels."""
    rim, random = seen.corners[seen.neighbours < 0], np.random.default_rng(0)
    some = seen.centres[:: len(seen.faces) // _SAMPLED + 1]
    low = rim[rim[:, 2] < np.median(some[:, 2])]
    if len(low) < _FEWEST_ON_PLANE:
        return None
    a, b, c = low[random.integers(len(low), size=(3, _TRIALS))]
    normals = unit(np.cross(b - a, c - a))
    normals = np.where(np.abs(normals[:, 2:]) > _STEEPEST, normals * np.sign(normals[:, 2:]), [0, 0, 1])
    offsets = (normals * a).sum(1)
    held = np.abs(low @ normals.T - offsets) < _ON_PLANE
    counts = held.sum(0) * ((some @ normals.T - offsets < -_ON_PLANE).mean(0) < _MOST_BENEATH)
    best = counts.argmax()
    if counts[best] < _FEWEST_ON_PLANE:
        return None
    return Plane(normals[best], float(np.mean(low[held[:, best]] @ normals[best])))


def _winding_numbers(seen: Mesh, shape: tuple[int, ...]) -> Field:
    """One inside a closed surface and zero outside, and smooth across its holes. They solve Poisson's equation."""
    margin = int(_PADDING * max(shape) / _COARSE)
    cells = [fft.next_fast_len(side // _COARSE + 1 + 2 * margin, True) for side in shape]
    places = np.ravel_multi_index(tuple((seen.centres // _COARSE).astype(int).T + margin), cells, "clip")
    waves = np.meshgrid(*map(fft.fftfreq, cells[:2]), fft.rfftfreq(cells[2]), indexing="ij", sparse=True)
    divergence = sum(
        1j * np.sin(2 * np.pi * wave) * fft.rfftn(np.bincount(places, flux, np.prod(cells)).reshape(cells).astype("f"))
        for wave, flux in zip(waves, seen.area_vectors.T / _COARSE**2, strict=True)
    )
    laplacian = sum(2 - 2 * np.cos(2 * np.pi * wave) for wave in waves)
    numbers = fft.irfftn((divergence / np.maximum(laplacian, 1e-9)).astype("F"), cells)
    numbers -= np.median(numbers[0])
    for axis, side in enumerate(shape):
        within = numbers.take(margin + np.arange(side) // _COARSE, axis)
        numbers = ndimage.uniform_filter1d(within, _COARSE + 1, axis)
    return numbers


def solid_field(seen: Mesh, evidence: Evidence, foot: Plane | None) -> Field:
    """Negative inside the object, and in voxels near its surface. `seen` is the part that the views found."""
    winding, near = _winding_numbers(seen, evidence.weight.shape), np.zeros_like(evidence.weight)
    near[tuple(seen.vertices.round().astype(int).T)] = 1
    shell = np.minimum(ndimage.uniform_filter(ndimage.maximum_filter(near, _SHELL), 3), evidence.share)
    enclosed = np.clip(_STEEPNESS * (0.5 - winding), -_SHELL / 2, 0)
    distance = (evidence.total + _ENCLOSURE * enclosed) / (evidence.weight + _ENCLOSURE)
    field = np.maximum(distance, np.minimum(_STEEPNESS * (0.5 - winding), _SHELL * (0.5 - shell)))
    field = field.clip(-_SHELL / 2, _SHELL / 2)
    # Where few views agree, the field is ragged and full of tunnels.
    sure = np.clip(ndimage.maximum_filter(evidence.sight, 3) / _SURE, 0, 1)
    field += (1 - sure) * (ndimage.gaussian_filter(field, _RAGGED, truncate=2) - field)
    if foot:
        x, y, z = (np.float32(foot.normal[axis]) * np.indices(field.shape, "f", True)[axis] for axis in range(3))
        np.maximum(field, foot.offset - x - y - z, out=field)
    return field
