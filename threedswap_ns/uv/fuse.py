"""Fuse the surfels' median depth into an even mesh of the object."""

from collections.abc import Sequence

import igl
import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.ndimage import gaussian_filter, map_coordinates
from skimage.measure import marching_cubes
from torch import Tensor

from threedswap_ns.arrays import unit
from threedswap_ns.errors import UserError
from threedswap_ns.progress import Progress
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real
from threedswap_ns.raster.render import Surfels, pack_camera, render
from threedswap_ns.raster.vectors import dot, plus, to_camera
from threedswap_ns.uv.mesh import Mesh

_VOXEL_PIXELS, _MOST_VOXELS = 2.0, 8e6
"""A voxel's width in pixels, unless that makes too many."""
_BAND = 3.0
"""Voxels on each side of the surface in which a view's depth counts."""
_GRAZING, _EMPTY_WEIGHT = np.float32(0.15), np.float32(0.3)
"""The least cosine that weighs a view, and the weight of a view that sees through a voxel."""
_FAR_AHEAD = np.float32(3)
"""In bands along the ray. A voxel this far before the surface is empty, however slanted that is."""
_SMALLEST_PART, _SLIVER = 0.01, 1e-3
"""A piece under the first share of the area is dropped, and so is a face under the second share of the mean."""
_SMOOTHING, _FILLING, _FILLING_SHARE = 0.6, 2.5, 0.02
"""The deviations, in voxels, of the field's blur and of the fainter one that fills what no view saw."""
_LEAST_WEIGHT = 2e-3
"""A voxel with less has not been seen."""
_BOUNDS_VIEWS, _CLEARLY_OBJECT, _STRAYS, _MARGIN = 16, 0.8, 0.002, 0.08
"""The volume holds what these views clearly show as the object, less a share of strays, with a margin of its size."""
_FEWEST_POINTS, _FEWEST_FACES = 10, 20
_RELAXATIONS, _RELAXATION = 3, 0.6
"""How often, and how far, each vertex moves toward the middle of its neighbours."""
_FACED, _LEAST_FACED = (0.1, 0.4), 0.05
"""The cosines between which a vertex goes from being guessed to being seen, and the least hold that one has."""
_NORMAL_REACH, _SMOOTHING_REACH = 4, 0.45
"""In edges."""
EMPTY_SELECTION = "The selection holds no surface. Choose the object with `box`, `text` or `masks`."


@inlined
def _integrate(
    column: int, volume: Array, planes: Array, camera: Array, corner: Array, voxel: Real, band: Real
) -> None:
    """Add one view to a column of voxels: weighted distance, weight, weighted mask and weight near a surface."""
    i, j = column // volume.shape[1], column % volume.shape[1]
    base = to_camera(camera, (corner[0] + np.float32(i) * voxel, corner[1] + np.float32(j) * voxel, corner[2]))
    base, step = plus(base, (camera[3], camera[7], camera[11]), ONE), to_camera(camera, (ZERO, ZERO, voxel))
    height, width = np.float32(planes.shape[1]), np.float32(planes.shape[2])
    for k in range(volume.shape[2]):
        p = plus(base, step, np.float32(k))
        x, y = p[0] / p[2] * camera[at.FX] + camera[at.CX], p[1] / p[2] * camera[at.FY] + camera[at.CY]
        if not (p[2] > at.NEAR and ZERO <= x < width and ZERO <= y < height):
            continue
        row, pixel = int(y), int(x)
        ahead = (planes[at.MEDIAN, row, pixel] - p[2]) / band if planes[at.ALPHA, row, pixel] > HALF else ONE / _GRAZING
        if ahead <= -ONE - ONE:
            continue
        normal = planes[at.NORMAL, row, pixel], planes[at.NORMAL + 1, row, pixel], planes[at.NORMAL + 2, row, pixel]
        facing = max(abs(dot(normal, p)) / p[2], _GRAZING)
        distance, weight = ahead * facing, facing * min(ONE + ahead * HALF, ONE)
        if distance >= ONE or ahead > _FAR_AHEAD:
            distance, weight = ONE, _EMPTY_WEIGHT
        elif abs(distance) < HALF:
            volume[i, j, k, 2] += weight * planes[at.MASK, row, pixel] / planes[at.ALPHA, row, pixel]
            volume[i, j, k, 3] += weight
        volume[i, j, k, 0] += weight * max(distance, -ONE)
        volume[i, j, k, 1] += weight


def _ratio(total: Float[ndarray, "x y z"], weight: Float[ndarray, "x y z"]) -> tuple[ndarray, ndarray]:
    """A weighted mean, slightly smoothed and carried a few voxels into what no view saw, and its weight."""
    total, weight = (
        gaussian_filter(field, _SMOOTHING) + _FILLING_SHARE * gaussian_filter(field, _FILLING, truncate=2)
        for field in (total, weight)
    )
    return total / np.maximum(weight, 1e-9), weight


def _object_bounds(surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera]) -> Float[Tensor, "2 3"]:
    seen = []
    for camera in cameras[:: max(1, len(cameras) // _BOUNDS_VIEWS)]:
        picture = render(surfels, camera, labels=labels, sh_degree=0)
        seen.append(camera.unproject(picture.depth)[picture.mask > _CLEARLY_OBJECT][::7])
    points = torch.cat(seen)
    if len(points) < _FEWEST_POINTS:
        raise UserError(EMPTY_SELECTION)
    low, high = points.quantile(points.new_tensor([_STRAYS, 1 - _STRAYS]), dim=0)
    margin = _MARGIN * (high - low).max()
    return torch.stack([low - margin, high + margin])


def _main_parts(mesh: Mesh) -> Mesh:
    _, parts = igl.facet_components(mesh.faces)
    areas = np.bincount(parts, mesh.areas)
    return mesh.part(areas[parts] >= _SMALLEST_PART * areas.sum())


@torch.no_grad()
def fuse(
    surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera], pixel: float, progress: Progress
) -> Mesh:
    """The surface labelled as the object, open where no camera saw it. `pixel` is a pixel's width there."""
    low, high = _object_bounds(surfels, labels, cameras)
    voxel = max(_VOXEL_PIXELS * pixel, (float((high - low).prod()) / _MOST_VOXELS) ** (1 / 3))
    volume = low.new_zeros(*((high - low) / voxel).ceil().int().clamp(min=4).tolist(), 4)
    for done, camera in enumerate(cameras):
        progress("Fusing the surface", done / len(cameras))
        planes = render(surfels, camera, labels=labels, sh_degree=0).planes
        launch(
            _integrate,
            volume.shape[0] * volume.shape[1],
            volume,
            planes,
            pack_camera(camera),
            low,
            voxel,
            _BAND * voxel,
        )
    fields = volume.permute(3, 0, 1, 2).contiguous().cpu().numpy()
    (distance, weight), (share, _) = _ratio(*fields[:2]), _ratio(*fields[2:])
    if distance.min() >= 0:
        raise UserError(EMPTY_SELECTION)
    vertices, faces, *_ = marching_cubes(distance, 0, allow_degenerate=False)
    known = map_coordinates((weight > _LEAST_WEIGHT).astype(np.float32), vertices.T, order=1) > 0.999
    sound = known & (map_coordinates(weight, vertices.T, order=1) > _LEAST_WEIGHT)
    chosen = sound[faces].all(1) & (map_coordinates(share, vertices.T, order=1)[faces].mean(1) > 0.5)
    if chosen.sum() < _FEWEST_FACES:
        raise UserError(EMPTY_SELECTION)
    return _main_parts(Mesh(vertices.astype(float) * voxel + low.cpu().numpy(), faces.astype(np.int64)).part(chosen))


def remesh(mesh: Mesh, faces: int) -> Mesh:
    """The same surface in no more than about `faces` triangles of like size."""
    even = mesh
    if faces < len(mesh.faces):
        even = Mesh(*igl.decimate(np.asfortranarray(mesh.vertices), np.asfortranarray(mesh.faces, np.int32), faces)[:2])
        even = Mesh(np.ascontiguousarray(even.vertices), np.ascontiguousarray(even.faces))
    vertices, inner = even.vertices, ~np.asarray(igl.is_border_vertex(even.faces))[:, None]
    for _ in range(_RELAXATIONS):
        vertices = vertices - _RELAXATION * inner * (even.laplacian @ vertices) / even.laplacian.diagonal()[:, None]
    return Mesh(igl.point_mesh_squared_distance(vertices, mesh.vertices, mesh.faces)[2], even.faces)


def laplacian_smooth(mesh: Mesh, eyes: Float[ndarray, "c 3"]) -> Mesh:
    """Smooth a little what the cameras at `eyes` face, and a lot what none does, where the depth was only a guess."""
    normals = unit(mesh.diffuse(mesh.normals, np.ones(len(mesh.vertices)), _NORMAL_REACH))
    facing = np.max([(unit(eye - mesh.vertices) * normals).sum(1) for eye in eyes], 0)
    weights = np.where(igl.is_border_vertex(mesh.faces), 1, np.interp(facing, _FACED, (0, 1)).clip(_LEAST_FACED) ** 2)
    smoothed = Mesh(mesh.diffuse(mesh.vertices * weights[:, None], weights, _SMOOTHING_REACH), mesh.faces)
    return _main_parts(smoothed.part(smoothed.areas > _SLIVER * smoothed.areas.mean()))
