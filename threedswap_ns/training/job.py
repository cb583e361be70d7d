"""The training loop: reconstruct what is left to, then swap. The commands, the viewer and the API all run this."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from threedswap_ns.capture.agreement import with_sound_poses
from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.fit import budget_for
from threedswap_ns.geometry.gaussians import load_splat
from threedswap_ns.geometry.lift import ObjectMask
from threedswap_ns.geometry.seeds import seed_surfels
from threedswap_ns.images import write_image
from threedswap_ns.progress import Progress, log, silent
from threedswap_ns.texture.fit import follow_views
from threedswap_ns.texture.limits import check_memory
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.training import sheets
from threedswap_ns.training.backdrop import check_backdrop, without_backdrop
from threedswap_ns.training.images import TrainingImages
from threedswap_ns.training.options import ObjectOptions, SwapOptions
from threedswap_ns.training.plan import Asked, Plan, remaining
from threedswap_ns.training.reconstruction import CHOOSE_AT, FLATTENED_AT, HEAD_START, UNWRAP_AT, Reconstruction
from threedswap_ns.training.request import Request, plan_swap
from threedswap_ns.training.selection import Chooser, make_chooser, mask_digests, object_digest
from threedswap_ns.training.settings import Settings, settle
from threedswap_ns.training.sources import REFERENCE, check_sources, read_request
from threedswap_ns.training.state import RunState, Source, UnfinishedSwap
from threedswap_ns.training.swap import Swap
from threedswap_ns.training.views import Views
from threedswap_ns.writing import write_files

_ON_OBJECT = 0.7
"""A loaded run's object is kept if it holds this much of what the reference changed."""
_SEEDED, _LOADED = 0.45, 0.75
"""The share of the budget of surfels that a run may start with: from the photos, and from trained Gaussians."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Order:
    """What is asked of a job."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """As `settle` takes them."""
    object: ObjectOptions = field(default_factory=ObjectOptions)
    object_masks: Sequence[ObjectMask] = ()
    """An object that has been found already, in place of `object`."""
    load_splat: Path | None = None
    swap: SwapOptions | Request | None = None
    seed: int = 42


def _edit_elsewhere(request: Request | None, loaded: RunState | None) -> bool:
    reference = request.reference if request else None
    if not reference or not loaded or not loaded.done.object_chosen or reference.photo.has_alpha or not reference.exact:
        return False
    changed = reference.subject(loaded.scene)
    return bool((loaded.scene.render(reference.photo.camera).mask * changed).sum() < _ON_OBJECT * changed.sum())


def _first_scene(capture: Capture, settings: Settings, order: Order) -> tuple[PlainScene, float]:
    """The surfels to start from, and the fraction of the run that they save."""
    photos = capture.photos
    budget = budget_for(photos, settings.surfels_per_pixel, settings.most_surfels)
    with torch.random.fork_rng([]):
        torch.manual_seed(order.seed)
        if order.load_splat:
            surfels = load_splat(order.load_splat, capture, int(_LOADED * budget), settings.sh_degree)
        else:
            log.info("Start: matching the photos")
            surfels = seed_surfels(photos, capture.sparse_points(), int(_SEEDED * budget), settings.sh_degree)
    labels = torch.full_like(surfels.opacities, photos[0].has_alpha)
    return PlainScene(surfels, labels), HEAD_START if order.load_splat else 0.0


class Job:
    """Making one reads and checks all that its steps will need. Pictures for the user go in `folder`."""

    def __init__(self, capture: Capture, loaded: RunState | None, order: Order, folder: Path | None = None) -> None:
        order.object.check()
        if isinstance(order.swap, SwapOptions):
            check_sources(order.swap)
        asked = {**order.settings, "load_splat": order.load_splat and order.load_splat.name}
        sizes = settle(asked, loaded.settings if loaded else None, capture.device.type)
        capture = capture.reduced(sizes.photo_scale, sizes.most_pixels)
        if loaded:
            check_backdrop(capture, order.object)
        self.capture = capture = capture if loaded else without_backdrop(with_sound_poses(capture), order.object)
        self.images, self._folder = TrainingImages(capture, order.seed), folder
        request = order.swap
        if isinstance(request, SwapOptions):
            request = read_request(request, capture, loaded.scene if loaded else None, order.seed)
        self._request, digest = request, request.digest() if request else None
        named = f"clicks {secrets.token_hex()}" if order.object_masks else object_digest(order.object)
        masks = mask_digests(capture)
        # A reference that is not a file was drawn on the object as it stands.
        elsewhere = isinstance(order.swap, SwapOptions) and _edit_elsewhere(request, loaded)
        goal = Asked(settings=asked, object=named, masks=masks, swap=digest, edit_elsewhere=elsewhere)
        self.plan = plan = remaining(loaded.done if loaded else None, goal, capture.device.type)
        self._check_memory(plan, loaded)
        if plan.reason:
            log.info(plan.reason)

        kept = loaded is not None and not named and not (elsewhere and plan.choose_object)
        options, named = (loaded.object, loaded.object_digest) if loaded and kept else (order.object, named)
        options = replace(options, segmenter=order.object.segmenter, detector=order.object.detector)
        self._reconstruction = self._reconstruct(plan, loaded, order, options) if plan.start else None
        scene = self._reconstruction.scene if self._reconstruction else loaded.scene if loaded else None
        assert scene is not None
        unfinished = loaded.swap if loaded and plan.swap_from else None if digest is None else UnfinishedSwap(digest)
        source, masks = (None, masks) if plan.start or not loaded else (loaded.source, {**masks, **loaded.masks})
        self._state = RunState(scene, plan.settings, options, named, masks, None, unfinished, source)
        self._swap: Swap | None = None
        self._pictured: object = None
        self._chosen: list[Sequence[ObjectMask]] = []

    def _check_memory(self, plan: Plan, loaded: RunState | None) -> None:
        side = plan.settings.texture_size or 0
        if loaded and isinstance(loaded.scene, Scene) and plan.start != "surface":
            side = len(loaded.scene.texture)
        if plan.start:
            check_memory(side, "fit")
        if self._request:
            check_memory(side, self._request.work)

    def _chooser(self, order: Order, options: ObjectOptions, loaded: RunState | None) -> Chooser | None:
        if order.object_masks:
            return lambda surfels, progress: list(order.object_masks)
        reference = self._request.reference if self._request else None
        painted = (reference.photo, reference.subject(loaded.scene if loaded else None)) if reference else None
        return make_chooser(options, self.capture, painted)

    def _reconstruct(self, plan: Plan, loaded: RunState | None, order: Order, options: ObjectOptions) -> Reconstruction:
        self.capture.check()
        views = Views(self.capture, plan.settings)
        choose = self._chooser(order, options, loaded) if plan.choose_object else None
        if loaded is None:
            scene, fraction = _first_scene(self.capture, plan.settings, order)
        elif plan.start == "surface":
            scene, fraction = loaded.scene.unedited().plain().snapshot(), UNWRAP_AT
        else:
            scene, fraction = replace(loaded.scene, surfels=loaded.scene.surfels.clone()), 0.0
        choose_at = FLATTENED_AT if plan.settings.load_splat else CHOOSE_AT
        reconstruction = Reconstruction(scene, views, plan.settings, choose, fraction, choose_at=choose_at)
        if loaded and loaded.fitting and plan.start == "checkpoint":
            reconstruction.resume(loaded.fitting)
        return reconstruction

    @property
    def finished(self) -> bool:
        return self._reconstruction is None and self._state.swap is None

    @property
    def textured(self) -> bool:
        reconstruction = self._reconstruction
        return reconstruction.textured if reconstruction else isinstance(self._state.scene, Scene)

    @property
    def draft(self) -> Callable[[], Scene] | None:
        """What makes a rough textured object, from when the object is known until it has its texture."""
        work = self._reconstruction
        return work.draft if work and work.has_object and not work.textured and work.settings.uv != "none" else None

    def scene(self) -> PlainScene:
        """As it stands between two steps. Any thread may ask for it, and no later step changes it."""
        reconstruction, swap = self._reconstruction, self._swap
        return reconstruction.snapshot() if reconstruction else swap.scene if swap else self._state.scene

    def state(self) -> RunState:
        """To save before the next step. It is whole wherever progress is reported."""
        if reconstruction := self._reconstruction:
            return replace(self._state, scene=reconstruction.scene, fitting=reconstruction.state())
        return self._state

    def choose_object(self, object_masks: Sequence[ObjectMask]) -> None:
        """From any thread. The reconstruction's next step takes it up, and otherwise `late_choice` gives it back."""
        self._chosen[:] = [object_masks]

    def late_choice(self) -> Sequence[ObjectMask]:
        return self._chosen.pop() if self._chosen else ()

    def step(self, progress: Progress, fetch: Callable[[int], Photo] | None = None) -> tuple[dict[str, Tensor], bool]:
        """The terms of one step's loss, and whether it ended a stage. `fetch` serves `images`, for a DataManager."""
        fetch = fetch or self.images.next
        if self._reconstruction:
            terms, milestone = self._reconstruction_step(self._reconstruction, progress, fetch)
        elif self._state.swap:
            terms, milestone = self._swap_step(self._state.swap, progress, fetch)
        else:
            return {}, False
        if not math.isfinite(torch.stack(list(terms.values())).sum()):
            raise UserError("The loss is not finite. Check the capture's poses and intrinsics.")
        return terms, milestone

    def run(self, progress: Progress = silent) -> RunState:
        while not self.finished:
            self.step(progress)
        return self._state

    def _reconstruction_step(
        self, work: Reconstruction, progress: Progress, fetch: Callable[[int], Photo]
    ) -> tuple[dict[str, Tensor], bool]:
        if object_masks := list(self.late_choice()):
            fraction = min(work.fraction, UNWRAP_AT)
            work = Reconstruction(
                work.snapshot().plain().snapshot(), work.views, work.settings, lambda *_: object_masks, fraction
            )
            self._reconstruction = work
        textured = work.textured
        work.prepare(progress)
        if self._folder and work.has_object and self._pictured != (work, work.textured):
            self._pictured = work, work.textured
            sheets.write_object(work.scene, work.photos, self._folder)
        terms = work.fit_to(fetch(work.step), progress)
        if work.finished:
            self._state = replace(self._state, scene=work.scene)
            self.capture = work.views.refined_capture()
            self._request = self._request and self._request.posed(self.capture)
            self._reconstruction = self._pictured = None
        return terms, work.finished or work.textured != textured

    def _begin_swap(self, done: UnfinishedSwap, progress: Progress) -> Swap:
        assert isinstance(self._state.scene, Scene) and self._request
        swap, request = plan_swap(self._state.scene, self.capture, self._request, progress), self._request
        if done.texture is not None:
            swap.round, swap.scene = done.rounds, replace(swap.scene, texture=done.texture.to(self.capture.device))
        if done.token is not None:
            swap.editor.token = done.token.to(self.capture.device)  # type: ignore[union-attr]
        if request.reference is None and request.material is None and not request.retouched:
            name, path = swap.keys[0].name, (self._folder or Path()) / REFERENCE
            self._request = replace(request, source=Source("reference", str(path), name, to_bytes(swap.reference)))
            if self._folder:
                write_image(self.capture.frame(name).as_shown(swap.reference), path)
        self.images.begin_swap(swap.edited_views(progress, self._folder and self._folder / "edited_views"))
        return swap

    def _swap_step(
        self, done: UnfinishedSwap, progress: Progress, fetch: Callable[[int], Photo]
    ) -> tuple[dict[str, Tensor], bool]:
        self._swap = swap = self._swap or self._begin_swap(done, progress)
        view = fetch(0)
        progress(f"Swap: fitting round {swap.round + 1} of {swap.rounds}", swap.fraction)
        terms = {"edit": swap.fit(view)}
        if swap.round == done.rounds:
            return terms, False
        token = getattr(swap.editor, "token", None)
        if token is not None and self._folder:
            write_files({self._folder / "token.safetensors": save({"token": token.cpu()})})
        if swap.finished:
            self._conclude(swap, progress)
        else:
            self._state = replace(self._state, swap=UnfinishedSwap(done.digest, swap.round, swap.scene.texture, token))
        return terms, not swap.finished

    def _conclude(self, swap: Swap, progress: Progress) -> None:
        before, request = self._state.scene, self._request
        assert isinstance(before, Scene) and request
        steps = request.options.geometry_steps
        scene = follow_views(swap.scene, swap.views, steps, progress) if steps else swap.scene
        if self._folder:
            sheets.write_before_after(before, scene, swap.keys, self._folder)
        self._state = replace(self._state, scene=scene, swap=None, source=request.source)
        self._swap = None
