"""Texture-GS's first stage: fit plain surfels to the photos."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry import descent
from threedswap_ns.geometry.calibration import Calibration
from threedswap_ns.geometry.clearing import Clearing
from threedswap_ns.geometry.densify import refine, spatial_order
from threedswap_ns.geometry.descent import Rates, descend
from threedswap_ns.geometry.losses import image_loss
from threedswap_ns.geometry.regularisers import Weights
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Rasterization, Surfels, TextureBinding, rasterize

RATES = Rates(
    means=6e-4,
    quats=1.2e-2,
    scales=3e-2,
    opacities=7e-2,
    features_dc=2.4e-2,
    features_rest=1e-3,
    object_features_rest=5e-3,
)
"""Adam's rates. The object's harmonics learn faster, because what they do not explain would dent it."""
MEANS_DECAY = 1 / 30
"""The means' rate at the end, over that at the start."""
SURFACE = Weights(normal=0.08, smoothness=0.04, distortion=1.5)
OPACITY_WEIGHT = 1e-3
"""Of Texture-GS's 0/1 loss."""
SURFACE_FROM = 0.04
"""This and the next five are fractions of the run. From this the surface's losses apply, and photos are doubted."""
ALL_HARMONICS_FROM = 0.2
"""Any later, and a glossy surface is dented to explain its reflections."""
COARSE_UNTIL = 0.42
"""Until then the photos are halved."""
GROW_UNTIL = 0.62
"""By then the surfels have reached their budget."""
SETTLE_FROM = 0.76
"""From then the rates fall."""
REFINE_UNTIL = 0.84
"""After that no surfel is split or dropped."""
LAST_RATE = 0.05
"""The share of the rates that is left at the end, so that no one photo has the last word."""
LEAST_OPACITY = 0.02, 0.05
"""Under this a surfel is dropped: while their number grows, and after."""
OBJECT_THRIFT, NEED_POWER = 0.5, 0.75
"""A surfel's need to be split is its summed `absgrad` over its sightings to this power. The object's counts for less,
because the texture will hold its detail."""
RAREST = 0.1
"""A surfel that few photos show gets few steps, so it takes longer ones, as if at least this share showed it."""
FAINTEST = 0.004
"""A hit that adds less than this to a pixel gets no gradient. At five times this, faint floaters stay for good."""
REFINEMENTS, SHORTEST_INTERVAL = 40, 20
"""How often in a run surfels are split and dropped, and the fewest steps between."""
SMALLEST_SIDE, FEWEST_SURFELS = 128, 2000
"""Of a reduced photo, and of a budget."""
_SAMPLED, _MARGIN = 7, 12
"""A photo with alpha is cropped round one surfel in so many, each in its turn, with a margin in pixels."""


def settling(fraction: float) -> float:
    return min(1.0, LAST_RATE + (1 - LAST_RATE) * (1 - fraction) / (1 - SETTLE_FROM))


def budget_for(photos: Sequence[Photo], per_pixel: float, most: int) -> int:
    """Surfels in proportion to the pixels that show something."""
    shown = [float((p.pixels[3] > 127).sum()) if p.has_alpha else p.pixels[0].numel() for p in photos]
    return int(min(most, max(FEWEST_SURFELS, per_pixel * sum(shown) / len(shown))))


def coarse(photo: Photo) -> Photo:
    return photo.halved if min(photo.camera.width, photo.camera.height) >= 2 * SMALLEST_SIDE else photo


def fresh_state(count: int, like: Tensor) -> Float[Tensor, "count state"]:
    state = like.new_zeros(count, descent.STATE)
    state[:, descent.RATE] = 1
    return state


class GeometryFit:
    """Its tensors change in place, and only while `lock` is held."""

    fixed = 0
    """The first rows, which are never split, faded or dropped."""
    fade = 0.03
    """The opacity that a surfel loses at each refinement, if every photo shows it."""
    object_share = 0.5
    """Of the rates. Many photos see the object, so it gets many steps, and shorter ones leave it smoother."""

    def __init__(
        self,
        surfels: Surfels,
        labels: Float[Tensor, "n"],
        cameras: Sequence[Camera],
        steps: int,
        budget: int,
        state: Float[Tensor, "n state"] | None = None,
    ) -> None:
        """`state` is the optimiser's, as `descent` lays it out."""
        self.lock, self.updates = threading.Lock(), 0
        self.surfels = Surfels(*(value.contiguous() for value in vars(surfels).values()))
        self.labels, self.steps, self.budget = labels, steps, budget
        self.state = fresh_state(len(labels), labels) if state is None else state
        self._clearing = Clearing.of(cameras)

    def _binding(self, step: int) -> TextureBinding | None:
        return None

    def _weights(self, fraction: float) -> Weights:
        return SURFACE if fraction >= SURFACE_FROM else Weights()

    def _rates(self, fraction: float) -> Rates:
        rates = Rates(*(rate * settling(fraction) for rate in RATES))
        opacity_loss = OPACITY_WEIGHT / len(self.labels) * (fraction >= GROW_UNTIL)
        return rates._replace(
            means=RATES.means * MEANS_DECAY**fraction, opacity_loss=opacity_loss, object_share=self.object_share
        )

    def step(self, photo: Photo, step: int, calibration: Calibration | None = None) -> dict[str, Tensor]:
        """Fit to one photo, and return the terms of the loss. Without `calibration`, the photo is taken as it is."""
        fraction = step / self.steps
        photo = coarse(photo) if fraction < COARSE_UNTIL else photo
        photo = calibration.posed(photo) if calibration else photo
        photo = photo.round_object(self.surfels.means[min(step % _SAMPLED, len(self.labels) - 1) :: _SAMPLED], _MARGIN)
        photo = photo.uploaded()
        degree = 1 + int(2 * fraction / ALL_HARMONICS_FROM)
        drawn = rasterize(
            self.surfels, photo.camera, self._binding(step), labels=self.labels, sh_degree=degree, faintest=FAINTEST
        )
        gain = calibration.gains[photo.name] if calibration else None
        trust = calibration.compare(drawn.outputs, photo) if calibration and fraction >= SURFACE_FROM else None
        terms, grad = image_loss(drawn.outputs, photo, self._weights(fraction), gain, trust)
        with self.lock:
            self._update(drawn, grad, step)
            self.updates += 1
        return terms

    def _update(self, drawn: Rasterization, grad: Float[Tensor, "sums h w"], step: int) -> None:
        self._move(drawn, drawn.backward(grad), step)

    def _move(self, drawn: Rasterization, grads: Float[Tensor, "n record"], step: int) -> None:
        fraction, every = step / self.steps, max(SHORTEST_INTERVAL, self.steps // REFINEMENTS)
        descend(drawn, grads, self.state, self._rates(fraction), len(self.labels))
        if (step + 1) % every == 0 and fraction < REFINE_UNTIL:
            self._refine(fraction, every)

    def _refine(self, fraction: float, interval: int) -> None:
        surfels, counts = self.surfels, self.state[:, descent.VISIBLE_COUNT]
        free, shown = torch.arange(len(surfels), device=counts.device) >= self.fixed, (counts / interval).clamp(max=1)
        # Fading what was seen removes floaters: only what the photos need comes back.
        faded = (surfels.opacities.sigmoid() - self.fade * free * shown).clamp(1e-4, 1 - 1e-4)
        clearing, on_object = self._clearing, self.labels > 0.5
        outside = clearing.outside(surfels.means, on_object)
        useful = (faded > LEAST_OPACITY[fraction >= GROW_UNTIL]) & (on_object | ~clearing.unconfirmed(outside, shown))
        scales = surfels.scales.where(~free[:, None], surfels.scales.minimum(clearing.widest(outside)))
        need = (
            self.state[:, descent.ABSGRAD_SUM]
            / counts.clamp(min=1) ** NEED_POWER
            * free
            * (1 - OBJECT_THRIFT * self.labels)
        )
        share = min(1.0, interval / self.steps / max(GROW_UNTIL - fraction, 1e-9))
        budget = round(len(surfels) + (self.budget - len(surfels)) * share)
        refined, rows = refine(replace(surfels, scales=scales, opacities=faded.logit()), need, useful | ~free, budget)
        order = spatial_order((refined.means - clearing.focus) / clearing.distance, self.fixed)
        rows = rows[order]
        self.surfels, self.labels, self.state = refined[order], self.labels[rows], self.state.index_select(0, rows)
        self.state[:, descent.ABSGRAD_SUM] = self.state[:, descent.VISIBLE_COUNT] = 0
        self.state[:, descent.RATE] = shown[rows].clamp(min=RAREST).rsqrt()
