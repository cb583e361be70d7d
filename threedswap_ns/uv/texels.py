"""Where on the surface each texel lies. Work done by position, not by UV, crosses seams without a trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numba
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, Shaped
from numpy import ndarray
from torch import Tensor

from threedswap_ns.uv.binding import gutter_for
from threedswap_ns.uv.mesh import Surface
from threedswap_ns.uv.triangles import barycentric_maps, fill_triangles

_PIECE = 2**16
"""Rows that are worked on together. Their intermediate values stay in the cache, and take no memory to speak of."""
_BUMP_REACH = 3
"""Edges over which normals are smoothed."""
_COLLAPSED = 0.05
"""A gutter is not continued along a direction that the UV map shrinks to under this share of the other."""


def in_pieces(function: Callable[..., Tensor], *columns: Shaped[Tensor, "k ..."]) -> Shaped[Tensor, "k ..."]:
    """`function(*columns)`, for one that treats each row by itself."""
    if len(columns[0]) <= _PIECE or columns[0].is_cuda:
        return function(*columns)
    result = function(*(column[:1] for column in columns))
    result = result.new_empty(len(columns[0]), *result.shape[1:])
    for target, *pieces in zip(*(values.split(_PIECE) for values in (result, *columns)), strict=True):
        target.copy_(function(*pieces))
    return result


@numba.njit(cache=True, nogil=True)
def _place(
    places: ndarray, inner: ndarray, size: int, owners: ndarray, maps: ndarray, corners: ndarray, steps: ndarray
) -> tuple[ndarray, ndarray]:
    """The shares and the position of each place, from the `inner` one that is nearest to it on a chart."""
    shares, positions = np.empty((len(places), 3), np.float32), np.empty((len(places), 3), np.float32)
    for k in range(len(places)):
        face, x, y, total = owners[k], inner[k] % size, inner[k] // size, 0.0
        for c in range(3):
            shares[k, c] = min(
                1.0, max(0.0, maps[face, c, 0] * (x + 0.5) + maps[face, c, 1] * (y + 0.5) + maps[face, c, 2])
            )
            total += shares[k, c]
        for c in range(3):
            shares[k, c] /= total
        for axis in range(3):
            value = steps[face, axis, 0] * (places[k] % size - x) + steps[face, axis, 1] * (places[k] // size - y)
            for c in range(3):
                value += shares[k, c] * corners[face, c, axis]
            positions[k, axis] = value
    return shares, positions


@dataclass(frozen=True, eq=False)
class Texels:
    """The texels of the charts and of their gutters, as a flat list. A gutter continues its chart past the seam."""

    surface: Surface
    size: int
    places: Int[Tensor, "k"]
    """In the flattened image."""
    nearest: Int[Tensor, "size*size"]
    """For every place in the image, a texel of the list."""
    corners: Int[Tensor, "k 3"]
    shares: Float[Tensor, "k 3"]
    positions: Float[Tensor, "k 3"]

    @staticmethod
    def of(surface: Surface, size: int, device: torch.device) -> Texels:
        owners, jacobians = fill_triangles(surface.uvs * size, size, size)[0], surface.smooth_jacobians * size
        gap, inner = cv2.distanceTransformWithLabels(
            (owners < 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        kept = gap.ravel() <= gutter_for(surface) * np.median(np.linalg.norm(jacobians, axis=-1)) + 1
        del gap
        # OpenCV numbers the charts' own texels from one, in reading order.
        inner = np.flatnonzero(owners >= 0).astype(np.int32)[inner.ravel() - 1]
        places, nearest = np.flatnonzero(kept).astype(np.int32), kept.cumsum(dtype=np.int32) - 1
        nearest[~kept] = nearest[inner[~kept]]
        inner = inner[kept]
        owners = owners.ravel()[inner]
        maps, steps = barycentric_maps(surface.uvs * size), np.linalg.pinv(jacobians, _COLLAPSED)
        arrays = places, nearest, surface.faces.astype(np.int32)[owners]
        arrays += _place(places, inner, size, owners, maps, surface.corners, steps)
        return Texels(surface, size, *(torch.from_numpy(array).to(device) for array in arrays))

    @cached_property
    def width(self) -> float:
        """Of a typical texel, in the world."""
        return 1 / float(self.size * np.median(np.linalg.norm(self.surface.smooth_jacobians, axis=-1)))

    @cached_property
    def normals(self) -> Float[Tensor, "k 3"]:
        return self._unit(torch.from_numpy(self.surface.normals))

    @cached_property
    def smooth_normals(self) -> Float[Tensor, "k 3"]:
        """Without the surface's small bumps."""
        return self._unit(self.blur(torch.from_numpy(self.surface.normals), _BUMP_REACH))

    def _unit(self, directions: Float[Tensor, "v 3"]) -> Float[Tensor, "k 3"]:
        values = self.from_vertices(directions)
        return F.normalize(values, dim=-1, out=values)

    @property
    def on_host(self) -> tuple[Float[np.ndarray, "k 3"], Float[np.ndarray, "k 3"]]:
        """The positions, in texels, and the smooth normals."""
        return (self.positions / self.width).cpu().numpy(), self.smooth_normals.cpu().numpy()

    def grid(self, side: int) -> Int[Tensor, "side side"]:
        """A texel of the list for each pixel of a smaller image."""
        if side == self.size:
            return self.nearest.view(side, side)
        lines = ((torch.arange(side, device=self.nearest.device) + 0.5) * self.size / side).long()
        return self.nearest.view(self.size, -1)[lines][:, lines]

    def uvs(self, places: Int[Tensor, "n"]) -> Float[Tensor, "n 2"]:
        return (torch.stack([places % self.size, places // self.size], 1) + 0.5) / self.size

    def from_vertices(self, values: Float[Tensor, "v c"], rows: Tensor | slice = slice(None)) -> Float[Tensor, "k c"]:
        table = values.to(self.shares).contiguous()
        return in_pieces(
            lambda corners, shares: F.embedding_bag(corners, table, per_sample_weights=shares, mode="sum"),
            self.corners[rows],
            self.shares[rows],
        )

    def to_vertices(self, values: Float[Tensor, "k c"]) -> Float[Tensor, "v c"]:
        """Each texel's value shared among its face's corners, and summed."""
        starts, shape = np.arange(0, 3 * len(values) + 1, 3, dtype=np.int32), (len(self.surface.vertices), len(values))
        sharing = scipy.sparse.csc_array(
            (self.shares.cpu().numpy().ravel(), self.corners.cpu().numpy().ravel(), starts), shape
        )
        return torch.from_numpy(sharing @ values.cpu().numpy()).to(values)

    def from_image(self, image: Float[Tensor, "size size c"]) -> Float[Tensor, "k c"]:
        return image.reshape(self.size**2, -1).index_select(0, self.places)

    def to_image(self, values: Float[Tensor, "k c"]) -> Float[Tensor, "size size c"]:
        """The space between the gutters takes the colour of the nearest chart."""
        return values.index_select(0, self.nearest).view(self.size, self.size, -1)

    def spread(
        self, values: Float[Tensor, "k c"], weights: Float[Tensor, "k"], reach: float = 1.0
    ) -> Float[Tensor, "v c"]:
        """At the vertices: `values` blurred over `reach` edges where they have weight, and carried on elsewhere."""
        sums = self.to_vertices(torch.cat([values * weights[:, None], weights[:, None]], 1)).double().cpu().numpy()
        sums *= len(sums) / len(values)
        return torch.from_numpy(self.surface.diffuse(sums[:, :-1], sums[:, -1], reach)).to(values)

    def blur(self, values: Float[Tensor, "v c"], reach: float) -> Float[Tensor, "v c"]:
        """Values at the vertices, blurred over `reach` edges."""
        return torch.from_numpy(self.surface.diffuse(values.double().cpu().numpy(), np.ones(len(values)), reach)).to(
            values
        )
