"""A view's object as the model sees it, alone in a square at the model's size, and the way back."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.editing.diffusion.models import Models
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import dilate

BACKGROUND = 0.5
"""Grey, which the VAE reads as zero."""
FARTHEST = 0.25
"""The depth picture's value at the object's farthest point, which keeps it apart from the black background."""
MARGIN = 1.15
"""The square's side over the object's."""
_OUTLINE_POWER = 8
"""Of the mask, for a pixel's weight. Pixels on the outline are mixed with the background, and count for little."""
_WEAK = 0.01
"""Under this share of the greatest weight, a pixel is filled from the next coarser level."""
_TOUCHED = 0.25
"""The mask grows from the pixels that it covers this much of."""
_STRAYS, _SHALLOWEST = 0.01, 0.01
"""The share of depths at each end that do not set the depth picture's range, and its least range over the nearest."""

Planes = Float[Tensor, "c h w"]


def shows_object(view: KeyView) -> bool:
    return bool(((view.mask > 0.5) & (view.depth > 0)).any())


def _resize(planes: Planes, size: int) -> Planes:
    return F.interpolate(planes[None], (size, size), mode="bilinear", antialias=True)[0]


def _extend(weighted: Planes, weight: Float[Tensor, "1 h w"]) -> Planes:
    """Undo the weighting, and continue the values smoothly to where the weight is nothing."""
    size = weight.shape[-1]
    if size == 1:
        return weighted / weight
    coarse = _extend(_resize(weighted, (size + 1) // 2), _resize(weight, (size + 1) // 2))
    doubt = (_WEAK * weight.max() - weight).clamp(min=0)
    return (weighted + doubt * _resize(coarse, size)) / (weight + doubt)


def _grow(mask: Float[Tensor, "1 h w"], radius: int) -> Float[Tensor, "1 h w"]:
    """Dilate, then blur by less, so that the object itself stays fully inside."""
    grown = dilate(mask[0] > _TOUCHED, radius).to(mask)[None]
    return F.avg_pool2d(grown, 2 * (radius // 2) + 1, 1, radius // 2, count_include_pad=False)


class Crop:
    """The object is continued past its outline before it meets the background, so no border is ever pasted back.

    All of this is done on the CPU, so that large photos take no room on the GPU.
    """

    def __init__(self, view: KeyView, models: Models, config: DiffusionConfig) -> None:
        if not shows_object(view):
            raise UserError(f"The view {view.name} does not show the object: choose another view, or another object.")
        self.view, self.size = view, models.size
        mask, depth = view.mask.cpu(), view.depth.cpu()
        rows, columns = (mask > 0.5).nonzero().unbind(1)
        top, bottom, left, right = int(rows.min()), int(rows.max()) + 1, int(columns.min()), int(columns.max()) + 1
        self._side = side = math.ceil(MARGIN * max(bottom - top, right - left))
        top, left = (top + bottom - side) // 2, (left + right - side) // 2
        self._padding = (-left, left + side - mask.shape[1], -top, top + side - mask.shape[0])
        self.camera = view.camera.cropped(left, top, left + side, top + side).resized(self.size, self.size)

        self._weight = (mask**_OUTLINE_POWER * (depth > 0))[None]
        self.mask: Float[Tensor, "size size"] = self._cut(mask[None])[0]
        self._grown = _grow(self.mask[None], round(config.mask_dilation * self.size / models.latent_size))
        self.depth: Float[Tensor, "size size"] = self._continued(depth[None])[0]

    def _cut(self, planes: Planes) -> Planes:
        return _resize(F.pad(planes, self._padding), self.size)

    def _continued(self, planes: Planes) -> Planes:
        return _extend(self._cut(planes * self._weight), self._cut(self._weight))

    def picture(self, image: Float[Tensor, "h w 3"]) -> Float[Tensor, "size size 3"]:
        """The object in `image`, which is the view or an edited copy of it."""
        colours = self._continued(image.cpu().permute(2, 0, 1))
        return (BACKGROUND + self._grown * (colours - BACKGROUND)).permute(1, 2, 0)

    def inverse_depth(self) -> Float[Tensor, "size size"]:
        """The ControlNet's depth picture: inverse depth, near is white. Stray depths do not set its range."""
        inverse = 1 / self.depth
        far, near = inverse[self.mask >= self.mask.max() / 2].quantile(torch.tensor([_STRAYS, 1 - _STRAYS]))
        scaled = 1 - (near - inverse) / (near - far).clamp(min=_SHALLOWEST * near)
        return self._grown[0] * (FARTHEST + (1 - FARTHEST) * scaled.clamp(0, 1))

    def paste(self, picture: Float[Tensor, "size size 3"]) -> Float[Tensor, "h w 3"]:
        """The view with its object taken from `picture`, through the mask as it was before growing."""
        back = [-amount for amount in self._padding]
        planes = F.pad(_resize(picture.permute(2, 0, 1), self._side), back)
        share = F.pad(torch.ones(self._side, self._side), back).to(self.view.mask) * self.view.mask
        return self.view.rgb.lerp(planes.permute(1, 2, 0).to(self.view.rgb), share[..., None])
