"""Fuse the surfels' median depth into a closed mesh of the object."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import igl
import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.ndimage import gaussian_filter, map_coordinates, uniform_filter
from skimage.measure import marching_cubes
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.progress import Progress
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, ZERO, Real
from threedswap_ns.raster.render import Surfels, pack_camera, render
from threedswap_ns.raster.vectors import dot, plus, to_camera
from threedswap_ns.uv.mesh import Mesh
from threedswap_ns.uv.solid import Evidence, Field, Solid, find_foot, solid_field

_VOXEL_PIXELS, _MOST_VOXELS = 2.0, 8e6
"""A voxel's width in pixels, unless that makes too many."""
_BAND = 3.0
"""Voxels on each side of the surface in which a view's depth counts."""
_GRAZING, _EMPTY_WEIGHT = np.float32(0.15), np.float32(0.3)
"""The least cosine that weighs a view, and the weight of a view that sees through a voxel."""
_SHALLOW, _DEEPEST = np.float32(0.35), np.float32(1.5)
"""In bands behind a surface: where a view's say begins to fall, and where it ends, lest a thin part be thickened."""
_FAR_AHEAD = np.float32(3)
"""In bands along the ray. A voxel this far before the surface is empty, however slanted that is."""
_SMALLEST_PART = 0.01
"""A piece under this share of the largest is dropped."""
_SMOOTHING = 0.6
"""The deviation, in voxels, of the fields' blur."""
_LEAST_SIGHT, _UNSEEN = 0.3, 1e-3
"""A surface has been seen if views of the first weight found it. The second draws a voxel toward being solid."""
_OFF_LEVEL = 0.01
"""In voxels. A vertex on a corner of the grid would be shared by sheets that only touch there."""
_BOUNDS_VIEWS, _CLEARLY_OBJECT, _STRAYS, _MARGIN = 16, 0.8, 0.002, 0.08
"""The volume holds what these views clearly show as the object, less a share of strays, with a margin of its size."""
_FEWEST_POINTS, _FEWEST_FACES = 10, 20
_TWO_SIDED, _AGREED = (0.08, 0.18), 0.3
"""A wall is thin where its lesser side has a share between the first two, and the last share of the views find it."""
_SWELLING, _TAPER = 0.8, 41
"""In voxels: how far it swells, and over what width that runs out, so that it ends in no ledge."""
_DISTANCE, _WEIGHT, _MARKED, _SIGHT, _BEFORE, _BEHIND = range(SUMS := 6)
"""A voxel's weighted sums, in bands. The last four are over the views that find a surface near it."""
EMPTY_SELECTION = "The selection holds no surface. Choose the object with `box`, `text` or `masks`."


@inlined
def _integrate(
    column: int, volume: Array, planes: Array, camera: Array, corner: Array, voxel: Real, band: Real
) -> None:
    """Add one view to a column of voxels."""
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
        if ahead <= -_DEEPEST:
            continue
        normal = planes[at.NORMAL, row, pixel], planes[at.NORMAL + 1, row, pixel], planes[at.NORMAL + 2, row, pixel]
        facing = max(abs(dot(normal, p)) / p[2], _GRAZING)
        sure = min((ahead + _DEEPEST) / (_DEEPEST - _SHALLOW), ONE)
        distance, weight = ahead * facing, facing * sure * sure
        if distance >= ONE or ahead > _FAR_AHEAD:
            distance, weight = ONE, _EMPTY_WEIGHT
        elif abs(distance) < HALF:
            volume[i, j, k, _MARKED] += weight * planes[at.MASK, row, pixel] / planes[at.ALPHA, row, pixel]
            volume[i, j, k, _SIGHT] += weight
            volume[i, j, k, _BEFORE if distance > ZERO else _BEHIND] += weight * abs(distance)
        volume[i, j, k, _DISTANCE] += weight * max(distance, -ONE)
        volume[i, j, k, _WEIGHT] += weight


def integrate(
    volume: Float[Tensor, "x y z sums"],
    planes: Float[Tensor, "planes h w"],
    camera: Camera,
    corner: Float[Tensor, "3"],
    voxel: float,
    band: float,
) -> None:
    """Add one view to the volume, whose first voxel is at `corner`."""
    launch(_integrate, volume.shape[0] * volume.shape[1], volume, planes, pack_camera(camera), corner, voxel, band)


def _object_bounds(surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera]) -> Float[Tensor, "2 3"]:
    seen = []
    for camera in cameras[:: max(1, len(cameras) // _BOUNDS_VIEWS)]:
        small = camera.resized(camera.width // 2 + 1, camera.height // 2 + 1)
        picture = render(surfels, small, labels=labels, sh_degree=0)
        seen.append(small.unproject(picture.depth)[picture.mask > _CLEARLY_OBJECT][::2])
    points = torch.cat(seen)
    if len(points) < _FEWEST_POINTS:
        raise UserError(EMPTY_SELECTION)
    low, high = points.quantile(points.new_tensor([_STRAYS, 1 - _STRAYS]), dim=0)
    margin = _MARGIN * (high - low).max()
    return torch.stack([low - margin, high + margin])


def _faces_of(mesh: Mesh, chosen: Bool[ndarray, "f"]) -> Mesh:
    return Mesh(*igl.remove_unreferenced(mesh.vertices, mesh.faces[chosen])[:2])


def _main_parts(mesh: Mesh, sizes: Float[ndarray, "f"]) -> Mesh:
    _, parts = igl.facet_components(mesh.faces)
    totals = np.bincount(parts, sizes)
    return _faces_of(mesh, totals[parts] >= _SMALLEST_PART * totals.max())


def _level(field: Field) -> Mesh:
    if not field.min() < 0 < field.max():
        raise UserError(EMPTY_SELECTION)
    vertices, faces, *_ = marching_cubes(field + np.copysign(np.float32(_OFF_LEVEL), field), 0)
    return Mesh(vertices.astype(float), faces.astype(np.int64))


def _swelling(weight: Field, marked: Field, before: Field, behind: Field) -> Field:
    """How far to swell walls so thin that the distances from their two sides cancel, and would leave holes."""
    lesser, both = (uniform_filter(field, 3) for field in (np.minimum(before, behind), before + behind))
    thin = np.clip((lesser / (both + 1e-9) - _TWO_SIDED[0]) / (_TWO_SIDED[1] - _TWO_SIDED[0]), 0, 1)
    found = (marked > np.maximum(_LEAST_SIGHT, _AGREED * weight)).astype(np.float32)
    around, area = (uniform_filter(field, _TAPER) for field in (found * thin, found))
    return _SWELLING * np.clip(2 * around / (area + 1e-6), 0, 1)


def _closed(volume: Float[ndarray, "sums x y z"]) -> Solid:
    """In voxels."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        swelling = pool.submit(_swelling, *(volume[field] for field in (_WEIGHT, _MARKED, _BEFORE, _BEHIND)))
        blur = partial(gaussian_filter, sigma=_SMOOTHING, truncate=2)
        total, weight, marked, near = pool.map(blur, volume[:_BEFORE])
    evidence = Evidence(_BAND * total - swelling.result() * weight, weight, near, marked / np.maximum(near, 1e-9))
    every = _level((evidence.total - _UNSEEN) / (weight + _UNSEEN))
    sight, share = (map_coordinates(field, every.centres.T, order=1) for field in (near, evidence.share))
    chosen = (sight > _LEAST_SIGHT) & (share > 0.5)
    if chosen.sum() < _FEWEST_FACES:
        raise UserError(EMPTY_SELECTION)
    seen = _faces_of(every, chosen)
    seen = _main_parts(seen, seen.areas)
    if foot := find_foot(seen):
        seen = _faces_of(seen, ~foot.is_ground(seen))
    mesh = _level(np.pad(solid_field(seen, evidence, foot), 1, constant_values=_BAND))
    mesh = Mesh(mesh.vertices - 1, mesh.faces)
    # A cavity's volume is negative.
    return Solid(_main_parts(mesh, (mesh.centres * mesh.area_vectors).sum(1)), seen.vertices, foot, 1.0)


@torch.no_grad()
def fuse(
    surfels: Surfels, labels: Float[Tensor, "n"], cameras: Sequence[Camera], pixel: float, progress: Progress
) -> Solid:
    """What is labelled as the object. `pixel` is a pixel's width there."""
    low, high = _object_bounds(surfels, labels, cameras)
    voxel = max(_VOXEL_PIXELS * pixel, (float((high - low).prod()) / _MOST_VOXELS) ** (1 / 3))
    volume = low.new_zeros(*((high - low) / voxel).ceil().int().clamp(min=4).tolist(), SUMS)
    corners = torch.cartesian_prod(*torch.stack([low, high], 1))
    for done, whole in enumerate(cameras):
        progress("Fusing the surface", done / len(cameras))
        camera = whole.cropped(*whole.box_round(corners, 1))
        planes = render(surfels, camera, labels=labels, sh_degree=0).planes
        integrate(volume, planes, camera, low, voxel, _BAND * voxel)
    return _closed(volume.permute(3, 0, 1, 2).contiguous().cpu().numpy()).placed(voxel, low.double().cpu().numpy())
