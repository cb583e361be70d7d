"""Carve what the surfels smoothed over: move each vertex along its normal to where the photos agree on its look.

This is Vu, Labatut, Pons and Keriven's variational refinement, by Gauss and Newton's method.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import scipy.sparse
import torch
from jaxtyping import Float
from scipy.sparse.linalg import cg
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.masks import dilate, erode
from threedswap_ns.progress import Progress
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import HALF, ONE, Real
from threedswap_ns.raster.render import Surfels, pack_camera, render
from threedswap_ns.raster.vectors import Triple, dot, plus, to_camera, triple
from threedswap_ns.uv.mesh import Mesh

_ROUNDS = ((1.6, 4), (0.7, 5))
"""The photos' blur in pixels, and how many steps are taken at it."""
_BROAD, _FLAT = 2.5, 0.04
"""Tones this many times as broad as the blur change with the view, and go. A contrast under the second is noise."""
_MARGIN, _FRINGE, _STEP_IN_DEPTH = 12, 2, 25.0
"""In pixels: round the object, beside an edge in depth, and the least such edge."""
_HIDDEN, _GRAZING = np.float32(6), np.float32(0.3)
"""A vertex is not seen from this many pixels off the rendered depth, or at under this cosine."""
_SCATTER = np.float32(0.6)
"""Of a view's contrast from the views' mean, in Cauchy's loss."""
_STIFFNESS, _HOLD, _LONGEST_STEP = 0.012, 1e-6, 0.8
"""The weights that keep the shifts smooth and small, for each view, and the most pixels by which a step changes one."""
_SOLVER_STEPS, _SMOOTHINGS = 50, 12
_WEIGHT, _VALUE, _SLOPE, _PRODUCT, _SQUARE = range(5)


@inlined
def _value_at(image: Array, camera: Array, p: Triple) -> Real:
    x, y = p[0] / p[2] * camera[at.FX] + camera[at.CX] - HALF, p[1] / p[2] * camera[at.FY] + camera[at.CY] - HALF
    column, row = min(max(int(x), 0), image.shape[1] - 2), min(max(int(y), 0), image.shape[0] - 2)
    x, y = x - np.float32(column), y - np.float32(row)
    upper = image[row, column] + x * (image[row, column + 1] - image[row, column])
    return upper + y * (image[row + 1, column] + x * (image[row + 1, column + 1] - image[row + 1, column]) - upper)


@inlined
def _add_view(
    i: int,
    sums: Array,
    points: Array,
    normals: Array,
    means: Array,
    image: Array,
    depth: Array,
    camera: Array,
    pixel: Real,
) -> None:
    """Add a view's contrast at a vertex, and its slope along the normal, to their weighted moments."""
    p = plus(to_camera(camera, triple(points, i, 0)), (camera[3], camera[7], camera[11]), ONE)
    normal = to_camera(camera, triple(normals, i, 0))
    x, y = p[0] / p[2] * camera[at.FX] + camera[at.CX], p[1] / p[2] * camera[at.FY] + camera[at.CY]
    if not (p[2] > at.NEAR and ONE <= x < image.shape[1] - 1 and ONE <= y < image.shape[0] - 1):
        return
    facing = -dot(normal, p) / p[2]
    if facing < _GRAZING or abs(depth[int(y), int(x)] - p[2]) * facing > _HIDDEN * pixel:
        return
    outer, inner = (
        _value_at(image, camera, plus(p, normal, HALF * pixel)),
        _value_at(image, camera, plus(p, normal, -HALF * pixel)),
    )
    value, slope = (outer + inner) * HALF, outer - inner
    surprise = (value - means[i]) / _SCATTER
    weight = (facing - _GRAZING) / (ONE + surprise * surprise)
    sums[i, _WEIGHT] += weight
    sums[i, _VALUE] += weight * value
    sums[i, _SLOPE] += weight * slope
    sums[i, _PRODUCT] += weight * value * slope
    sums[i, _SQUARE] += weight * slope * slope


def _view(
    surfels: Surfels, photo: Photo, points: Float[Tensor, "n 3"], pixel: float
) -> tuple[Camera, np.ndarray, Tensor]:
    """The camera and the brightness round the object, and the depth. That is zero where a pixel is not to be used."""
    left, top, right, bottom = box = photo.camera.box_round(points, _MARGIN)
    camera = photo.camera.cropped(*box)
    depth = render(surfels, camera, sh_degree=0).depth
    usable = dilate(depth, _FRINGE) - erode(depth, _FRINGE) < _STEP_IN_DEPTH * pixel
    if photo.usable is not None:
        usable &= erode(photo.floats(photo.usable[:, top:bottom, left:right])[0], _FRINGE) == 1
    return camera, photo.pixels[:3, top:bottom, left:right].float().mean(0).numpy() / 255, depth * usable


def _evened(mesh: Mesh) -> Mesh:
    """Without slivers and the grid's noise, but no thinner."""
    step = scipy.sparse.diags_array(0.5 / mesh.laplacian.diagonal()) @ mesh.laplacian

    def smoothed(values: np.ndarray) -> np.ndarray:
        for _ in range(_SMOOTHINGS):
            values = values - step @ values
        return values

    smooth = Mesh(smoothed(mesh.vertices), mesh.faces)
    lost = smoothed(((mesh.vertices - smooth.vertices) * smooth.normals).sum(1, keepdims=True))
    return Mesh(smooth.vertices + lost * smooth.normals, mesh.faces)


def _contrast(grey: Float[np.ndarray, "h w"], depth: Float[Tensor, "h w"], blur: float) -> Float[Tensor, "h w"]:
    """Fine detail, scaled to a like strength everywhere. What lies beyond the object's outline takes no part."""
    shown = (depth > 0).float().cpu().numpy()

    def mean(values: np.ndarray, deviation: float) -> np.ndarray:
        total, weight = (cv2.GaussianBlur(image, (0, 0), deviation) for image in (values * shown, shown))
        return total / (weight + 1e-6)

    detail = mean(grey, blur) - mean(grey, _BROAD * blur)
    return torch.from_numpy(detail / np.sqrt(mean(detail**2, _BROAD * blur) + _FLAT**2)).to(depth)


@torch.no_grad()
def refine(mesh: Mesh, surfels: Surfels, photos: Sequence[Photo], pixel: float, progress: Progress) -> Mesh:
    """`surfels` are the object's, and `pixel` is a pixel's width there."""
    mesh = _evened(mesh)
    start, normals = (torch.from_numpy(values).to(surfels.means) for values in (mesh.vertices, mesh.normals))
    views = [_view(surfels, photo, start[::16], pixel) for photo in photos]
    stiffness = _STIFFNESS * mesh.laplacian + _HOLD * scipy.sparse.eye_array(len(start))
    stiffness = (len(views) * stiffness).astype(np.float32).tocsr()
    shifts = np.zeros(len(start), np.float32)
    for done, (blur, steps) in enumerate(_ROUNDS):
        progress("Carving the detail", done / len(_ROUNDS))
        images = [(_contrast(grey, depth, blur), depth, pack_camera(camera)) for camera, grey, depth in views]
        means = start.new_zeros(len(start))
        for _ in range(steps):
            points = start + normals * (pixel * torch.from_numpy(shifts).to(start))[:, None]
            sums = start.new_zeros(len(start), 5)
            for image in images:
                launch(_add_view, len(start), sums, points, normals, means, *image, pixel)
            weight, value, slope, product, square = sums.T
            means = value / weight.clamp(min=1e-6)
            pull, hold = (
                moment.cpu().numpy() for moment in (means * slope - product, square - slope**2 / weight.clamp(min=1e-6))
            )
            system = stiffness + scipy.sparse.diags_array(hold.clip(0))
            scaling = scipy.sparse.diags_array(1 / system.diagonal())
            step = cg(system, pull - stiffness @ shifts, maxiter=_SOLVER_STEPS, M=scaling)[0]
            shifts += step.clip(-_LONGEST_STEP, _LONGEST_STEP)
    return Mesh(mesh.vertices + mesh.normals * pixel * shifts[:, None], mesh.faces)
