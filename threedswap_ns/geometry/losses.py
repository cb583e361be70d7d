"""All the losses on one picture, with their gradient."""

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.photometric import photometric
from threedswap_ns.geometry.regularisers import Weights, surface_losses
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.render import RenderOutputs

ALPHA_WEIGHT = 0.3


def image_loss(
    outputs: RenderOutputs,
    photo: Photo,
    weights: Weights,
    gain: Float[Tensor, "3"] | None = None,
    trust: Float[Tensor, "h w"] | None = None,
) -> tuple[dict[str, Float[Tensor, ""]], Float[Tensor, "planes h w"]]:
    """The terms, and the gradient of their sum for the planes that have one.

    Args:
        gain: The photo's exposure, over the scene's.
        trust: Scales the gradient that each pixel of the photo gives.
    """
    planes, target = outputs.planes, photo.floats(photo.pixels)
    grad = torch.empty_like(planes[: at.SUMS])
    usable = None if photo.usable is None else photo.floats(photo.usable) == 1
    # A burnt-out pixel says only that the scene was at least that bright.
    ours = planes[:3].clamp(max=1) if gain is None else (planes[:3] * gain[:, None, None]).clamp_(max=1)
    ours = ours if usable is None else ours.where(usable, target[:3])
    terms = {"rgb": photometric(ours, target[:3], grad[:3])}
    if weights == Weights():
        grad[at.NORMAL :] = 0
    else:
        normals = None if photo.normals is None else photo.floats(photo.normals) * 2 - 1
        terms |= surface_losses(planes, photo.camera, target, normals, weights, grad)
    if photo.has_alpha:
        error = planes[at.ALPHA] - target[3]
        error = error if usable is None else error * usable[0]
        terms["alpha"] = ALPHA_WEIGHT * error.abs().mean()
        grad[at.ALPHA].add_(
            error.sign_() if trust is None else error.sign_() * trust, alpha=ALPHA_WEIGHT / error.numel()
        )
    for factor in (usable, trust):
        if factor is not None:
            grad[:3] *= factor
    return terms, grad
