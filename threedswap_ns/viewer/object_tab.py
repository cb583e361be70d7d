"""Select the object that gets the texture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask, label_surfels
from threedswap_ns.geometry.segment import Sam, Segmenter
from threedswap_ns.geometry.select import follow
from threedswap_ns.texture.paint import pick
from threedswap_ns.texture.preview import highlighted
from threedswap_ns.viewer.choosing import seed_at_points, texture_again
from threedswap_ns.viewer.controls import Controls
from threedswap_ns.viewer.worker import Task

ORBIT, SELECT = "Orbit", "Select the object"


class ObjectTab:
    def __init__(self, controls: Controls) -> None:
        self._studio, self._window, self._tool = controls.studio, controls.window, controls.choose_tool
        self._points: list[Float[Tensor, "3"]] = []
        self._object_masks: list[ObjectMask] = []
        self._task: Task | None = None
        controls.note("Click what should get the texture. Click again to add a part that was missed.")
        self._start = controls.button("Select with clicks", lambda _: self._tool(SELECT), edits=False, icon="click")
        hint = "The texture is fitted to the photos again, which takes a while and leaves out your edits"
        self._take = controls.button("Use this selection", lambda _: self._confirm(), edits=False, hint=hint)
        self._drop = controls.button("Discard selection", lambda _: self._discard(), edits=False)

    def refresh(self) -> None:
        worker = self._studio.worker
        self._start.disabled = worker.busy
        self._take.disabled = self._drop.disabled = self._studio.proposal is None or bool(worker.tasks)

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Sam(self._studio.subject.object_options.segmenter, self._window.device)

    def click(self, eye: Float[Tensor, "3"], direction: Float[Tensor, "3"]) -> None:
        studio, older = self._studio, self._task
        scene = studio.scene
        if (hit := pick(scene, eye, direction)) is None:
            raise UserError("There is nothing there. Click on the object.")
        points = [*(self._points if studio.proposal or older in studio.worker.tasks else []), hit[0]]

        def work(task: Task) -> str:
            plain = scene.plain()
            task("Looking at the click", 0)
            seed = seed_at_points(self._segmenter, studio.capture.photos, plain, eye, torch.stack(points))
            task.show(
                highlighted(replace(plain, labels=label_surfels(plain.surfels, [ObjectMask(seed[0].camera, seed[1])])))
            )
            self._object_masks = follow(self._segmenter, studio.capture.photos, seed, plain.surfels, task)
            studio.proposal = highlighted(replace(plain, labels=label_surfels(plain.surfels, self._object_masks)))
            return "The selection is pink. Use it in the Object tab, or click to add to it."

        self._task, self._points = studio.submit(Task(work)), points
        if older:
            older.cancelled.set()

    def _discard(self) -> None:
        self._studio.proposal = None
        self._tool(ORBIT)

    def _confirm(self) -> None:
        studio = self._studio
        if not studio.training:
            self._retexture(self._object_masks)
        elif studio.history.can_undo:
            raise UserError("Your edits are on the old object. Undo them first, or wait until training ends.")
        else:
            assert studio.subject.job
            studio.subject.job.choose_object(self._object_masks)
            studio.worker.submit(Task(lambda _: "Training goes on with this selection."))
        self._discard()

    def _retexture(self, object_masks: Sequence[ObjectMask]) -> None:
        studio = self._studio

        def work(task: Task) -> str:
            studio.history.push(texture_again(studio.subject, studio.scene, object_masks, task))
            return "The new object has its texture."

        studio.submit(Task(work, long=True))

    def idle(self) -> None:
        """A selection that came too late for training is taken up after it."""
        job = self._studio.subject.job
        if job and not self._studio.training and (object_masks := job.late_choice()):
            self._retexture(object_masks)
