"""Fit the light that no photo measures to the ratios between points, with a loss that ignores pairs of unlike paint.

The surroundings that the photos do show are taken as they are, which sets the scale. To them are added broad lights
where the surroundings are unsure, and suns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from threedswap_ns.images import resized
from threedswap_ns.shading.directions import in_panorama, panorama_directions, round_about, spread_evenly
from threedswap_ns.shading.occlusion import Occluder
from threedswap_ns.shading.sky import HEIGHT, SUNS, Sky
from threedswap_ns.shading.transport import DIRECTIONS, cosine_weights, sunlight

BURNT_OUT, BLACK = 0.93, 0.003
"""In linear light: from where a value says only that it was at least that, and the least whose logarithm is taken."""
_LOBES, _LOBE_SHARPNESS = spread_evenly(32), 14.0
_PAIRS, _NEAR_PAIR = 5000, 0.12
"""Of the object and of the ground. Half are near each other, by about this share of their spread."""
_TINT_GAP = 0.7
"""Points whose tints are this far apart have different paint."""
_TOLERANCE = 0.9, 0.28
"""Errors of more than this, as logarithms, are taken for paint: at the first step and at the last."""
_RATE, _STEPS = 0.12, 40
"""Adam's, after each sun is placed and once more."""
_PRIOR, _TINT_PRIOR = 4e-3, 4e-3
"""The weights that keep the broad lights as bright as they look, and each light white."""
_BALANCE_PRIOR, _EXPOSURE_PRIOR, _BRIGHTEST = 1.0, 1.0, 0.72
"""A camera sets its white balance and its exposure by the scene. So the light from above is held to be white, and
that on the object no brighter than the third. Ratios alone would let lights grow without end."""
_LIKE_TINTS = 12
"""How much more the broad lights are held to each other's tint."""
_WARMTH = torch.tensor([1.0, 0.0, -1.3])
"""Lamps, suns and skies differ in tint along this line of logarithms, as hot bodies do."""
_SUN_POWERS, _SUN_SEARCH = (0.15, 0.6, 2.5), (0.14, 0.08, 0.05, 0.03, 0.015)
"""Those that are tried for a new sun, over the mean light, and the angles by which its direction is then refined."""
_OFF = -20.0
_FIRST_SHARES = -2.5, -1.5
"""The logits of the share of a light that reaches its shadows, and of the mean light that bounces into them."""


@dataclass(frozen=True, eq=False)
class Samples:
    points: Float[Tensor, "n 3"]
    normals: Float[Tensor, "n 3"]
    colors: Float[Tensor, "n 3"]
    """Linear."""
    hollows: Float[Tensor, "n 4"]
    blockers: Int[Tensor, "n d"]

    def __getitem__(self, rows: Tensor) -> Samples:
        return Samples(*(value[rows] for value in vars(self).values()))

    def join(self, other: Samples) -> Samples:
        return Samples(*(torch.cat(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


def draw_pairs(points: Float[Tensor, "n 3"]) -> Int[Tensor, "2 pairs"]:
    generator = torch.Generator().manual_seed(0)
    pairs = torch.randint(len(points), (2, _PAIRS), generator=generator)
    hops = torch.randn(_PAIRS // 2, 3, generator=generator) * _NEAR_PAIR * points.std(0, correction=0).norm()
    pairs[1, : len(hops)] = torch.from_numpy(KDTree(points).query(points[pairs[0, : len(hops)]] + hops)[1])
    return pairs


def _lobes(directions: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n lobes"]:
    return (_LOBE_SHARPNESS * directions @ _LOBES.T).softmax(-1)


def _colors(lights: Float[Tensor, "n 2"]) -> Float[Tensor, "n 3"]:
    return (lights[:, :1] + lights[:, 1:] * _WARMTH).exp()


class LightFit:
    """`first` has no suns. Its radiance is multiplied by a smooth gain as far as it is `unsure`."""

    def __init__(self, first: Sky, unsure: Float[Tensor, "h w 1"], occluder: Occluder) -> None:
        self._first, self._unsure, self._occluder = first, unsure, occluder
        self._directions = first.sun_directions.clone()
        self._gains, self._suns = torch.zeros(len(_LOBES), 2), torch.tensor([_OFF, 0]).repeat(SUNS, 1)
        """Each is the logarithm of a brightness, and a warmth."""
        self._shares, self._depths = torch.tensor(_FIRST_SHARES), torch.zeros(4)
        doubtful, whole = (
            in_panorama(resized(each, 48, 24), DIRECTIONS) for each in (first.radiance * unsure, first.radiance)
        )
        self._lobes: Float[Tensor, "d 3 lobes"] = doubtful[:, :, None] * _lobes(DIRECTIONS)[:, None]
        self._sure: Float[Tensor, "d 3"] = whole - doubtful

    def _bases(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """What each lobe gives at a gain of one, and then what is sure: past the object, and as if through it."""
        weights, first = cosine_weights(samples.normals), self._first
        both = torch.stack([weights * (samples.blockers < 0), weights * (samples.blockers >= 0)])
        lobes = (both @ self._lobes.flatten(1)).unflatten(2, (3, -1))
        sure = replace(first, radiance=first.radiance * (1 - self._unsure)).toward(samples.points, DIRECTIONS)
        bases = torch.cat([lobes, (both[:, :, None] @ sure).mT], -1).transpose(1, 2).contiguous()
        return bases, both[1].sum(1, keepdim=True)

    def _reached(self, samples: Samples, directions: Float[Tensor, "d 3"]) -> Float[Tensor, "n d"]:
        return (self._occluder.blockers(samples.points, samples.normals, directions) < 0).float()

    def _light(self, samples: Samples, bases: tuple[Tensor, Tensor], reached: Float[Tensor, "n suns"]) -> Tensor:
        leak, bounce = self._shares.sigmoid()
        free, blocked = (bases[0] @ F.pad(_colors(self._gains).T, (0, 1), value=1)[..., None])[..., 0].mT
        suns = replace(self._first, sun_directions=self._directions, sun_colors=_colors(self._suns))
        direct = free + leak * blocked + sunlight(suns, samples.normals, reached + leak * (1 - reached))
        return direct + (bounce * bases[1] + 0.01) * direct.mean(0)

    def light_on(self, samples: Samples, reached: Float[Tensor, "n suns"]) -> Float[Tensor, "n 3"]:
        """As it was in the photos, without that in hollows."""
        return self._light(samples, self._bases(samples), reached)

    def let_through(self, hollows: Float[Tensor, "n 4"]) -> Float[Tensor, "n 1"]:
        return (-hollows @ self._depths).exp()[:, None]

    @property
    def sky(self) -> Sky:
        gains = resized(_lobes(panorama_directions(48)) @ _colors(self._gains), 2 * HEIGHT, HEIGHT)
        radiance = self._first.radiance * (1 + self._unsure * (gains - 1))
        return replace(self._first, radiance=radiance, sun_directions=self._directions, sun_colors=_colors(self._suns))

    def _prior(self, light: Float[Tensor, "n 3"]) -> Float[Tensor, ""]:
        typical, (gains, warmths) = light.mean(0).log(), self._gains.T
        tints = warmths.mean().square() + _LIKE_TINTS * warmths.var() + self._suns[:, 1].square().sum()
        excess = (typical.mean() - math.log(_BRIGHTEST)).clamp(min=0) * self._first.ground.isfinite()
        arriving = self._sure + (self._lobes * _colors(self._gains).T).sum(2)
        # A camera balances for the lamps, and not for what a coloured floor sends back.
        sources = (DIRECTIONS[:, 2:] > 0) | ~self._first.ground.isfinite()
        red, _, blue = ((arriving * sources).mean(0) + _colors(self._suns).sum(0) / 4).log()
        camera = _BALANCE_PRIOR * ((red - blue) / 2).square() + _EXPOSURE_PRIOR * excess.square()
        return _PRIOR * gains.square().mean() + _TINT_PRIOR * tints + camera

    def run(self, samples: Samples, pairs: Int[Tensor, "2 pairs"], own: int) -> None:
        """The first `own` samples are on the object."""
        bases, reached = self._bases(samples), torch.zeros(len(samples.points), SUNS)
        colors = samples.colors.clamp(min=BLACK)
        wanted, (first_burnt, second_burnt) = torch.sub(*colors.log()[pairs]), colors[pairs] > BURNT_OUT
        tint_gaps = torch.sub(*(colors / colors.mean(1, keepdim=True))[pairs]).norm(dim=-1)
        weights = F.normalize((-(tint_gaps / _TINT_GAP).square()).exp(), 1, dim=0)
        # A channel that the paint nearly absorbs is mostly noise, and counts for less.
        channels = F.normalize(colors[pairs].amin(0), 1, dim=1)
        low, high = torch.where(second_burnt, 0, -torch.inf), torch.where(first_burnt, 0, torch.inf)

        def loss(light: Float[Tensor, "*tries n 3"], tolerance: float) -> Float[Tensor, "*tries"]:
            logs = light.log() - (samples.hollows @ self._depths)[:, None]
            gaps = logs.index_select(-2, pairs[0]) - logs.index_select(-2, pairs[1]) - wanted
            errors = (gaps.clamp(low, high).square() * channels).sum(-1) / tolerance**2
            return (errors / (1 + errors)) @ weights

        def place_sun(sun: int, tolerance: float, search: bool) -> None:
            """Where it explains most. With `search` it is new, and may be anywhere above the horizon."""
            reached[:, sun] = 0
            power, self._suns[sun, 0] = _colors(self._suns)[sun], _OFF
            others = self._light(samples, bases, reached)

            def lit_by(directions: Tensor, free: Tensor, power: Tensor) -> Tensor:
                return loss(
                    others + (free * (samples.normals @ directions.T).clamp(min=0)).T[..., None] * power, tolerance
                )

            if search:
                above = DIRECTIONS[:, 2] > 0
                powers = [share * others.mean().expand(3) for share in _SUN_POWERS]
                losses = torch.stack([lit_by(DIRECTIONS[above], samples.blockers[:, above] < 0, p) for p in powers])
                row, column = divmod(int(losses.argmin()), losses.shape[1])
                power, self._directions[sun] = powers[row], DIRECTIONS[above][column]
            for angle in _SUN_SEARCH[0 if search else 2 :]:
                tries = torch.cat([self._directions[sun, None], round_about(self._directions[sun], angle, 5)])
                tries = tries[tries[:, 2] > 0]
                free = self._reached(samples, tries)
                best = lit_by(tries, free, power).argmin()
                self._directions[sun], reached[:, sun] = tries[best], free[:, best]
            self._suns[sun, 0] = power[1].log()

        learned = [self._gains, self._suns, self._shares, self._depths]
        for turn in range(SUNS + 1):
            tolerance = _TOLERANCE[0] * (_TOLERANCE[1] / _TOLERANCE[0]) ** (turn / SUNS)
            place_sun(turn % SUNS, tolerance, turn < SUNS)
            optimizer = torch.optim.Adam([each.requires_grad_() for each in learned], _RATE, (0.8, 0.95))
            for _ in range(_STEPS):
                with torch.enable_grad():
                    light = self._light(samples, bases, reached)
                    (loss(light, tolerance) + self._prior(light[:own])).backward()
                optimizer.step()
                optimizer.zero_grad()
                self._depths.clamp_(min=0)
            for each in learned:
                each.requires_grad_(False)


def sky_without_suns(radiance: Float[Tensor, "h w 3"], centre: Float[Tensor, "3"], ground: float = math.nan) -> Sky:
    return Sky(radiance, torch.eye(3)[2].repeat(SUNS, 1), torch.zeros(SUNS, 3), centre, torch.tensor(ground))
