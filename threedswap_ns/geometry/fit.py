"""Texture-GS's first stage: fit plain surfels to the photos."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.adam import RowAdam
from threedswap_ns.geometry.densify import refine
from threedswap_ns.geometry.losses import image_loss
from threedswap_ns.geometry.poses import focus, viewing_distance
from threedswap_ns.geometry.regularisers import Weights, opacity_loss
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import Surfels, TextureBinding, render

RATES = {"quats": 8e-3, "scales": 1.5e-2, "opacities": 5e-2, "features_dc": 1.2e-2, "features_rest": 5e-4}
MEANS_RATE = 3e-4, 1e-5
"""At the start and at the end, in viewing distances."""
SURFACE = Weights(normal=0.08, smoothness=0.04, distortion=1.5)
OPACITY_WEIGHT = 1e-3
OBJECT_SHEEN = 10.0
"""How much faster the object's harmonics learn. Many photos see it, and what they do not explain would dent it."""
COARSE_UNTIL, SURFACE_FROM, GROW_UNTIL, REFINE_UNTIL = 0.25, 0.04, 0.5, 0.8
"""Fractions of the run."""
FADE = 0.02
_REFINEMENTS = 60


def decayed(rates: tuple[float, float], fraction: float) -> float:
    return rates[0] * (rates[1] / rates[0]) ** fraction


def settling(fraction: float) -> float:
    """Rates fall over the last part of the run, so that no one photo has the last word."""
    return min(1.0, 0.05 + 3 * (1 - fraction))


def budget_for(photos: Sequence[Photo], per_pixel: float, most: int) -> int:
    """Surfels in proportion to the pixels that show something."""
    shown = [float((p.pixels[3] > 127).sum()) if p.has_alpha else p.pixels[0].numel() for p in photos]
    return int(min(most, max(2000, per_pixel * sum(shown) / len(shown))))


class GeometryFit:
    """Its tensors change in place, and only while `lock` is held."""

    fixed = 0
    """The first rows, which are never split, faded or dropped."""

    def __init__(
        self,
        surfels: Surfels,
        labels: Float[Tensor, "n"],
        cameras: Sequence[Camera],
        steps: int,
        budget: int,
        adam: RowAdam,
    ) -> None:
        self.lock, self.updates = threading.Lock(), 0
        self.labels, self.steps, self.budget, self.adam = labels, steps, budget, adam
        self._focus, self._distance = focus(cameras), viewing_distance(cameras)
        self._rarity_rates = torch.ones_like(labels)
        self._adopt(surfels)

    def _adopt(self, surfels: Surfels) -> None:
        self.surfels = Surfels(*(value.detach().contiguous().requires_grad_() for value in vars(surfels).values()))
        # A far surfel must move further to cross a pixel.
        self._distance_rates = (surfels.means.detach() - self._focus).norm(dim=-1).mul(2).clamp(min=self._distance)
        self._absgrad = torch.zeros_like(self.labels, requires_grad=True)
        self._absgrad_sum, self._visible_count, self._age = (
            torch.zeros_like(self.labels),
            torch.zeros_like(self.labels),
            0,
        )

    def tallies(self) -> list[Any]:
        """What has been gathered since the last refinement, for a checkpoint."""
        return [self._distance_rates, self._rarity_rates, self._absgrad_sum, self._visible_count, self._age]

    def resume(self, tallies: list[Any]) -> None:
        *tensors, self._age = tallies
        self._distance_rates, self._rarity_rates, self._absgrad_sum, self._visible_count = (
            tensor.to(self.labels, copy=True) for tensor in tensors
        )

    def _binding(self, step: int) -> TextureBinding | None:
        return None

    def _weights(self, fraction: float) -> Weights:
        return SURFACE if fraction >= SURFACE_FROM else Weights()

    def step(self, photo: Photo, step: int) -> dict[str, Tensor]:
        """Fit to one photo, and return the terms of the loss."""
        with torch.enable_grad():
            total, terms = self._loss(photo, step)
            total.backward()
        with self.lock:
            self._update(step)
            self.updates += 1
        return terms

    def _loss(self, photo: Photo, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and its terms."""
        fraction = step / self.steps
        if fraction < COARSE_UNTIL and min(photo.camera.width, photo.camera.height) >= 256:
            photo = photo.reduced(2)
        options = {"labels": self.labels, "sh_degree": 1 + int(fraction * 8), "absgrad": self._absgrad}
        picture = render(self.surfels, photo.camera, self._binding(step), **options)  # type: ignore[arg-type]
        total, terms = image_loss(picture, photo, self._weights(fraction))
        if fraction >= GROW_UNTIL:
            opacity = OPACITY_WEIGHT * opacity_loss(self.surfels.opacities)
            total, terms["opacity"] = total + opacity, opacity.detach()
        return total, terms

    @torch.no_grad()
    def _update(self, step: int) -> None:
        fraction, absgrad = step / self.steps, self._absgrad.grad
        assert absgrad is not None
        shown, self._absgrad.grad = absgrad.sign(), None
        # A surfel that few photos show gets few steps, so it takes longer ones.
        row_rate = shown * self._rarity_rates
        self.adam.step("means", self.surfels.means, row_rate * self._distance_rates, decayed(MEANS_RATE, fraction))
        for name, rate in RATES.items():
            row_rates = shown * (1 + OBJECT_SHEEN * self.labels) if name == "features_rest" else row_rate
            self.adam.step(name, getattr(self.surfels, name), row_rates, rate * settling(fraction))
        self._absgrad_sum += absgrad
        self._visible_count += shown
        self._age += 1
        every = max(20, self.steps // _REFINEMENTS)
        if (step + 1) % every == 0 and fraction < REFINE_UNTIL:
            self._refine(fraction, every / self.steps)

    def _refine(self, fraction: float, interval: float) -> None:
        surfels = self.surfels.detach()
        free = torch.arange(len(surfels), device=self.labels.device) >= self.fixed
        # Fading what was seen removes floaters: only what the photos need comes back.
        faded = (surfels.opacities.sigmoid() - FADE * free * self._visible_count / self._age).clamp(1e-4, 1 - 1e-4)
        useful = faded > (0.02 if fraction < GROW_UNTIL else 0.05)
        need = self._absgrad_sum / self._visible_count.clamp(min=1) * free
        share = min(1.0, interval / max(GROW_UNTIL - fraction, 1e-9))
        budget = round(len(surfels) + (self.budget - len(surfels)) * share)
        refined, rows = refine(replace(surfels, opacities=faded.logit()), need, useful | ~free, budget)
        self.adam.take(rows)
        self._rarity_rates = (self._visible_count / self._age).clamp(min=0.1)[rows].rsqrt()
        self.labels = self.labels[rows]
        self._adopt(refined)
