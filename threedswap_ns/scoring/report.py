"""All the scores of one scene."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.raster.camera import Camera
from threedswap_ns.scoring.measures import UnavailableError, background_change, cross_view_error, cut_out, swatch_of
from threedswap_ns.scoring.networks import Comparison, Square
from threedswap_ns.texture.bake import View
from threedswap_ns.texture.scene import Scene

Target = View | Float[Tensor, "h w 3"]
"""A reference, or a material."""


def _entry(measure: Callable[..., dict[str, float]], *args: Any) -> dict[str, Any]:
    try:
        return {name: round(value, 6) for name, value in measure(*args).items()}
    except UnavailableError as reason:
        return {"unavailable": str(reason)}


class Scoring:
    """`scene` and its unedited self, drawn from those of the cameras that see the object."""

    @torch.no_grad()
    def __init__(self, scene: Scene, cameras: Mapping[str, Camera], source: Target | None) -> None:
        self._scene, self._source = scene, source
        masks = {name: scene.render(camera).mask.clamp(0, 1) for name, camera in cameras.items()}
        self._masks = {name: mask for name, mask in masks.items() if mask.max() > 0.5}
        if not self._masks:
            raise UserError("The object is in none of the scored views. Raise `views`.")
        self._views = {
            when: [View(cameras[name], shown.render(cameras[name]).rgb.clamp(0, 1)) for name in self._masks]
            for when, shown in (("value", scene), ("unedited", scene.unedited()))
        }
        self._cut_outs = {
            when: [cut_out(view.rgb, mask) for view, mask in zip(views, self._masks.values(), strict=True)]
            for when, views in self._views.items()
        }
        self._targets = self._make_targets()

    def _make_targets(self) -> Sequence[Square]:
        """What each view should look like: the reference's object, or the material in that view's outline."""
        source = self._source
        if source is None:
            return []
        if not isinstance(source, View):
            swatch = swatch_of(source)
            return [swatch * cut_out(torch.ones_like(mask)[..., None], mask) for mask in self._masks.values()]
        mask = self._scene.render(source.camera).mask.clamp(0, 1)
        if mask.max() <= 0.5:
            raise UserError("The object is not in the reference's view. Check `reference_view`.")
        return [cut_out(source.rgb, mask)] * len(self._masks)

    def _likeness(self, load: Callable[[], Comparison]) -> dict[str, float]:
        if not self._targets:
            raise UnavailableError("the run names no reference or material: give one to compare with")
        try:
            compare = load()
        except Exception as error:  # The libraries raise many kinds for weights that are missing or damaged.
            cause = " ".join(str(error).split())[:300]
            raise UnavailableError(f"its weights cannot be loaded ({type(error).__name__}: {cause})") from error
        return {when: fmean(map(compare, views, self._targets)) for when, views in self._cut_outs.items()}

    @torch.no_grad()
    def report(self, networks: Mapping[str, Callable[[], Comparison]]) -> dict[str, Any]:
        """Each score has a `value`, or else is `unavailable` for a reason. Networks are loaded one at a time."""
        views, masks = self._views, list(self._masks.values())
        scores = {name: _entry(self._likeness, load) for name, load in networks.items()}
        scores["cross_view_error"] = _entry(
            lambda: {when: cross_view_error(self._scene, views[when]) for when in views}
        )
        scores["background_change"] = _entry(
            lambda: {"value": background_change(views["unedited"], views["value"], masks)}
        )
        return {"views": list(self._masks), "scores": scores}

    def pictures(self) -> list[list[tuple[str, Float[Tensor, "h w 3"]]]]:
        """For each view, a row of what was compared, with captions."""
        rows = []
        for index, name in enumerate(self._masks):
            before, after = (self._views[when][index].rgb for when in ("unedited", "value"))
            row = [(f"{name} before", before), ("after", after), ("4x change", 4 * (after - before).abs())]
            if self._targets:
                row += [("compared", self._cut_outs["value"][index]), ("with", self._targets[index])]
            rows.append(row)
        return rows
