"""Texture-GS from start to finish: geometry, the object, its UV map, then the texture."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.adam import RowAdam
from threedswap_ns.geometry.fit import GeometryFit, budget_for
from threedswap_ns.geometry.lift import ObjectMask, label_surfels
from threedswap_ns.geometry.poses import focus, viewing_distance
from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.fit import TextureFit
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.texture.unwrap import Unwrap, finish, unwrap_and_bake
from threedswap_ns.training.selection import Chooser
from threedswap_ns.training.settings import Settings
from threedswap_ns.uv.atlas import unwrap_atlas
from threedswap_ns.uv.fuse import EMPTY_SELECTION
from threedswap_ns.uv.sphere import unwrap_sphere

CHOOSE_AT, UNWRAP_AT = 0.35, 0.6
"""Fractions of the run."""
UNWRAPS: dict[str, Unwrap] = {"atlas": unwrap_atlas, "sphere": unwrap_sphere}
_NEAR = 0.5
"""In viewing distances. Until the object is chosen, what is this near the cameras' focus is kept as solid as one."""


class Reconstruction:
    """For each step until `finished`, call `prepare` and then `fit_to`."""

    def __init__(
        self,
        scene: PlainScene,
        photos: Sequence[Photo],
        settings: Settings,
        choose: Chooser | None,
        fraction: float = 0.0,
    ) -> None:
        """Without `choose`, the scene's labels stand. `fraction` is the part of the run that is behind it.

        The scene's surfels are changed in place.
        """
        self.photos, self.settings, self.choose, self.step = photos, settings, choose, int(fraction * settings.steps)
        self._budget = budget_for(photos, settings.surfels_per_pixel, settings.most_surfels)
        self._object_masks: list[ObjectMask] = []
        self._result: PlainScene | None = None
        self._snapshot: tuple[object, PlainScene] | None = None
        if choose:
            cameras = [photo.camera for photo in photos]
            near = (scene.surfels.means - focus(cameras)).norm(dim=-1) < _NEAR * viewing_distance(cameras)
            scene = PlainScene(scene.surfels, near.float())
        self._start_fit(scene, RowAdam(), RowAdam())

    def _start_fit(self, scene: PlainScene, adam: RowAdam, texture_adam: RowAdam) -> None:
        schedule = [photo.camera for photo in self.photos], self.settings.steps, self._budget, adam
        self.fit: GeometryFit
        if isinstance(scene, Scene):
            self.fit = TextureFit(scene, *schedule, texture_adam)
        else:
            self.fit = GeometryFit(scene.surfels, scene.labels, *schedule)

    @staticmethod
    def _scene_of(fit: GeometryFit) -> PlainScene:
        return fit.scene if isinstance(fit, TextureFit) else PlainScene(fit.surfels.detach(), fit.labels)

    @property
    def scene(self) -> PlainScene:
        """Until it is finished, the next step changes its tensors."""
        return self._result or self._scene_of(self.fit)

    def snapshot(self) -> PlainScene:
        """The scene between two steps, for any thread to keep."""
        fit = self.fit
        with fit.lock:
            if self._result is not None:
                return self._result
            if self._snapshot is None or self._snapshot[0] != (fit, fit.updates):
                self._snapshot = (fit, fit.updates), self._scene_of(fit).snapshot()
            return self._snapshot[1]

    @property
    def finished(self) -> bool:
        return self._result is not None

    @property
    def textured(self) -> bool:
        return isinstance(self.fit, TextureFit)

    @property
    def fraction(self) -> float:
        return self.step / self.settings.steps

    def _label(self) -> None:
        if self._object_masks:
            self.fit.labels = label_surfels(self.fit.surfels.detach(), self._object_masks)
        if not self.fit.labels.any():
            raise UserError(EMPTY_SELECTION)

    def prepare(self, progress: Progress) -> None:
        """Do what falls between two steps."""
        settings = self.settings
        if self.textured:
            return
        if self.step >= int(CHOOSE_AT * settings.steps) and self.choose:
            self._object_masks, self.choose = self.choose(self.fit.surfels.detach(), progress), None
            self._label()
        if self.step >= int(UNWRAP_AT * settings.steps) and settings.uv != "none":
            self._label()
            unwrap, adam = UNWRAPS[settings.uv], self.fit.adam
            scene, kept = unwrap_and_bake(
                self.scene, self.photos, unwrap, settings.most_object_surfels, settings.texture_size, progress
            )
            adam.take(kept.nonzero()[:, 0])
            adam.prepend(len(scene.uv_maps))
            self._object_masks = []
            self._start_fit(scene, adam, RowAdam())

    def fit_to(self, photo: Photo, progress: Progress) -> dict[str, Tensor]:
        """Take one step, and return the terms of its loss."""
        progress(f"{'Texture' if self.textured else 'Geometry'}: fitting", self.fraction)
        terms = self.fit.step(photo, self.step)
        self.step += 1
        if self.step >= self.settings.steps:
            scene = self.scene
            self._result = finish(scene, self.photos, progress) if isinstance(scene, Scene) else scene
        return terms

    def state(self) -> dict[str, Any]:
        """All but the scene."""
        return {
            "step": self.step,
            "steps": self.settings.steps,
            "tallies": self.fit.tallies(),
            "moments": self.fit.adam.moments,
            "texture_moments": self.fit.texture_adam.moments if isinstance(self.fit, TextureFit) else {},
            "object_chosen": self.choose is None,
            "object_masks": [(vars(each.camera), each.mask > 0.5, each.trust) for each in self._object_masks],
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        """Carry on from the same fraction of the run, whatever its length now is."""
        device, steps = self.fit.labels.device, self.settings.steps
        self.step = min(steps - 1, state["step"] * steps // state["steps"])
        adams = (
            RowAdam({name: value.to(device, copy=True) for name, value in state[key].items()})
            for key in ("moments", "texture_moments")
        )
        self._start_fit(self.scene, *adams)
        self.fit.resume(state["tallies"])
        if not self.choose:
            cameras = {photo.name: photo.camera for photo in self.photos}
            for camera, mask, trust in state["object_masks"]:
                # Format 1 has a photo's name in the camera's place.
                camera = cameras.get(camera) if isinstance(camera, str) else Camera(**camera).to(device)
                if camera:
                    self._object_masks.append(
                        ObjectMask(camera.resized(*mask.shape[::-1]), mask.to(device, torch.float32), trust)
                    )
