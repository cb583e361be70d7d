"""Cut a mesh into few charts that lie flat: start from small patches, and join neighbours while they still do."""

import heapq
from collections import defaultdict

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from threedswap_ns.arrays import unit
from threedswap_ns.progress import Progress
from threedswap_ns.uv.flatten import Flat, flatten
from threedswap_ns.uv.mesh import Mesh

Chart = tuple[Int[ndarray, "f"], Flat]
"""Faces, and how they lie flat."""

_PATCHES, _FEWEST_PATCH_FACES = 100, 20
_TURN_COST = 0.08
"""What a turn of one radian between faces counts for, in the square root of the mesh's area."""
_SMALL_FIRST, _CREASE_AVERSION = 0.25, 2
"""A merge's merit falls with the area to the first power, and with the second times a border's concavity."""
_PINCH = 0.7
"""In gutters: how much nearer two places of a rim may be when flat than on the surface."""
_STRAIN, _PATCH_STRAIN, _OVERLAP = 0.03, 0.1, 0.002
"""Shares of a chart's area."""
_SLIVER = np.array([[[0, 0], [0.1, 0], [0, 0.1]]])
"""The chart of a face that is too thin to flatten, in the width of a usual one."""


def _face_graph(mesh: Mesh) -> scipy.sparse.coo_array:
    """Faces are far apart where the surface turns between them, so that patches end at creases."""
    first, edge = np.nonzero(mesh.neighbours >= 0)
    second, normals = mesh.neighbours[first, edge], unit(mesh.normals[mesh.faces].sum(1))
    length = np.linalg.norm(mesh.centres[first] - mesh.centres[second], axis=1) / np.sqrt(mesh.areas.sum())
    cost = length + _TURN_COST * np.linalg.norm(normals[first] - normals[second], axis=1) + 1e-9
    return scipy.sparse.coo_array(
        (cost, (first.astype(np.int32), second.astype(np.int32))), shape=(len(mesh.faces),) * 2
    )


def _patches(mesh: Mesh, count: int) -> list[Int[ndarray, "f"]]:
    """Connected groups of faces around seeds that are far apart."""
    edges = _face_graph(mesh)
    graph, labels, nearest = edges.tocsr(), np.zeros(len(mesh.faces), int), np.full(len(mesh.faces), np.inf)
    seed = int(np.nan_to_num(dijkstra(graph, indices=0), posinf=0).argmax())
    for label in range(count):
        distance = dijkstra(graph, indices=seed, limit=nearest.max())
        labels[distance < nearest] = label
        nearest = np.minimum(nearest, distance)
        seed = int(nearest.argmax())
    if count > 2:
        # A face with two neighbours in another patch is a tooth on the border.
        for _ in range(2):
            a, b, c = np.where(mesh.neighbours >= 0, labels[mesh.neighbours], labels[:, None]).T
            labels = np.where((a == b) | (a == c), a, np.where(b == c, b, labels))
    edges.data *= labels[edges.row] == labels[edges.col]
    edges.eliminate_zeros()
    pieces, labels = connected_components(edges, directed=False)
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=pieces).cumsum()[:-1])


def _flat_patches(mesh: Mesh) -> list[Chart]:
    waiting, done = _patches(mesh, min(_PATCHES, max(2, len(mesh.faces) // _FEWEST_PATCH_FACES))), []
    while waiting:
        faces = waiting.pop()
        part = mesh.part(faces)
        flat = flatten(part)
        if flat is not None and (len(faces) == 1 or (flat.strained <= _PATCH_STRAIN and flat.overlapped <= _OVERLAP)):
            done.append((faces, flat))
        elif len(faces) > 1:
            waiting += [faces[half] for half in _patches(part, 2)]
        else:
            done.append((faces, Flat(_SLIVER * np.sqrt(mesh.areas.mean()), 1.0, 0.0)))
    return done


def pinches(chart: Mesh, uvs: Float[ndarray, "f 3 2"], gutter: float) -> int:
    """Pairs of places on the rim that lie within a gutter when flat, but not on the surface. Paint would cross."""
    rim = chart.neighbours < 0
    flat, points = uvs[rim], chart.corners[rim]
    a, b = KDTree(flat).query_pairs(gutter, output_type="ndarray").T
    gaps = np.linalg.norm(points[a] - points[b], axis=1) - np.linalg.norm(flat[a] - flat[b], axis=1)
    return int((gaps > _PINCH * gutter).sum())


def cut_into_charts(mesh: Mesh, gutter: float, progress: Progress) -> list[Chart]:
    """Every face is in one chart."""
    charts = dict(enumerate(_flat_patches(mesh)))
    labels = np.full(len(mesh.faces), -1)
    for label, (faces, _) in charts.items():
        labels[faces] = label
    first, edge = np.nonzero((mesh.neighbours >= 0) & (labels[mesh.neighbours] != labels[:, None]))
    second = mesh.neighbours[first, edge]
    # A seam is least seen in a hollow, so a concave border counts for less as a reason to join.
    normals = unit(mesh.area_vectors)
    concave = ((normals[first] - normals[second]) * unit(mesh.centres[second] - mesh.centres[first])).sum(1)
    lengths = np.linalg.norm(mesh.corners[first, edge] - mesh.corners[first, (edge + 1) % 3], axis=1)
    borders: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for a, b, length in zip(
        labels[first], labels[second], lengths * np.exp(-_CREASE_AVERSION * concave.clip(0)), strict=True
    ):
        if min(a, b) >= 0:
            borders[int(a)][int(b)] += length
    areas = {label: mesh.areas[faces].sum() for label, (faces, _) in charts.items()}
    pinched = {label: pinches(mesh.part(faces), flat.uvs, gutter) for label, (faces, flat) in charts.items()}

    def offer(a: int, b: int) -> tuple[float, int, int]:
        """Small charts with long shared borders go first, which keeps charts round."""
        return -borders[a][b] / (min(areas[a], areas[b]) ** 0.5 * (areas[a] + areas[b]) ** _SMALL_FIRST), a, b

    queue = sorted(offer(a, b) for a in list(borders) for b in borders[a] if a < b)
    start = joined = len(charts)
    while queue:
        _, a, b = heapq.heappop(queue)
        if a not in charts or b not in charts:
            continue
        progress("Cutting charts", 1 - len(charts) / start)
        faces = np.concatenate([charts[a][0], charts[b][0]])
        flat = flatten(part := mesh.part(faces))
        before = (charts[a][1].strained * areas[a] + charts[b][1].strained * areas[b]) / (areas[a] + areas[b])
        if flat is None or flat.strained > max(_STRAIN, before) or flat.overlapped > _OVERLAP:
            # What these two grow into would fail as well, and trying it is the slow part.
            borders[a][b] = borders[b][a] = -np.inf
            continue
        pinched[joined] = pinches(part, flat.uvs, gutter)
        if pinched[joined] > pinched[a] + pinched[b]:
            continue
        del charts[a], charts[b]
        charts[joined], areas[joined] = (faces, flat), areas[a] + areas[b]
        for other, length in [*borders[a].items(), *borders[b].items()]:
            if other in charts:
                borders[joined][other] += length
                borders[other][joined] += length
        for other in borders[joined]:
            if borders[joined][other] > 0:
                heapq.heappush(queue, offer(joined, other))
        joined += 1
    return list(charts.values())
