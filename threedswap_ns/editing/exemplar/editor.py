"""Project the reference, and grow its own patches over the sides that it cannot see."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.editing.exemplar.glossy import Glossy
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import erode, ramp
from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera
from threedswap_ns.shading.drawn import shading_as_drawn
from threedswap_ns.texture.bake import WELL_SEEN, View, match_view, project, trust_in
from threedswap_ns.texture.courses import courses_on_surface
from threedswap_ns.texture.parameters import ShadingParameters
from threedswap_ns.texture.quilt import quilt
from threedswap_ns.texture.scene import Scene
from threedswap_ns.texture.swatch import Swatch, flatten_view
from threedswap_ns.uv.texels import Texels

_HIDDEN_BY_CONTRAST, _FLAT = 1.5, 0.05
"""A smear goes unnoticed up to the first times the material's contrast, less the second."""
_DETAIL_REACH = 4
"""Edges of the mesh. What varies faster than over these is the material's contrast."""
_SLIVER = 80
"""The reference's side over the width of a sliver along the outline that may be left unpainted by a slip."""
_GLIMPSED, _SLANTED = 0.05, 0.8
"""On a surface seen only at a slant, a good view is the second times the median of the cosines above the first."""
_BELIEVED, _LOCKED = (0.3, 0.8), (0.7, 1.2)
"""The cosines, over that of a good view, between which the reference comes to be continued from, and to be kept."""
_MATCHING_ROUNDS = 6
_SOLID, _PAINTED = 0.9, 0.8
"""The shares of a pixel that must be the object, and the edit, for it to be copied from."""
_UNTOUCHED, _SURE = 0.01, 0.9
"""A texel is outside the edit under the first, and its colour is evidence of courses over the second."""
_NOTHING_HIDDEN = 1e-3
"""If the reference hides no more than this share of the texels, nothing is grown."""


class SurfaceEditor(ABC):
    """An editor that works on the texture itself, so that its views agree."""

    @abstractmethod
    def edit(self, reference: View, progress: Progress) -> Scene: ...


def _unnoticed(texels: Texels, colors: Float[Tensor, "k 3"], weights: Float[Tensor, "k"]) -> Float[Tensor, ""]:
    """How strong a smear the material's own contrast hides. Matching a pixel at a grazing angle makes one."""
    detail = (colors - texels.from_vertices(texels.spread(colors, weights, reach=_DETAIL_REACH))).square().mean(1)
    contrast = ((detail * weights).sum() / weights.sum().clamp(min=1e-6)).sqrt()
    return _HIDDEN_BY_CONTRAST * (contrast - _FLAT).clamp(min=0)


@dataclass(frozen=True, eq=False)
class ExemplarEditor(SurfaceEditor):
    scene: Scene
    region: Float[Tensor, "k"]
    """How much the edit applies to each texel."""
    painted: Float[Tensor, "k"]
    """Where the reference differs from its photo. Only that is copied from."""
    seed: int = 0
    finish: ShadingParameters = field(default_factory=ShadingParameters)
    """A roughness or a metalness that is given here is not inferred."""

    def _swatch(self, unlit: Float[Tensor, "k 3"], camera: Camera, steepest: float, level: bool) -> Swatch:
        """The well-seen part of the edit, laid flat."""
        texels, large = self.scene.texels, camera.resized(2 * camera.width, 2 * camera.height)
        picture = self.scene.wearing(texels.to_image(unlit)).render(large)
        guide = self.scene.wearing(texels.to_image(texels.smooth_normals * self.painted[:, None])).render(large)
        lengths, rays = guide.rgb.square().sum(-1).sqrt(), F.normalize(large.rays(), dim=-1)
        usable = (erode(picture.mask, 4) > _SOLID) & (erode(lengths, 2) > _PAINTED)
        usable &= (guide.rgb * rays).sum(-1) < -steepest * lengths
        fields = picture.rgb, large.unproject(picture.depth) / texels.width, guide.rgb, usable, camera.rotation
        image, points, normals, chosen, axes = (field.contiguous().cpu().numpy() for field in fields)
        swatch = flatten_view(image, points, normals, chosen, axes, level)
        if swatch is None:
            raise UserError("The reference's edit is too thin to carry round the object. Paint a larger part of it.")
        return swatch

    def edit(self, reference: View, progress: Progress) -> Scene:
        scene, texels, view = self.scene, self.scene.texels, reference
        progress("Projecting the reference", 0)
        old = texels.from_image(scene.texture)
        colors, cosines = project(scene, view)
        # A sliver left unpainted along the outline is a slip of the brush, and is grown over.
        inner = view.at(
            erode(scene.render(view.camera).mask, max(view.rgb.shape) // _SLIVER)[..., None], texels.positions
        )
        cosines *= self.painted.maximum(inner[:, 0] > 0.5)
        # On a surface seen only at a slant, such as a table top, the best that there is must do.
        seen = cosines[(cosines > _GLIMPSED) & (self.region > 0.5)]
        good = min(WELL_SEEN, _SLANTED * float(seen.median())) if len(seen) else WELL_SEEN
        believed = ramp(cosines / good, *_BELIEVED)
        trust = trust_in(cosines, good) * self.region

        def repainted(new: Float[Tensor, "k 3"]) -> Scene:
            return replace(scene, texture=texels.to_image(old.lerp(new, self.region[:, None]).clamp(0, 1)))

        def grown(unlit: Float[Tensor, "k 3"]) -> Float[Tensor, "k 3"]:
            if ((self.region > 0.5) & (believed < 0.5)).float().mean() <= _NOTHING_HIDDEN:
                return unlit
            untouched = self.region < _UNTOUCHED
            given = unlit, believed * self.region, ramp(cosines / good, *_LOCKED).where(~untouched, 0)
            right = view.camera.rotation[0].double().cpu().numpy()
            courses = courses_on_surface(*texels.on_host, unlit.cpu().numpy(), (given[1] > _SURE).cpu().numpy(), right)
            swatch = self._swatch(unlit, view.camera, good, level=courses is not None)
            return quilt(
                texels, swatch, right, progress, given=given, courses=courses, wanted=~untouched, seed=self.seed
            )

        if glossy := Glossy.of(scene, view.camera.position, colors, believed * self.painted * self.region, self.finish):
            return glossy.worn(grown(glossy.colors) if glossy.patterned else glossy.colors, self.region)
        tone = texels.from_vertices(texels.spread(colors, believed * self.region))
        projected = texels.from_image(match_view(repainted(tone.lerp(colors, believed[:, None])), view, trust).texture)
        light = shading_as_drawn(texels, scene.shading, scene.grooves, projected, believed * self.painted)
        unlit = grown(projected / light)
        progress("Matching the reference", 0)
        grazed = self.region * self.painted**4
        leeway = (trust + _unnoticed(texels, projected, trust))[:, None]
        return match_view(repainted(unlit * light), view, trust.maximum(grazed), _MATCHING_ROUNDS, leeway)


@dataclass(frozen=True, eq=False)
class FinishedEditor(SurfaceEditor):
    """For a material, which is laid on the whole surface at once and leaves nothing to carry round."""

    result: Scene

    def edit(self, reference: View, progress: Progress) -> Scene:
        return self.result
