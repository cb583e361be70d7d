"""A UV map for any topology: few charts, each upright, packed with gutters."""

import numpy as np
import xatlas
from jaxtyping import Float
from numpy import ndarray

from threedswap_ns.progress import Progress
from threedswap_ns.uv.charts import cut_into_charts
from threedswap_ns.uv.mesh import Mesh, Surface


def _upright(chart: Mesh, uvs: Float[ndarray, "f 3 2"]) -> Float[ndarray, "f 3 2"]:
    """Turned so that the world's up is the image's, and with y down."""
    x, y = (chart.jacobians(uvs) * chart.areas[:, None, None]).sum(0) @ [0, 1e-3, 1]
    angle = np.arctan2(x, y)
    turned = uvs @ np.array([[np.cos(angle), -np.sin(angle)], [-np.sin(angle), -np.cos(angle)]])
    return turned - turned.min((0, 1))


def unwrap_atlas(mesh: Mesh, texel: float, gutter: float, progress: Progress) -> tuple[Surface, int]:
    """The surface and its texture's side. `texel` and `gutter`, the margin round each chart, are world lengths."""
    charts = cut_into_charts(mesh, gutter, progress)
    order = np.concatenate([faces for faces, _ in charts])
    labels = np.repeat(np.arange(len(charts)), [len(faces) for faces, _ in charts])
    points, triangles, count = [], [], 0
    for faces, flat in charts:
        unique, inverse = np.unique(_upright(mesh.part(faces), flat.uvs).reshape(-1, 2), axis=0, return_inverse=True)
        points.append(unique)
        triangles.append(inverse.reshape(-1, 3) + count)
        count += len(unique)
    # Packing on a grid of a third of a gutter is quick, and close enough.
    cell, packer, options = gutter / 3, xatlas.Atlas(), xatlas.PackOptions()
    flat_points, indices = np.concatenate(points) / cell, np.concatenate(triangles)
    # xatlas skips triangles of tiny area, so it is given large ones and told to shrink them.
    packer.add_uv_mesh(
        (flat_points * 64).astype(np.float32), indices.astype(np.uint32), labels.astype(np.uint32)[:, None]
    )
    options.texels_per_unit, options.padding, options.bruteForce = 1 / 64, 3, True
    options.rotate_charts = options.rotate_charts_to_axis = False
    packer.generate(pack_options=options)
    _, packed_faces, packed = packer[0]
    placed = packed[packed_faces] * [packer.width, packer.height]
    # xatlas stretches each chart to whole cells. Only its shift is taken.
    uvs = flat_points[indices]
    for label in range(len(charts)):
        uvs[labels == label] += np.median((placed - uvs)[labels == label], axis=(0, 1))
    uvs = (uvs - uvs.min((0, 1))) * cell + gutter
    side = 64 * int(np.ceil((uvs.max() + gutter) / texel / 64))
    used, faces = np.unique(mesh.faces[order], return_inverse=True)
    return Surface(mesh.vertices[used], faces.reshape(-1, 3), uvs / (uvs.max() + gutter), labels), side
