"""A triangle mesh, and the same with UVs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import igl
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.sparse.linalg import splu

from threedswap_ns.arrays import unit

_STIFFNESS = 0.3
"""Times a blur's reach squared, the weight of the Laplacian that blurs about that far."""


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Float[ndarray, "v 3"]
    faces: Int[ndarray, "f 3"]
    """Anticlockwise from outside."""

    @cached_property
    def corners(self) -> Float[ndarray, "f 3 3"]:
        return self.vertices[self.faces]

    @cached_property
    def centres(self) -> Float[ndarray, "f 3"]:
        return self.corners.mean(1)

    @cached_property
    def area_vectors(self) -> Float[ndarray, "f 3"]:
        return np.cross(self.corners[:, 1] - self.corners[:, 0], self.corners[:, 2] - self.corners[:, 0]) / 2

    @cached_property
    def areas(self) -> Float[ndarray, "f"]:
        return np.linalg.norm(self.area_vectors, axis=-1)

    @cached_property
    def incidence(self) -> scipy.sparse.csr_array:
        """Vertices by faces."""
        faces = np.arange(len(self.faces)).repeat(3)
        shape = len(self.vertices), len(self.faces)
        return scipy.sparse.csr_array((np.ones(len(faces)), (self.faces.ravel(), faces)), shape=shape)

    @cached_property
    def normals(self) -> Float[ndarray, "v 3"]:
        return unit(self.incidence @ self.area_vectors)

    @cached_property
    def laplacian(self) -> scipy.sparse.csr_array:
        """Of the graph of edges."""
        return scipy.sparse.csgraph.laplacian(
            scipy.sparse.csr_array(igl.adjacency_matrix(self.faces), dtype=float)
        ).tocsr()

    @cached_property
    def neighbours(self) -> Int[ndarray, "f 3"]:
        """The face across the edge from corner k to corner k + 1, or -1."""
        return igl.triangle_triangle_adjacency(self.faces)[0]

    def diffuse(self, sums: Float[ndarray, "v c"], weights: Float[ndarray, "v"], reach: float) -> Float[ndarray, "v c"]:
        """`sums` / `weights`, blurred over `reach` edges where the weight is one, and carried on where it is none."""
        # A part with no weight at all takes the mean of the rest.
        mean, doubt = sums.sum(0) / max(weights.sum(), 1e-12), 1e-7
        system = scipy.sparse.diags_array(weights + doubt) + _STIFFNESS * reach**2 * self.laplacian
        solver = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return np.ascontiguousarray(solver.solve(sums + doubt * mean))

    def part(self, chosen: Bool[ndarray, "f"] | Int[ndarray, "some"]) -> Mesh:
        """Those faces, in their order, cut apart wherever they meet only at a vertex."""
        used, faces = np.unique(self.faces[chosen], return_inverse=True)
        faces, origins = igl.split_nonmanifold(faces.reshape(-1, 3))
        return Mesh(self.vertices[used[origins]], faces)

    def jacobians(self, uvs: Float[ndarray, "f 3 2"]) -> Float[ndarray, "f 2 3"]:
        """For each face, the gradients along it of values given at its corners."""
        opposite = np.roll(self.corners, 1, 1) - np.roll(self.corners, -1, 1)
        scale = self.area_vectors / np.maximum(2 * self.areas**2, 1e-60)[:, None]
        return uvs.transpose(0, 2, 1) @ np.cross(scale[:, None], opposite)


@dataclass(frozen=True, eq=False)
class Surface(Mesh):
    """The object's mesh, cut into charts that lie apart in a square texture."""

    uvs: Float[ndarray, "f 3 2"]
    """(0, 0) is the texture's top left corner and (1, 1) its bottom right."""
    charts: Int[ndarray, "f"]
    foot: Bool[ndarray, "f"] | None = None
    """The faces that the object stands on."""
    guessed: Bool[ndarray, "f"] | None = None
    """Those that only close it, where no photo saw."""

    @cached_property
    def contact(self) -> Bool[ndarray, "f"]:
        """The faces at which the object may meet other things. In a mesh that is open, they are its rim."""
        return np.any([part for part in ((self.neighbours < 0).any(1), self.foot, self.guessed) if part is not None], 0)

    def beside(self, chosen: Bool[ndarray, "f"]) -> Bool[ndarray, "f"]:
        """The faces that share a vertex with any of those."""
        return self.incidence.T @ (self.incidence @ chosen) > 0

    @cached_property
    def seamed(self) -> Mesh:
        """The same faces, with a vertex of their own for each chart that meets at one."""
        keys, faces = np.unique(self.charts[:, None] * len(self.vertices) + self.faces, return_inverse=True)
        return Mesh(self.vertices[keys % len(self.vertices)], faces.reshape(-1, 3))

    @cached_property
    def smooth_jacobians(self) -> Float[ndarray, "f 2 3"]:
        """Averaged over the surrounding faces of the same chart, so that they hold some way beyond the face."""
        around = self.seamed.incidence.T @ self.seamed.incidence
        total = around @ (self.jacobians(self.uvs).reshape(-1, 6) * self.areas[:, None])
        return (total / np.maximum(around @ self.areas, 1e-30)[:, None]).reshape(-1, 2, 3)
