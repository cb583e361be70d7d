"""Which part of the object is in the way of each ray."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.uv.mesh import Mesh

_LIFT = 0.7
"""In edges of the mesh: how far off the surface a ray starts, so that a bump does not shade itself."""


class Occluder:
    def __init__(self, mesh: Mesh) -> None:
        from embreex import mesh_construction, rtcore_scene

        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32))
        self._corners = torch.from_numpy(np.append(mesh.faces[:, 0], -1).astype(np.int32))
        self._lift = _LIFT * float(np.sqrt(2 * mesh.areas.mean()))

    def blockers(
        self, points: Float[Tensor, "n 3"], normals: Float[Tensor, "n 3"], directions: Float[Tensor, "d 3"]
    ) -> Int[Tensor, "n d"]:
        """A vertex of the face that each ray meets. -1 if it meets none, or starts away from its normal."""
        ray, point = (directions @ normals.T > 0).nonzero().T
        faces = self._scene.run((points + self._lift * normals)[point].numpy(), directions[ray].numpy())
        found = torch.full((len(points), len(directions)), -1, dtype=torch.int32)
        return found.index_put_((point, ray), self._corners[torch.from_numpy(faces).long()])
