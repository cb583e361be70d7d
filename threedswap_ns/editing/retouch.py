"""Fit the texture again to views that the user has retouched."""

from collections.abc import Sequence
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.reference import changed_pixels
from threedswap_ns.errors import UserError
from threedswap_ns.texture.bake import Blend, View, match_view, project, trust_in
from threedswap_ns.texture.scene import Scene


def retouch(scene: Scene, views: Sequence[View]) -> tuple[Scene, Float[Tensor, "k"]]:
    """The scene with whatever differs in the views, and how much each texel changed.

    A stroke made in one view is not undone by the others, which still show the old texture there.
    """
    texels, blend = scene.texels, Blend(scene, sharp=True)
    changes = [changed_pixels(scene.render(view.camera).rgb.clamp(0, 1), view.rgb) for view in views]
    strokes = [view.at(c[..., None], texels.positions)[:, 0] for view, c in zip(views, changes, strict=True)]
    for view, painted in zip(views, strokes, strict=True):
        blend.add(view, favour=painted)
    region = blend.known
    if not region.any():
        raise UserError("The edited views are the same as the run's own. Paint on the object in at least one of them.")
    texture = texels.to_image(texels.from_image(scene.texture).lerp(blend.colors(), region[:, None]))
    result = replace(scene.without_harmonics(region), texture=texture)
    for view, painted in zip(views, strokes, strict=True):
        if painted.any():
            result = match_view(result, view, trust_in(project(scene, view)[1]) * painted, rounds=3)
    return result, region
