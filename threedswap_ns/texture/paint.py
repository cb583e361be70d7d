"""Paint and decals. Both choose texels by their place on the surface, so a seam makes no difference to them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from threedswap_ns.errors import UserError, check_range
from threedswap_ns.geometry.masks import ramp
from threedswap_ns.raster.camera import Camera
from threedswap_ns.shading.drawn import lit
from threedswap_ns.texture.bake import visibility
from threedswap_ns.texture.scene import PlainScene, Scene

_MOST_DABS = 256
_DABS_AT_ONCE = 8
_FACING = -0.6, -0.2
"""Cosines between a texel's normal and the brush's, over which paint begins to reach it."""
_DECAL_FRAME, _DECAL_SEEN = 1.5, (0.03, 0.15)
"""The projector's frame, in the decal's longer side, and the cosines over which the decal fades in."""


@dataclass(frozen=True)
class Brush:
    color: tuple[float, float, float]
    size: float
    """Its diameter, as a share of the object's."""
    softness: float = 0.5
    """The share of its radius over which it fades out."""
    shaded: bool = True
    """Whether the paint takes the object's shading."""

    def __post_init__(self) -> None:
        check_range("The brush's size", self.size, 0.001, 2)
        check_range("The brush's softness", self.softness, 0, 1)


@dataclass(frozen=True, eq=False)
class Decal:
    image: Float[Tensor, "h w 3or4"]
    size: float
    """Its longer side, as a share of the object's diameter."""
    rotation: float = 0.0
    """In degrees, anticlockwise."""
    shaded: bool = True

    def __post_init__(self) -> None:
        check_range("The decal's size", self.size, 0.001, 2)
        check_range("The decal's rotation", self.rotation, -360, 360)


def diameter(scene: Scene) -> float:
    """The longest side of the object's bounding box."""
    low, high = scene.bound.means.aminmax(dim=0)
    return float((high - low).max())


def pick(
    scene: PlainScene, eye: Float[Tensor, "3"], direction: Float[Tensor, "3"]
) -> tuple[Float[Tensor, "3"], bool] | None:
    """Where a ray meets the scene, and whether that is on the object."""
    camera = Camera.look_at(eye, eye + direction, focal=2000.0, width=1, height=1)
    picture = scene.render(camera)
    return (camera.unproject(picture.depth)[0, 0], bool(picture.mask > 0.5)) if picture.alpha > 0.5 else None


def trace(
    scene: Scene, eye: Float[Tensor, "3"], start: Float[Tensor, "3"], end: Float[Tensor, "3"], brush: Brush
) -> Float[Tensor, "n 3"]:
    """Points of the object, close enough to make a stroke, under the straight line that `eye` sees between two."""
    rays = F.normalize(torch.stack([start, end]) - eye, dim=-1)
    half = float((rays[0] - rays[1]).norm() / (rays[0] + rays[1]).norm())
    count = int(min(_MOST_DABS, 2 + 12 * (start - end).norm() / (brush.size * diameter(scene))))
    if not 1e-5 < half < 10:
        return end[None]
    # A camera one pixel high, rolled so that its row runs along the line.
    forward, right = F.normalize(rays[0] + rays[1], dim=0), F.normalize(rays[1] - rays[0], dim=0)
    viewmat = torch.eye(4).to(eye)
    viewmat[:3, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward])
    viewmat[:3, 3] = -viewmat[:3, :3] @ eye
    focal = (4 * count - 1) / (2 * half)
    camera = Camera(viewmat, focal, focal, 2 * count, 0.5, 4 * count, 1)
    picture = scene.render(camera)
    return torch.cat([camera.unproject(picture.depth)[0, ::4][picture.mask[0, ::4] > 0.5], end[None]])


def _settle(scene: Scene, points: Float[Tensor, "n 3"]) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 3"]]:
    """The points moved on to the surface, which a rendered depth only comes near, and its normals there."""
    vertices, normals = (torch.from_numpy(v).to(points) for v in (scene.surface.vertices, scene.surface.normals))
    nearest = torch.cdist(points, vertices).argmin(1)
    normals = normals[nearest]
    return points - normals * ((points - vertices[nearest]) * normals).sum(1, keepdim=True), normals


def _within(scene: Scene, points: Float[Tensor, "n 3"], reach: float) -> Int[Tensor, "m"]:
    """The texels in the box round the points."""
    low, high = points.aminmax(dim=0)
    positions = scene.texels.positions
    axis = int((high - low).argmin())
    slab = ((positions[:, axis] > low[axis] - reach) & (positions[:, axis] < high[axis] + reach)).nonzero()[:, 0]
    inside = positions.index_select(0, slab)
    return slab[((inside > low - reach) & (inside < high + reach)).all(1)]


def _cover(
    scene: Scene, chosen: Int[Tensor, "m"], colors: Float[Tensor, "m 3"], alpha: Float[Tensor, "m"], shaded: bool
) -> Scene:
    """The scene with those texels covered, and with them the unused texels that take their colour."""
    if not alpha.any():
        raise UserError("That left no mark on the object. Face the surface, or make the mark larger.")
    texels, (chosen, colors, alpha) = scene.texels, (values[alpha > 0] for values in (chosen, colors, alpha))
    if shaded and scene.shading is not None:
        colors = lit(colors, (scene.shading[texels.corners[chosen]] * texels.shares[chosen, :, None]).sum(1))
    slots = torch.zeros_like(texels.places)
    slots[chosen] = torch.arange(1, len(chosen) + 1).to(slots)
    slots = slots.index_select(0, texels.nearest)
    places = slots.nonzero()[:, 0]
    slots = slots[places] - 1
    texture = scene.texture.clone(memory_format=torch.contiguous_format)
    flat = texture.view(-1, 3)
    flat[places] = flat[places].lerp(colors[slots], alpha[slots, None])
    if scene.view_dependent or scene.coat:
        scene = scene.without_harmonics(torch.zeros_like(texels.shares[:, 0]).index_put_((chosen,), alpha))
    return replace(scene, texture=texture)


def paint(scene: Scene, points: Float[Tensor, "n 3"], brush: Brush) -> Scene:
    """One stroke through points on the object. It does not soak through to the far side of a thin part."""
    texels = scene.texels
    radius = max(brush.size * diameter(scene) / 2, texels.width)
    fade = max(brush.softness * radius, texels.width)
    alpha = torch.zeros_like(texels.shares[:, 0])
    for centres, normals in zip(*(values.split(_DABS_AT_ONCE) for values in _settle(scene, points)), strict=True):
        near = _within(scene, centres, radius)
        distances = torch.cdist(texels.positions[near] - centres[0], centres - centres[0])
        depth = ramp(radius - distances, 0, fade)
        facing = ramp(texels.normals[near] @ normals.T, *_FACING)
        alpha[near] = torch.maximum(alpha[near], (depth * depth * (3 - 2 * depth) * facing).amax(1))
    chosen = alpha.nonzero()[:, 0]
    return _cover(scene, chosen, alpha.new_tensor(brush.color).expand(len(chosen), 3), alpha[chosen], brush.shaded)


def stamp(scene: Scene, eye: Float[Tensor, "3"], point: Float[Tensor, "3"], decal: Decal) -> Scene:
    """The decal, centred on a point of the object, as a projector at `eye` throws it."""
    texels, longer = scene.texels, decal.size * diameter(scene)
    side = int(min(1024, max(32, longer / texels.width)))
    projector = Camera.look_at(
        eye, point, focal=side * float((point - eye).norm()) / longer / _DECAL_FRAME, width=side, height=side
    )
    near = _within(scene, point[None], _DECAL_FRAME * longer)
    positions = texels.positions[near]
    seen = ramp(visibility(scene, projector, positions, texels.smooth_normals[near]), *_DECAL_SEEN)

    image = F.pad(decal.image, (0, 4 - decal.image.shape[2]), value=1).to(positions).permute(2, 0, 1)
    shape = positions.new_tensor(image.shape[:0:-1]) / max(image.shape[1:])
    columns, rows = (shape * min(max(image.shape[1:]), longer / texels.width)).ceil().int().tolist()
    # With colour premultiplied, what is transparent tints nothing as it is filtered.
    image = F.interpolate(torch.cat([image[:3] * image[3:], image[3:]])[None], (rows, columns), mode="area")
    cos, sin = math.cos(math.radians(decal.rotation)), math.sin(math.radians(decal.rotation))
    grid = (
        (projector.project(positions)[0] * (2 * _DECAL_FRAME / side) - _DECAL_FRAME)
        @ positions.new_tensor([[cos, sin], [-sin, cos]])
        / shape
    )
    found = F.grid_sample(image, grid.nan_to_num_()[None, None], padding_mode="border", align_corners=False)[0, :, 0].T
    edge = ramp(((1 - grid.abs()) * shape).amin(1) * longer / 2 / texels.width, -0.5, 0.5)
    return _cover(scene, near, found[:, :3] / found[:, 3:].clamp(min=1e-6), found[:, 3] * edge * seen, decal.shaded)
