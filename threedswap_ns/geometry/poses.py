"""What the cameras' poses say about the scene."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.capture.photo import Viewpoint
from threedswap_ns.raster.camera import Camera

_AHEAD, _DOUBT = 3, 1e-3
"""The focus is drawn, with the second weight, to a point the first times the cameras' spread in front of them."""
_NEARER = 0.25
"""The quantile of the cameras whose pixels set the size of detail."""
_LEANING = 0.5
"""The weight of a view's angle to the first view, beside that to its nearest."""


def focus(cameras: Sequence[Camera]) -> Float[Tensor, "3"]:
    """The point nearest to all the optical axes. Where those are parallel, a point in front of the cameras."""
    eyes, axes = torch.stack([c.position for c in cameras]), torch.stack([c.rotation[2] for c in cameras])
    across = torch.eye(3).to(axes) - axes[:, :, None] * axes[:, None]
    guess = eyes.mean(0) + axes.mean(0) * _AHEAD * eyes.std(0, correction=0).norm()
    return torch.linalg.solve(
        across.mean(0) + _DOUBT * torch.eye(3).to(axes), (across @ eyes[..., None]).mean(0)[:, 0] + _DOUBT * guess
    )


def viewing_distance(cameras: Sequence[Camera]) -> float:
    """How far the cameras typically are from their focus: the scene's unit of length."""
    return float((torch.stack([c.position for c in cameras]) - focus(cameras)).norm(dim=-1).median())


def pixel_size(cameras: Sequence[Camera], point: Float[Tensor, "3"]) -> float:
    """The width in the world of a pixel at `point`, for the nearer of the cameras."""
    sizes = torch.stack([(c.position - point).norm() / (c.fx * c.fy) ** 0.5 for c in cameras])
    return float(sizes.quantile(_NEARER))


def angles_between(cameras: Sequence[Camera], point: Float[Tensor, "3"]) -> Float[Tensor, "n n"]:
    """In radians, as seen from `point`."""
    directions = F.normalize(torch.stack([c.position for c in cameras]) - point, dim=-1)
    return (directions @ directions.T).clamp(-1, 1).acos().cpu()


def far_apart(angles: Float[Tensor, "n n"], count: int, first: int = 0) -> list[int]:
    """Up to `count` cameras, each as far as can be from those before it."""
    chosen = [first]
    while len(chosen) < min(count, len(angles)):
        gaps = angles[chosen].amin(0)
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return chosen


def spread_out[Posed: Viewpoint](photos: Sequence[Posed], count: int) -> list[Posed]:
    """Up to `count` photos from all sides."""
    cameras = [photo.camera for photo in photos]
    return [photos[view] for view in far_apart(angles_between(cameras, focus(cameras)), count)]


def outward(angles: Float[Tensor, "n n"], views: Sequence[int]) -> list[int]:
    """The views from the first outward: each is the nearest to those before it, leaning toward the first."""
    order, waiting = [views[0]], list(views[1:])
    while waiting:
        cost = angles[order][:, waiting].amin(0) + _LEANING * angles[order[0], waiting]
        order.append(waiting.pop(int(cost.argmin())))
    return order


def look_up(
    camera: Camera, image: Float[Tensor, "c h w"], points: Float[Tensor, "n 3"], mode: str = "nearest"
) -> tuple[Float[Tensor, "n c"], Float[Tensor, "n"], Bool[Tensor, "n"]]:
    """The image where the points land, their depths, and which of them are in view."""
    pixels, depths = camera.project(points)
    grid = pixels * pixels.new_tensor([2 / camera.width, 2 / camera.height]) - 1
    inside = (depths > 0) & (grid[:, 0].abs() < 1) & (grid[:, 1].abs() < 1)
    values = F.grid_sample(image[None], grid.nan_to_num_()[None, None], mode, "border", align_corners=False)
    return values[0, :, 0].T, depths, inside
