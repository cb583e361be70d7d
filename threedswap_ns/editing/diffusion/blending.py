"""Making the views' clean predictions agree wherever they show the same surface."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.crop import Crop
from threedswap_ns.editing.diffusion.schedule import Latent
from threedswap_ns.raster.camera import Camera

SHARPNESS = (8.0, 12.0)
"""The power of the weights at the first step and at the last. A gentler mean of unrelated detail loses contrast."""
REFERENCE_BONUS = 1.5
"""The reference is right, so it counts as if it faced the surface this much better."""
DEPTH_TOLERANCE = 0.04
"""How far behind a view's depth a point may lie and still be seen, as a share of the crop's width."""
_LEAST_OWN_WEIGHT = 0.05
"""A latent pixel that no view sees well keeps its own value."""


def look_up(planes: Float[Tensor, "c h w"], grid: Float[Tensor, "y x 2"]) -> Float[Tensor, "c y x"]:
    return F.grid_sample(planes[None], grid[None], align_corners=False)[0]


def find(
    points: Float[Tensor, "y x 3"], camera: Camera, depth: Float[Tensor, "h w"]
) -> tuple[Float[Tensor, "y x 2"], Float[Tensor, "y x"]]:
    """Where a view shows `points`, for `look_up`, and whether it does (1) or they are hidden (0)."""
    pixels, distance = camera.project(points)
    grid = (2 * pixels / pixels.new_tensor([camera.width, camera.height]) - 1).nan_to_num().clamp(-2, 2)
    gap = (look_up(depth[None], grid)[0] - distance).abs()
    return grid, (gap < DEPTH_TOLERANCE * distance * camera.width / camera.fx).to(depth)


def _facing(points: Float[Tensor, "h w 3"], camera: Camera) -> Float[Tensor, "h w"]:
    """The cosine between each pixel's ray and the surface's normal."""
    normals = torch.linalg.cross(*(F.normalize(step, dim=-1) for step in torch.gradient(points, dim=(0, 1))))
    return F.cosine_similarity(normals, points - camera.position, dim=-1).abs()


class SurfaceBlend:
    """Each latent pixel becomes a mean over the views that see its point, weighted by how squarely they do.

    That is a blend through a texture without the texture: one resampling instead of two, and no seams.
    """

    def __init__(self, crops: Sequence[Crop], reference: Latent) -> None:
        """The first crop is the reference's, whose latent is known."""
        self._reference = reference
        size = reference.shape[-1]
        cameras = [replace(crop.camera, viewmat=crop.camera.viewmat.cpu()) for crop in crops]
        points = [camera.unproject(crop.depth) for crop, camera in zip(crops, cameras, strict=True)]
        quality = [(crop.mask * _facing(points[i], cameras[i]))[None] for i, crop in enumerate(crops)]
        quality[0] = quality[0] * REFERENCE_BONUS
        grids, weights = [], []
        for i, surface in enumerate(points):
            targets = F.adaptive_avg_pool2d(surface.permute(2, 0, 1), size).permute(1, 2, 0)
            inside = F.adaptive_avg_pool2d(crops[i].mask[None], size) > 0
            found = [find(targets, camera, crop.depth) for crop, camera in zip(crops, cameras, strict=True)]
            weight = torch.stack(
                [look_up(q, grid) * seen * inside for q, (grid, seen) in zip(quality, found, strict=True)]
            )
            weight[i] = F.adaptive_avg_pool2d(quality[i], size).clamp(min=_LEAST_OWN_WEIGHT)
            grids.append(torch.stack([grid for grid, _ in found]))
            weights.append(weight)
        self._grids = torch.stack(grids).to(reference)
        self._weights = torch.stack(weights).to(reference)

    def __call__(self, clean: Latent, done: float) -> Latent:
        """The last latents are the crops'. The reference's, and any before it, are left as they are."""
        first = len(clean) - len(self._grids)
        sources = torch.cat([self._reference, clean[first + 1 :]])
        blended = clean.clone()
        for i in range(1, len(sources)):
            warped = F.grid_sample(sources, self._grids[i], mode="bicubic", padding_mode="border", align_corners=False)
            warped[i] = sources[i]
            weights = self._weights[i] ** (SHARPNESS[0] + done * (SHARPNESS[1] - SHARPNESS[0]))
            blended[first + i] = (weights * warped).sum(0) / weights.sum(0)
        return blended
