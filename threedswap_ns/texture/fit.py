"""Texture-GS's last stage: fit the texture and all the surfels to the photos."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.descent import MEMORY, Rates, descend
from threedswap_ns.geometry.fit import GeometryFit, settling
from threedswap_ns.geometry.regularisers import Weights
from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import Array, inlined, launch
from threedswap_ns.raster.lanes import ONE, ZERO, Real
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import Rasterization, TextureBinding
from threedswap_ns.raster.vectors import dot, triple
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.binding import GROWTH, HIDDEN, bind_surfels, follow_surfels, overlaid

TEXTURE_RATE, HARMONICS_RATE = 8e-3, 1.4e-2
"""The bound surfels begin without harmonics, and have few steps to learn them in."""
SURFACE = Weights(normal=0.03, smoothness=0.012, distortion=0.12, outline=0.3)
BATCH = 4
"""Photos whose gradients make one step of the texture, which passes over every texel however few a photo shows."""
BARE_EVERY, BARE_UNTIL = 12, 0.9
"""One step in so many fits the texture alone, without the object's harmonics, so that its look stays in the texture."""
FAINT_TEXEL = 0.2
"""In pixels. A texel that covers less than this, as at the very edge of a hit, moves that much less far."""
_CLEAR_EVERY = 50
"""Steps between removals of the background surfels that have settled on the object."""
LEAST_OPACITY = 0.7
DRIFT = 2.0
"""How far a surfel may move from its face, in its own standard deviations."""
_FOLLOWING_SHARE = 0.2
"""A shape follows an edit at the rates of this last part of a run: small steps, and no surfel added or removed."""


@inlined
def _rms_step(texel: int, colors: Array, grads: Array, squares: Array, rate: Real, floor: Real) -> None:
    """RMSprop. `squares` has each texel's second moment and its own correction for bias."""
    grad = triple(grads, texel, 0)
    if dot(grad, grad) > ZERO:
        square = MEMORY * squares[texel, 0] + (ONE - MEMORY) * dot(grad, grad)
        bias = MEMORY * squares[texel, 1] + (ONE - MEMORY)
        squares[texel, 0], squares[texel, 1] = square, bias
        step = rate / math.sqrt(square / bias + floor)
        for c in range(3):
            colors[texel, c] = min(max(colors[texel, c] - step * grad[c], ZERO), ONE)


def step_texture(
    texture: Float[Tensor, "size size 3"],
    grads: Float[Tensor, "texels 3"],
    squares: Float[Tensor, "texels 2"],
    rate: float,
    floor: float,
) -> None:
    launch(_rms_step, len(grads), texture.view(-1, 3), grads, squares, rate, floor)


class TextureFit(GeometryFit):
    fade, object_share = 0.01, 1.0

    def __init__(
        self,
        scene: Scene,
        cameras: Sequence[Camera],
        steps: int,
        budget: int,
        state: Float[Tensor, "n state"] | None = None,
        squares: Float[Tensor, "texels 2"] | None = None,
    ) -> None:
        super().__init__(scene.surfels, scene.labels, cameras, steps, budget, state)
        self.fixed, self._start = len(scene.uv_maps), scene
        self.texture = scene.texture.clone(memory_format=torch.contiguous_format)
        self.squares = self.texture.new_zeros(len(self.texture) ** 2, 2) if squares is None else squares
        self._mipmap, self._pixels = Mipmap.of(self.texture), cameras[0].width * cameras[0].height
        self._grads: Tensor | None = None
        home = bind_surfels(scene.surface, 0)[0]
        widths = home.scales.amax(1, keepdim=True).to(self.texture)
        # No photo sees the foot, so what moves it is noise, and would spread it over the ground.
        free = 1 if scene.surface.foot is None else torch.from_numpy(~scene.surface.foot).to(widths)[:, None]
        self._widest = widths + free * math.log(GROWTH)
        self._bounds = [home.means.to(widths) + side * free * DRIFT * widths.exp() for side in (-1, 1)]

    @property
    def scene(self) -> Scene:
        return replace(self._start, surfels=self.surfels, labels=self.labels, texture=self.texture)

    def _is_bare(self, step: int) -> bool:
        return step % BARE_EVERY == 0 and step < BARE_UNTIL * self.steps and self._start.view_dependent

    def _binding(self, step: int) -> TextureBinding:
        return TextureBinding(self._start.uv_maps, self._mipmap, self._start.view_dependent and not self._is_bare(step))

    def _weights(self, fraction: float) -> Weights:
        return SURFACE

    def _rates(self, fraction: float) -> Rates:
        return super()._rates(fraction)._replace(object_features_rest=HARMONICS_RATE * settling(fraction))

    def _update(self, drawn: Rasterization, grad: Float[Tensor, "sums h w"], step: int) -> None:
        self._grads = drawn.texel_gradients() if self._grads is None else self._grads
        grads = drawn.backward(grad, self._grads)
        if (step + 1) % BATCH == 0:
            rate, floor = (
                math.sqrt(3) * TEXTURE_RATE * settling(step / self.steps),
                (FAINT_TEXEL / self._pixels) ** 2 / 3,
            )
            step_texture(self.texture, self._mipmap.take_gradient(self._grads), self.squares, rate, floor)
            self._mipmap.fill(self.texture)
        if step % _CLEAR_EVERY == 0:
            self.surfels.opacities[overlaid(self._start.surface, self.surfels.means)] = HIDDEN
        # A bare step's error is mostly the missing sheen, which the shape must not bend to explain.
        if not self._is_bare(step):
            self._move(drawn, grads, step)
            bound = self.surfels[: self.fixed]
            bound.scales.clamp_(max=self._widest)
            bound.means.clamp_(*self._bounds)
            bound.opacities.clamp_(min=math.log(LEAST_OPACITY / (1 - LEAST_OPACITY)))


class _ShapeFit(TextureFit):
    """Only the bound surfels move, and their harmonics stay as they are."""

    object_share = GeometryFit.object_share

    def _move(self, drawn: Rasterization, grads: Float[Tensor, "n record"], step: int) -> None:
        descend(drawn, grads, self.state, self._rates(step / self.steps)._replace(object_features_rest=0), self.fixed)


def follow_views(scene: Scene, views: Sequence[Photo], steps: int, progress: Progress) -> Scene:
    """Let the object's shape and texture follow edited views. Its surfels stay near the surface. No other moves."""
    total, start = round(steps / _FOLLOWING_SHARE), replace(scene, surfels=scene.drawn.clone())
    fit = _ShapeFit(start, [view.camera for view in views], total, len(scene.surfels))
    for step in range(total - steps, total):
        progress("Letting the shape follow", 1 - (total - step) / steps)
        fit.step(views[step % len(views)], step)
    bound = replace(fit.scene.bound, features_rest=scene.bound.features_rest)
    return replace(scene.reshaped(bound, follow_surfels(scene.surface, bound.means)), texture=fit.texture)
