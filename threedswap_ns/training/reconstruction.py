"""Texture-GS from start to finish: geometry, the object, its UV map, then the texture."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.fit import GeometryFit, budget_for, coarse, fresh_state
from threedswap_ns.geometry.lift import ObjectMask, label_surfels
from threedswap_ns.geometry.poses import focus, viewing_distance
from threedswap_ns.progress import Progress, silent
from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.fit import TextureFit
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.texture.unwrap import BAKED_VIEWS, FUSED_VIEWS, Unwrap, finish, unwrap_and_bake
from threedswap_ns.training.selection import Chooser
from threedswap_ns.training.settings import Settings
from threedswap_ns.training.views import Views
from threedswap_ns.uv.atlas import unwrap_atlas
from threedswap_ns.uv.fuse import EMPTY_SELECTION
from threedswap_ns.uv.sphere import unwrap_sphere

CHOOSE_AT, UNWRAP_AT = 0.2, 0.72
"""Fractions of the run."""
HEAD_START, FLATTENED_AT = 0.42, 0.47
"""The fraction of a run that trained Gaussians save, and that by which they are flat enough to choose the object."""
UNWRAPS: dict[str, Unwrap] = {"atlas": unwrap_atlas, "sphere": unwrap_sphere}
_EXPOSURE_AT = 0.06, 0.3
"""Exposure is measured before the first step, and again at these fractions, on better geometry."""
_DRAFT_VIEWS, _DRAFT_FACES = 20, 6000
_NEAR = 0.5
"""In viewing distances. Until the object is chosen, what is this near the cameras' focus is kept as solid as one."""


class Reconstruction:
    """For each step until `finished`, call `prepare` and then `fit_to`."""

    def __init__(
        self,
        scene: PlainScene,
        views: Views,
        settings: Settings,
        choose: Chooser | None,
        fraction: float = 0.0,
        *,
        choose_at: float = CHOOSE_AT,
    ) -> None:
        """Without `choose`, the scene's labels stand. `fraction` is the part of the run that is behind it.

        The scene's surfels are changed in place.
        """
        self.views, self.settings, self.choose, self.step = views, settings, choose, int(fraction * settings.steps)
        self.photos = photos = views.photos
        self._budget = budget_for(photos, settings.surfels_per_pixel, settings.most_surfels)
        self._object_masks: list[ObjectMask] = []
        self._result: PlainScene | None = None
        self._choose_step = int(settings.steps * choose_at)
        self._draft: Scene | None = None
        self._snapshot: tuple[object, PlainScene] | None = None
        self._exposure_step, self._looked_closer = 0, False
        if choose:
            cameras = [photo.camera for photo in photos]
            near = (scene.surfels.means - focus(cameras)).norm(dim=-1) < _NEAR * viewing_distance(cameras)
            scene = PlainScene(scene.surfels, near.float())
        self._start_fit(scene)

    def _start_fit(self, scene: PlainScene, state: Tensor | None = None, squares: Tensor | None = None) -> None:
        schedule = [photo.camera for photo in self.photos], self.settings.steps, self._budget, state
        self.fit: GeometryFit
        if isinstance(scene, Scene):
            self.fit = TextureFit(scene, *schedule, squares)
        else:
            self.fit = GeometryFit(scene.surfels, scene.labels, *schedule)

    @staticmethod
    def _scene_of(fit: GeometryFit) -> PlainScene:
        return fit.scene if isinstance(fit, TextureFit) else PlainScene(fit.surfels, fit.labels)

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
    def has_object(self) -> bool:
        return self.choose is None and self.step >= self._choose_step

    def draft(self) -> Scene:
        """A rough textured object, to try materials on before the real one is ready. Any thread may ask for it."""
        if self._draft is None:
            photos = [coarse(photo) for photo in self.views.of_object(_DRAFT_VIEWS)]
            plain = self.snapshot().plain()
            scene, _ = unwrap_and_bake(plain, photos, unwrap_atlas, _DRAFT_FACES, None, silent, detailed=False)
            self._draft = finish(scene, photos, silent)
        return self._draft

    @property
    def fraction(self) -> float:
        return self.step / self.settings.steps

    def _label(self) -> None:
        if self._object_masks:
            self.fit.labels = label_surfels(self.fit.surfels, self._object_masks)
        if not self.fit.labels.any():
            raise UserError(EMPTY_SELECTION)

    def _look_closer(self) -> None:
        self.views.look_closer(self.fit.surfels.means[self.fit.labels > 0.5])
        closer = budget_for(self.views.closest, self.settings.surfels_per_pixel, self.settings.most_surfels)
        self._budget = self.fit.budget = max(self._budget, closer)
        self._looked_closer = True

    def prepare(self, progress: Progress) -> None:
        """Do what falls between two steps."""
        settings = self.settings
        if self.step >= self._exposure_step:
            self.views.calibration.measure_exposure(self.fit.surfels)
            later = (int(fraction * settings.steps) for fraction in _EXPOSURE_AT)
            self._exposure_step = next((step for step in later if step > self.step), settings.steps)
        if self.step >= self._choose_step and self.choose and not self.textured:
            self._object_masks = self.choose(self.fit.surfels, progress)
            self._label()
            self.choose = None
        if self.has_object and not self._looked_closer:
            self._look_closer()
        if self.step >= int(UNWRAP_AT * settings.steps) and settings.uv != "none" and not self.textured:
            self._label()
            unwrap, state = UNWRAPS[settings.uv], self.fit.state
            photos = self.views.of_object(FUSED_VIEWS)
            scene, kept = unwrap_and_bake(
                self.scene, photos, unwrap, settings.most_object_surfels, settings.texture_size, progress
            )
            self._object_masks = []
            self._start_fit(scene, torch.cat([fresh_state(len(scene.uv_maps), state), state[kept]]))

    def fit_to(self, photo: Photo, progress: Progress) -> dict[str, Tensor]:
        """Take one step, and return the terms of its loss."""
        progress(f"{'Texture' if self.textured else 'Geometry'}: fitting", self.fraction)
        terms = self.fit.step(self.views.for_step(photo, self.step), self.step, self.views.calibration)
        self.step += 1
        if self.step >= self.settings.steps:
            scene = self.scene
            self._result = (
                finish(scene, self.views.of_object(BAKED_VIEWS), progress) if isinstance(scene, Scene) else scene
            )
        return terms

    def state(self) -> dict[str, Any]:
        """All but the scene."""
        return {
            "step": self.step,
            "steps": self.settings.steps,
            "surfel_moments": self.fit.state,
            "texel_moments": self.fit.squares if isinstance(self.fit, TextureFit) else None,
            "calibration": self.views.calibration.state(),
            "exposure_at": self._exposure_step / self.settings.steps,
            "object_chosen": self.choose is None,
            "object_masks": [(vars(each.camera), each.mask > 0.5, each.trust) for each in self._object_masks],
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        """Carry on from the same fraction of the run, whatever its length now is."""
        device, steps = self.fit.labels.device, self.settings.steps
        self.step = min(steps - 1, state["step"] * steps // state["steps"])
        moments = (state[key] for key in ("surfel_moments", "texel_moments"))
        self._start_fit(self.scene, *(None if each is None else each.to(device, copy=True) for each in moments))
        if "calibration" in state:  # Format 1 has none.
            self.views.calibration.restore(state["calibration"])
            self._exposure_step = round(state["exposure_at"] * steps)
        if not self.choose:
            cameras = {photo.name: photo.camera for photo in self.photos}
            for camera, mask, trust in state["object_masks"]:
                # Format 1 has a photo's name in the camera's place.
                camera = cameras.get(camera) if isinstance(camera, str) else Camera(**camera).to(device)
                if camera:
                    self._object_masks.append(
                        ObjectMask(camera.resized(*mask.shape[::-1]), mask.to(device, torch.float32), trust)
                    )
