"""A whole scene as a value. An edit makes a new one, so a render in another thread never sees half of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.images import resized
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.harmonics import rgb_to_sh
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import RenderOutputs, Surfels, TextureBinding, render
from threedswap_ns.shading.coat import Coat
from threedswap_ns.shading.estimate import estimate_light
from threedswap_ns.shading.grooves import groove_depths, with_grooves
from threedswap_ns.shading.light import Light
from threedswap_ns.uv.mesh import Surface
from threedswap_ns.uv.texels import Texels

_NEARLY_ALL = 0.9
"""An edit of this share of the texels leaves no harmonics worth keeping."""
_texels = lru_cache(1)(Texels.of)


@lru_cache(1)
def _light(surfels: Surfels, surface: Surface, texture: Float[Tensor, "size size 3"]) -> Light:
    seen = torch.from_numpy(surface.incidence @ surface.contact == 0)
    return estimate_light(surfels[len(surface.faces) :], _texels(surface, len(texture), texture.device), texture, seen)


@dataclass(frozen=True, eq=False)
class PlainScene:
    """Surfels that have no texture yet."""

    surfels: Surfels
    labels: Float[Tensor, "n"]
    """One on the object."""

    @property
    def binding(self) -> TextureBinding | None:
        return None

    @property
    def drawn(self) -> Surfels:
        """The surfels as they are to look."""
        return self.surfels

    def render(self, camera: Camera, shown: Bool[Tensor, "n"] | None = None) -> RenderOutputs:
        surfels = self.drawn if shown is None else self.drawn.only(shown)
        with torch.no_grad():
            return render(surfels, camera, self.binding, labels=self.labels)

    def plain(self) -> PlainScene:
        return self

    def unedited(self) -> Self:
        """As it was captured."""
        return self

    def snapshot(self) -> Self:
        """A copy of what training changes in place."""
        return replace(self, surfels=self.surfels.clone())


@dataclass(frozen=True, eq=False)
class Scene(PlainScene):
    """The first surfels are bound to `surface`, one to each face, and wear `texture`.

    What was captured is never overwritten. An edit changes `texture` and `repainted`, and `unedited` takes it back.
    """

    surface: Surface
    uv_maps: Float[Tensor, "m 2 4"]
    texture: Float[Tensor, "size size 3"]
    shading: Float[Tensor, "v 3"] | None = None
    """The grey factor by which the photos' light scales a colour at each vertex. Paint takes it."""
    captured: Float[Tensor, "side side 3"] | None = None
    """The photos' own texture, once it is fitted."""
    repainted: Bool[Tensor, "m"] | None = None
    """The bound surfels that are drawn without their harmonics, which belong to the photos' own texture."""
    normals: Float[Tensor, "small small 3"] | None = None
    """In the world, with the measured detail that is finer than the surface, laid out as the texture is."""
    captured_shape: tuple[Surfels, Surface] | None = None
    """The bound surfels and the surface as they were, if they have followed an edit."""
    light: Light | None = None
    """The photos' own. A run of format 1 has none, so ask for `own_light`."""
    coat: Coat | None = None
    """A material. The texture then holds its matte look, and its shine is added to each picture."""

    def render(self, camera: Camera, shown: Bool[Tensor, "n"] | None = None) -> RenderOutputs:
        picture = super().render(camera, shown)
        if self.coat:
            self.coat.draw(picture, camera)
        return picture

    @property
    def own_light(self) -> Light:
        return self.light or _light(self.surfels, self.surface, self.unedited().texture)

    @cached_property
    def view_dependent(self) -> bool:
        """Whether any of the object's harmonics apply."""
        return self.repainted is None or not self.repainted.all()

    @cached_property
    def binding(self) -> TextureBinding:
        return TextureBinding(self.uv_maps, Mipmap.of(self.texture.detach()), self.view_dependent)

    @cached_property
    def drawn(self) -> Surfels:
        if self.repainted is None or not self.view_dependent:
            return self.surfels
        harmonics = self.surfels.features_rest.clone()
        harmonics[: len(self.repainted)][self.repainted] = 0
        return replace(self.surfels, features_rest=harmonics)

    @property
    def texels(self) -> Texels:
        return _texels(self.surface, len(self.texture), self.texture.device)

    @property
    def bound(self) -> Surfels:
        return self.surfels[: len(self.uv_maps)]

    @property
    def grooves(self) -> Float[Tensor, "k 1"]:
        """As `groove_depths` gives them. Lines on a painted object are print."""
        if self.captured is None or not self.own_light.plain:
            return torch.zeros_like(self.texels.shares[:, :1])
        return self.own_light.plain * groove_depths(self.texels, self.captured)

    def relief(self, grooves: float = 1.0) -> Float[Tensor, "k 3"]:
        """The normals at the texels, with the fine detail and that much of the grooves."""
        texels = self.texels
        normals = texels.normals if self.normals is None else texels.from_image(resized(self.normals, texels.size))
        return with_grooves(normals, texels, grooves * self.grooves)

    @cached_property
    def edited(self) -> bool:
        return self.captured is not None and not torch.equal(self.captured, self.texture)

    def snapshot(self) -> Scene:
        """It can be edited, as a finished scene can."""
        texture = self.texture.detach().clamp(0, 1)
        return replace(self, surfels=self.surfels.clone(), texture=texture, captured=texture)

    def wearing(self, texture: Float[Tensor, "size size 3"], coat: Coat | None = None) -> Scene:
        """The scene in another texture of any size, without the old one's view-dependent colour."""
        repainted = torch.ones_like(self.uv_maps[:, 0, 0], dtype=torch.bool)
        return replace(self, texture=texture, repainted=repainted, coat=coat)

    def reshaped(self, bound: Surfels, surface: Surface) -> Scene:
        surfels, before = (
            bound.join(self.surfels[len(bound) :]),
            self.captured_shape or (self.bound.clone(), self.surface),
        )
        return replace(self, surfels=surfels, surface=surface, captured_shape=before)

    def unedited(self) -> Scene:
        if self.captured is None:
            return self
        scene = self.reshaped(*self.captured_shape) if self.captured_shape else self
        return replace(scene, texture=self.captured, repainted=None, captured_shape=None, coat=None)

    def without_harmonics(self, region: Float[Tensor, "k"]) -> Scene:
        """Without view-dependent colour, or a material's shine, on the texels of `region`, ready for an edit there."""
        if region.mean() > _NEARLY_ALL:
            return self.wearing(self.texture)
        coat = self.coat and self.coat.without(self.texels.to_image(region[:, None]))
        if not self.view_dependent:
            return replace(self, coat=coat)
        faces = torch.from_numpy(self.surface.faces).to(region.device)
        touched = (self.texels.to_vertices(region[:, None])[faces, 0] > 0.5).any(1)
        return replace(self, repainted=touched if self.repainted is None else touched | self.repainted, coat=coat)

    def captured_colors(self) -> Float[Tensor, "k 3"]:
        return self.texels.from_image(resized(self.unedited().texture, self.texels.size))

    def colors_at(self, points: Float[Tensor, "n 3"], uv_maps: Float[Tensor, "n 2 4"]) -> Float[Tensor, "n 3"]:
        uvs = (uv_maps[..., :3] * points[:, None]).sum(-1) + uv_maps[..., 3]
        image = self.texture.permute(2, 0, 1)[None]
        return F.grid_sample(image, uvs[None, None] * 2 - 1, padding_mode="border", align_corners=False)[0, :, 0].T

    def plain(self) -> PlainScene:
        """Each of the object's surfels takes the colour at its centre."""
        count, dc, rest = len(self.uv_maps), self.surfels.features_dc.clone(), self.drawn.features_rest.clone()
        dc[:count] = rgb_to_sh(self.colors_at(self.bound.means, self.uv_maps))
        rest[:count] *= self.view_dependent
        return PlainScene(replace(self.surfels, features_dc=dc, features_rest=rest), self.labels)
