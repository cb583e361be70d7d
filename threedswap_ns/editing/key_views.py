"""Which views to edit, and in what order."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Viewpoint
from threedswap_ns.editing.editor import KeyView
from threedswap_ns.geometry.poses import angles_between, outward, spread_out
from threedswap_ns.texture.bake import vertex_visibility
from threedswap_ns.texture.scene import Scene

_CONSIDERED = 48
_WORTHWHILE = 0.004
"""The least gain in the mean cosine over the surface for which a view is added."""


def choose_key_views(
    scene: Scene, viewpoints: Sequence[Viewpoint], first: Viewpoint | None, most: int
) -> list[Viewpoint]:
    """Few that between them see the surface squarely, spreading outward from `first` or else from the best."""
    options = spread_out(viewpoints, _CONSIDERED)
    if first is not None:
        options = [first, *(photo for photo in options if photo.name != first.name)]
    visibilities = torch.stack([vertex_visibility(scene, photo.camera) for photo in options])
    chosen = [0 if first is not None else int(visibilities.sum(1).argmax())]
    while len(chosen) < most:
        gains = (visibilities - visibilities[chosen].amax(0)).clamp(min=0).mean(1)
        if gains.max() < _WORTHWHILE:
            break
        chosen.append(int(gains.argmax()))
    angles = angles_between([photo.camera for photo in options], scene.bound.means.mean(0))
    return [options[view] for view in outward(angles, chosen)]


def draw_key_views(
    scene: Scene, photos: Sequence[Viewpoint], region: Float[Tensor, "k"] | None = None
) -> list[KeyView]:
    """The scene from those photos' cameras. The masks show `region`, or else the whole object."""
    angles = angles_between([photo.camera for photo in photos], scene.bound.means.mean(0))
    stencils = []
    if region is not None and region.min() < 1:
        marked = scene.texels.to_image(region[:, None].expand(-1, 3))
        stencils = [scene.wearing(marked), scene.wearing(torch.zeros_like(marked))]
    views = []
    for index, photo in enumerate(photos):
        picture = scene.render(photo.camera)
        mask = (
            torch.sub(*(stencil.render(photo.camera).rgb[..., 0] for stencil in stencils)) if stencils else picture.mask
        )
        neighbour = int(angles[index, :index].argmin()) if index else 0
        depth = picture.depth * (picture.alpha > 0.5)
        views.append(KeyView(photo.name, photo.camera, picture.rgb.clamp(0, 1), depth, mask.clamp(0, 1), neighbour))
    return views
