"""Each photo's exposure and white balance, from the points that several photos show."""

from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.poses import look_up, viewing_distance
from threedswap_ns.raster.render import Surfels, render

_SIDE, _POINTS = 96, 6000
"""About the longer side at which the photos are compared, and at how many points in all."""
_SPARSE = 4
"""A photo's brightness is that of every so many pixels."""
_DEPTH_SLACK = 0.06
"""The share of its depth by which a point may be off a photo's surface and count as seen."""
_DARKEST, _BRIGHTEST = 0.08, 0.92
"""Values outside these say little, or may have been clipped."""
_SCATTERS = 1.0, 0.2, 0.1, 0.05, 0.05
"""Of a logarithm of brightness, in Cauchy's loss, for each round of the fit."""
_DOUBT = 0.5
"""The weight, in points, that draws a gain toward one."""
_REACHES, _ROUGHNESSES = (0.5, 1.0, 2.0), (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
"""The Gaussian processes that are tried: how far a trend reaches, in radians, and the variance left over its own."""
_METERINGS = 0.0, 1.0, 10.0
"""And the variance, over its own, of a part in proportion to how bright the view is."""


def _sightings(surfels: Surfels, photos: Sequence[Photo]) -> tuple[Float[Tensor, "3 n p"], Float[Tensor, "3 n p"]]:
    """The logarithm of each point's colour in each photo, and whether that photo shows it well."""
    views, points, random = [], [], torch.Generator().manual_seed(0)
    for photo in photos:
        small = photo.reduced(max(1, max(photo.camera.width, photo.camera.height) // _SIDE))
        depth = render(surfels, small.camera, sh_degree=0).depth
        for planes in (small.usable, small.pixels[3:] if small.has_alpha else None):
            depth = depth if planes is None else depth * (small.floats(planes)[0] == 1)
        views.append((small.camera, torch.cat([small.floats(small.pixels[:3]), depth[None]])))
        seen = small.camera.unproject(depth)[depth > 0]
        points.append(seen[torch.randperm(len(seen), generator=random)[: _POINTS // len(photos) + 1]])
    places, logs, shown = torch.cat(points), [], []
    for camera, image in views:
        colors = look_up(camera, image[:3], places, "bilinear")[0].T
        found, depths, inside = look_up(camera, image[3:], places)
        logs.append(colors.clamp(min=_DARKEST).log())
        visible = inside & ((found[:, 0] - depths).abs() < _DEPTH_SLACK * depths)
        shown.append(visible & (colors > _DARKEST) & (colors < _BRIGHTEST))
    return torch.stack(logs, 1), torch.stack(shown, 1).float()


def _offsets(logs: Float[Tensor, "3 n p"], shown: Float[Tensor, "3 n p"]) -> Float[Tensor, "n 3"]:
    """The photos' terms in a robust fit of each value as the sum of its photo's term and its point's."""
    weights = shown
    for scatter in _SCATTERS:
        shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
        system = torch.diag_embed(weights.sum(2) + _DOUBT) - weights @ shares.mT
        offsets = torch.linalg.solve(system, (weights * (logs - (shares * logs).sum(1, keepdim=True))).sum(2))
        errors = logs - offsets[..., None]
        errors -= (shares * errors).sum(1, keepdim=True)
        weights = shown / (1 + (errors / scatter).square())
    return offsets.mT - offsets.mean(1)


def _without_trend(offsets: Float[Tensor, "n 3"], photos: Sequence[Photo]) -> Float[Tensor, "n 3"]:
    """Less what a view predicts, by its pose and as a camera's meter would, in the likeliest Gaussian process.

    No photo can tell that part from the scene's own sheen, and a new view should have it too.
    """
    cameras, values = [photo.camera for photo in photos], offsets.double()
    eyes, axes = torch.stack([c.position for c in cameras]), torch.stack([c.rotation[2] for c in cameras])
    places = torch.cat([eyes / viewing_distance(cameras), F.normalize(axes, dim=-1)], 1).double()
    gaps, options = torch.cdist(places, places).square() / 2, []
    means = torch.stack([photo.floats(photo.pixels[:3, ::_SPARSE, ::_SPARSE]).mean() for photo in photos])
    brightness = means.clamp(min=_DARKEST / 10).log() - values.mean(1)
    brightness = F.normalize(brightness - brightness.mean(), dim=0)
    metered = len(values) * brightness[:, None] * brightness
    kernels = ((-gaps / (2 * reach**2)).exp() + share * metered for reach, share in product(_REACHES, _METERINGS))
    spectra = map(torch.linalg.eigh, kernels)
    for (variances, modes), roughness in product(spectra, _ROUGHNESSES):
        amounts, totals = modes.T @ values, variances.clamp(min=0)[:, None] + roughness
        surprise = len(values) * ((amounts.square() / totals).mean() + 1e-12).log() + totals.log().sum()
        # What the other photos fail to predict: Rasmussen and Williams, Eq. 5.12.
        options.append((float(surprise), modes @ (amounts / totals) / (modes.square() @ (1 / totals))))
    return min(options, key=lambda option: option[0])[1].to(offsets)


def measure_gains(surfels: Surfels, photos: Sequence[Photo]) -> Float[Tensor, "n 3"]:
    """What the scene's colours are multiplied by in each photo. Only the surfels' shape is used, and it may be rough.

    sRGB is nearly a power law, so a gain in light is a gain in its values too.
    """
    return _without_trend(_offsets(*_sightings(surfels, photos)), photos).exp()
