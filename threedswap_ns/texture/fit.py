"""Texture-GS's last stage: fit the texture and all the surfels to the photos."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.adam import RowAdam
from threedswap_ns.geometry.fit import GeometryFit, settling
from threedswap_ns.geometry.regularisers import Weights
from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import TextureBinding
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.binding import GROWTH, HIDDEN, bind_surfels, follow_surfels, overlaid

TEXTURE_RATE = 5e-3
SURFACE = Weights(normal=0.05, smoothness=0.02, distortion=0.3, outline=0.3)
_BARE_EVERY, _BARE_UNTIL = 8, 0.85
"""One step in so many fits the texture alone, without the object's harmonics, so that its look stays in the texture."""
_CLEAR_EVERY = 50
_LEAST_OPACITY = 0.7
_DRIFT = 2.0
"""How far a surfel may move from its face, in its own standard deviations."""


class TextureFit(GeometryFit):
    def __init__(
        self, scene: Scene, cameras: Sequence[Camera], steps: int, budget: int, adam: RowAdam, texture_adam: RowAdam
    ) -> None:
        super().__init__(scene.surfels, scene.labels, cameras, steps, budget, adam)
        self.fixed, self._start, self.texture_adam = len(scene.uv_maps), scene, texture_adam
        self.texture = scene.texture.detach().clone().requires_grad_()
        self._pixels = cameras[0].width * cameras[0].height
        home = bind_surfels(scene.surface, 0)[0]
        widths = home.scales.amax(1, keepdim=True).to(self.texture)
        self._widest = widths + math.log(GROWTH)
        self._bounds = [home.means.to(widths) + side * _DRIFT * widths.exp() for side in (-1, 1)]

    @property
    def scene(self) -> Scene:
        return replace(self._start, surfels=self.surfels.detach(), labels=self.labels, texture=self.texture.detach())

    def _is_bare(self, step: int) -> bool:
        return step % _BARE_EVERY == 0 and step < _BARE_UNTIL * self.steps and self._start.view_dependent

    def _binding(self, step: int) -> TextureBinding:
        return TextureBinding(
            self._start.uv_maps, Mipmap.of(self.texture), self._start.view_dependent and not self._is_bare(step)
        )

    def _weights(self, fraction: float) -> Weights:
        return SURFACE

    @torch.no_grad()
    def _update(self, step: int) -> None:
        assert self.texture.grad is not None
        touched = self.texture.grad[..., 1].flatten().abs().sign_()
        # A texel at the very edge of a hit has a tiny gradient, and must not move as far as one that fills a pixel.
        eps = 0.2 / (3 * self._pixels)
        self.texture_adam.step("texture", self.texture, touched, TEXTURE_RATE * settling(step / self.steps), eps)
        if step % _BARE_EVERY == 0:
            self.texture.clamp_(0, 1)
        if step % _CLEAR_EVERY == 0:
            self.surfels.opacities[overlaid(self._start.surface, self.surfels.means)] = HIDDEN
        if self._is_bare(step):
            # Its error is mostly the missing sheen, which the shape must not bend to explain.
            for value in (*vars(self.surfels).values(), self._absgrad):
                value.grad = None
            return
        super()._update(step)
        bound = self.surfels.detach()[: self.fixed]
        bound.scales.clamp_(max=self._widest)
        bound.means.clamp_(*self._bounds)
        bound.opacities.clamp_(min=math.log(_LEAST_OPACITY / (1 - _LEAST_OPACITY)))


class _ShapeFit(TextureFit):
    """Only the bound surfels move, and their harmonics stay as they are."""

    def _update(self, step: int) -> None:
        self.surfels.features_rest.grad = None
        assert self._absgrad.grad is not None
        self._absgrad.grad[self.fixed :] = 0
        super()._update(step)


def follow_views(scene: Scene, views: Sequence[Photo], steps: int, progress: Progress) -> Scene:
    """Let the object's shape and texture follow edited views. Its surfels stay near the surface. No other moves."""
    # The end of a run's schedule: small steps, and no surfel added or removed.
    total, start = 5 * steps + 5, replace(scene, surfels=scene.drawn.clone())
    fit = _ShapeFit(start, [view.camera for view in views], total, len(scene.surfels), RowAdam(), RowAdam())
    for step in range(total - steps, total):
        progress("Letting the shape follow", 1 - (total - step) / steps)
        fit.step(views[step % len(views)], step)
    bound = replace(fit.scene.bound, features_rest=scene.bound.features_rest)
    moved = scene.reshaped(bound, follow_surfels(scene.surface, bound.means))
    return replace(moved, texture=fit.texture.detach().clamp(0, 1))
