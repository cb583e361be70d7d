"""Carve what the surfels smoothed over: move each vertex along its normal to where the photos agree on its look.

This is Vu, Labatut, Pons and Keriven's variational refinement, by Gauss and Newton's method.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
_ZOOMS = 0.7, 4.0
"""Within these, a photo is blurred as much more as it is nearer, so that all show the same detail."""
_BURNT_OUT = 0.98
"""Beside a pixel this bright an edge is out of place, by more the more slanted the view."""
_HIDDEN, _GRAZING = np.float32(6), np.float32(0.3)
"""A vertex is not seen from this many pixels off the rendered depth, or at under this cosine."""
_SCATTER = np.float32(0.6)
"""Of a view's contrast from the views' mean, in Cauchy's loss."""
_STIFFNESS, _HOLD, _LONGEST_STEP = 0.004, 1e-6, 0.8
"""The weights that keep the shifts smooth and small, for each view, and the most pixels by which a step changes one."""
_SOLVER_STEPS, _SMOOTHINGS = 50, 7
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
    trust: Real,
) -> None:
    """Add a view's contrast at a vertex, and its slope along the normal, to their weighted moments."""
    p = plus(to_camera(camera, triple(points, i, 0)), (camera[3], camera[7], camera[11]), ONE)
    normal = to_camera(camera, triple(normals, i, 0))
    x, y = p[0] / p[2] * camera[at.FX] + camera[at.CX], p[1] / p[2] * camera[at.FY] + camera[at.CY]
    if not (p[2] > at.NEAR and ONE <= x < np.float32(image.shape[1] - 1) and ONE <= y < np.float32(image.shape[0] - 1)):
        return
    facing = -dot(normal, p) / p[2]
    if facing < _GRAZING or abs(depth[int(y), int(x)] - p[2]) * facing > _HIDDEN * max(pixel, p[2] / camera[at.FX]):
        return
    outer, inner = (
        _value_at(image, camera, plus(p, normal, HALF * pixel)),
        _value_at(image, camera, plus(p, normal, -HALF * pixel)),
    )
    value, slope = (outer + inner) * HALF, outer - inner
    surprise = (value - means[i]) / _SCATTER
    weight = trust * (facing - _GRAZING) / (ONE + surprise * surprise)
    sums[i, _WEIGHT] += weight
    sums[i, _VALUE] += weight * value
    sums[i, _SLOPE] += weight * slope
    sums[i, _PRODUCT] += weight * value * slope
    sums[i, _SQUARE] += weight * slope * slope


def add_view(
    sums: Float[Tensor, "n 5"],
    points: Float[Tensor, "n 3"],
    normals: Float[Tensor, "n 3"],
    means: Float[Tensor, "n"],
    image: Float[Tensor, "h w"],
    depth: Float[Tensor, "h w"],
    camera: Camera,
    pixel: float,
    trust: float,
) -> None:
    launch(_add_view, len(points), sums, points, normals, means, image, depth, pack_camera(camera), pixel, trust)


@dataclass(frozen=True, eq=False)
class _View:
    """A photo, cropped round the object."""

    camera: Camera
    grey: Float[np.ndarray, "h w"]
    depth: Float[Tensor, "h w"]
    """Zero where a pixel is not to be used."""
    zoom: float
    """Its pixels in a usual photo's one."""

    @staticmethod
    def of(surfels: Surfels, photo: Photo, points: Float[Tensor, "n 3"], pixel: float) -> _View:
        left, top, right, bottom = box = photo.camera.box_round(points, _MARGIN)
        camera, colors = photo.camera.cropped(*box), photo.floats(photo.pixels[:3, top:bottom, left:right])
        depth = render(surfels, camera, sh_degree=0).depth
        usable = dilate(depth, _FRINGE) - erode(depth, _FRINGE) < _STEP_IN_DEPTH * pixel
        usable &= dilate(colors.amax(0), _FRINGE) < _BURNT_OUT
        if photo.usable is not None:
            usable &= erode(photo.floats(photo.usable[:, top:bottom, left:right])[0], _FRINGE) == 1
        zoom = float((pixel * (camera.fx * camera.fy) ** 0.5 / depth[depth > 0].median()).nan_to_num(0))
        return _View(camera, colors.mean(0).cpu().numpy(), depth * usable, zoom)

    def contrast(self, blur: float) -> Float[Tensor, "h w"]:
        """Fine detail, scaled to a like strength everywhere. What lies beyond the object's outline takes no part."""
        shown = (self.depth > 0).float().cpu().numpy()
        fine = blur * min(max(self.zoom, _ZOOMS[0]), _ZOOMS[1])

        def mean(values: np.ndarray, deviation: float) -> np.ndarray:
            total, weight = (cv2.GaussianBlur(image, (0, 0), deviation) for image in (values * shown, shown))
            return total / (weight + 1e-6)

        detail = mean(self.grey, fine) - mean(self.grey, _BROAD * fine)
        return torch.from_numpy(detail / np.sqrt(mean(detail**2, _BROAD * fine) + _FLAT**2)).to(self.depth)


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


@torch.no_grad()
def refine(mesh: Mesh, surfels: Surfels, photos: Sequence[Photo], pixel: float, progress: Progress) -> Mesh:
    """`surfels` are the object's, and `pixel` is a pixel's width there."""
    mesh = _evened(mesh)
    start, normals = (torch.from_numpy(values).to(surfels.means) for values in (mesh.vertices, mesh.normals))
    views = [_View.of(surfels, photo, start[::16], pixel) for photo in photos]
    views = [view for view in views if min(view.grey.shape) > 2 * _FRINGE]
    trusts = [min(view.zoom, 1.0) ** 2 for view in views]
    stiffness = _STIFFNESS * mesh.laplacian + _HOLD * scipy.sparse.eye_array(len(start))
    stiffness = (max(sum(trusts), 1) * stiffness).astype(np.float32).tocsr()
    shifts = np.zeros(len(start), np.float32)
    for done, (blur, steps) in enumerate(_ROUNDS):
        progress("Carving the detail", done / len(_ROUNDS))
        images = [(view.contrast(blur), view.depth, view.camera) for view in views]
        means = start.new_zeros(len(start))
        for _ in range(steps):
            points = start + normals * (pixel * torch.from_numpy(shifts).to(start))[:, None]
            sums = start.new_zeros(len(start), 5)
            for image, trust in zip(images, trusts, strict=True):
                add_view(sums, points, normals, means, *image, pixel, trust)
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
