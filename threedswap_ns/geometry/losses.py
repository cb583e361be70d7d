"""All the losses on one picture, as one step of autograd."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.photometric import photometric
from threedswap_ns.geometry.regularisers import Weights, surface_losses
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.render import RenderOutputs

ALPHA_WEIGHT = 0.3


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, value: Tensor, grad: Tensor) -> Tensor:
        ctx.grad = grad
        return value.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        grad, ctx.grad = ctx.grad, None
        return grad.mul_(outer), None, None


def image_loss(
    picture: RenderOutputs, photo: Photo, weights: Weights
) -> tuple[Float[Tensor, ""], dict[str, Float[Tensor, ""]]]:
    """The total, which has a gradient, and its terms, which have none."""
    planes, target = picture.planes.detach(), photo.floats(photo.pixels)
    grad = torch.empty_like(planes)
    usable = None if photo.usable is None else photo.floats(photo.usable) == 1
    # A burnt-out pixel says only that the scene was at least that bright.
    ours = planes[:3].clamp(max=1)
    ours = ours if usable is None else ours.where(usable, target[:3])
    terms = {"rgb": photometric(ours, target[:3], grad[:3])}
    if weights == Weights():
        grad[at.NORMAL :] = 0
    else:
        grad[at.SUMS :] = 0
        normals = None if photo.normals is None else photo.floats(photo.normals) * 2 - 1
        terms |= surface_losses(planes, photo.camera, target, normals, weights, grad)
    if photo.has_alpha:
        error = planes[at.ALPHA] - target[3]
        error = error if usable is None else error * usable[0]
        terms["alpha"] = ALPHA_WEIGHT * error.abs().mean()
        grad[at.ALPHA].add_(error.sign_(), alpha=ALPHA_WEIGHT / error.numel())
    if usable is not None:
        grad[:3] *= usable
    return _KnownGradient.apply(picture.planes, sum(terms.values()), grad), terms
