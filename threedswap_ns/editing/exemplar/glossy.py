"""A reference that shines becomes a material, so that its highlights follow the view and are not copied as paint."""

from __future__ import annotations

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.progress import log
from threedswap_ns.shading.coat import surface_layers
from threedswap_ns.shading.gloss import Finish, Sighting, infer_finish, without_light
from threedswap_ns.shading.lighting import Lighting, typical_color
from threedswap_ns.texture.layers import cavities
from threedswap_ns.texture.material import coated_part, current_light
from threedswap_ns.texture.parameters import ShadingParameters
from threedswap_ns.texture.scene import Scene

_SAMPLES, _FEWEST, _SURE = 6000, 500, 0.5
_DETAIL_REACH, _PATTERNED = 4, 0.03
"""A material has a pattern if half of it is the second off its mean over the first, in edges."""


@dataclass(frozen=True, eq=False)
class Glossy:
    scene: Scene
    finish: Finish
    colors: Float[Tensor, "k 3"]
    """Without the light, where the reference shows them. A plain material has its one colour elsewhere."""
    patterned: bool

    @staticmethod
    def of(
        scene: Scene,
        eye: Float[Tensor, "3"],
        colors: Float[Tensor, "k 3"],
        weights: Float[Tensor, "k"],
        given: ShadingParameters,
    ) -> Glossy | None:
        """From the colours that the texels have from `eye`, as far as they have `weights`."""
        texels, rows = scene.texels, (weights > _SURE).nonzero()[:, 0]
        if len(rows) < _FEWEST:
            return None
        form = colors, scene.relief(), cavities(scene, 1), texels.places, texels.positions

        def sighting(chosen: Tensor) -> Sighting:
            shown, normals, shares, places, positions = (each[chosen] for each in form)
            return Sighting(shown, normals, shares, texels.uvs(places), positions, eye - positions)

        some = sighting(rows[:: len(rows) // _SAMPLES + 1])
        lighting = Lighting.of(current_light(scene), texels, typical_color(some.colors))
        if not (finish := infer_finish(some, lighting, given.roughness, given.metallic)):
            return None
        log.info(f"Reference: its roughness is {finish.roughness:g}, and its metalness {finish.metallic:g}")
        glimpsed, base = (weights > 0).nonzero()[:, 0], finish.color.repeat(len(colors), 1)
        base[glimpsed], marks = without_light(sighting(glimpsed), lighting, finish)
        detail = (base - texels.from_vertices(texels.spread(base, weights, _DETAIL_REACH)))[rows]
        if not (patterned := bool(detail.abs().mean(1).median() > _PATTERNED)):
            base[glimpsed] = finish.color.lerp(colors[glimpsed], (marks * weights[glimpsed])[:, None])
        return Glossy(scene, finish, base, patterned)

    def worn(self, colors: Float[Tensor, "k 3"], region: Float[Tensor, "k"]) -> Scene:
        finish = colors.new_tensor([self.finish.roughness, self.finish.metallic]).expand(len(colors), 2)
        return coated_part(
            self.scene, surface_layers(colors, self.scene.relief(), finish, cavities(self.scene, 1)), region
        )
