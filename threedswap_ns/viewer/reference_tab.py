"""Spread the look of one edited view over the object: a view that the user edited, or one made from words."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.editing.generator import CANDIDATES, Generator
from threedswap_ns.editing.key_views import draw_key_views
from threedswap_ns.editing.reference import Reference, find_view, photo_of
from threedswap_ns.errors import UserError
from threedswap_ns.images import over, png, premultiplied, resized
from threedswap_ns.progress import Progress
from threedswap_ns.texture.scene import Scene
from threedswap_ns.training.job import Job, Order
from threedswap_ns.training.request import Request
from threedswap_ns.training.sources import match_reference, shown_photos
from threedswap_ns.viewer.controls import Controls, as_picture
from threedswap_ns.viewer.worker import Task

EXEMPLAR, DIFFUSION = "exemplar", "diffusion"
_KEPT_VIEWS = 8


class ReferenceTab:
    def __init__(self, controls: Controls) -> None:
        gui, self._studio, self._window = controls.gui, controls.studio, controls.window
        self.config = self._studio.subject.swap_options
        self._downloaded: deque[Photo] = deque(maxlen=_KEPT_VIEWS)
        self._candidates: list[Reference] = []
        self._numbers, self._seeds = count(1), count()

        controls.note(
            "Download this view, repaint the object in any program, and upload it. The look spreads all round."
        )
        controls.button("Download this view", self._download, icon="download")
        controls.upload("reference", self._take, "An edited copy of a downloaded view, or of one of the photos")
        self._editor = gui.add_dropdown(
            "Editor",
            (EXEMPLAR, DIFFUSION),
            initial_value=self.config.editor_on(self._window.device.type),
            hint="exemplar copies the reference's own patches. diffusion also takes words, and is slow without a GPU",
        )
        self._prompt = gui.add_text("Prompt", self.config.prompt, hint="Such as: a moss-covered bear")
        self._invent = controls.button("Make candidates", self._make_candidates, icon="wand")
        self._offers = [
            (
                controls.picture(visible=False),
                controls.button(f"Use candidate {index + 1}", partial(self._use, index), visible=False),
            )
            for index in range(CANDIDATES)
        ]
        self._editor.on_update(lambda _: self._offer())
        self._offer()

    def _offer(self) -> None:
        self._prompt.visible = self._invent.visible = diffusion = self._editor.value == DIFFUSION
        for index, (picture, button) in enumerate(self._offers):
            picture.visible = button.visible = diffusion and index < len(self._candidates)

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self.config.diffusion, self._window.device)

    def _load_generator(self, progress: Progress) -> Generator:
        progress("Loading the diffusion models", 0)
        return self._generator

    def current_view(self, client: Any) -> Photo:
        camera, scene = self._window.camera_of(client), self._studio.textured()
        if not (scene.render(camera).mask > 0.5).any():
            raise UserError("The object is not in view. Turn to it first.")
        return photo_of(scene, f"threedswap_view_{next(self._numbers)}", camera)

    def _download(self, client: Any) -> None:
        view = self.current_view(client)
        self._downloaded.append(view)
        client.send_file_download(f"{view.name}.png", png(view.rgb))

    def _match(self, image: Float[Tensor, "h w 3or4"]) -> Reference:
        """Of downloads that look alike, the newest is taken. So is the newest of its size if none looks like it."""
        capture, scene, flat = self._studio.capture, self._studio.scene, over(image, 0.0)
        views = {view.name: view for view in reversed(self._downloaded)}
        shown = {name: view.pixels.permute(1, 2, 0) for name, view in views.items()}
        name = next((name for name, pixels in shown.items() if pixels.shape[:2] == flat.shape[:2]), None)
        for options in ({**shown_photos(capture, scene), **shown}, *({each: shown[each]} for each in shown)):
            with suppress(UserError):
                name = find_view(flat, options)
                break
        if name is None:
            raise UserError(
                "The reference is not a copy of a downloaded view or of one photo. Do not crop it. "
                "If it shows a material, upload it in the Material tab."
            )
        if name not in views:
            return match_reference(capture, image, name, scene)
        camera = views[name].camera
        return Reference.over(views[name], resized(premultiplied(image), camera.width, camera.height))

    def _take(self, image: Float[Tensor, "h w 3or4"]) -> None:
        self.swap(self._match(image))

    def _use(self, index: int, _: Any) -> None:
        self.swap(self._candidates[index])

    def _make_candidates(self, client: Any) -> None:
        prompt, view = self._prompt.value, self.current_view(client)
        if not prompt.strip():
            raise UserError("Type a prompt first, such as: a moss-covered bear.")

        def work(task: Task) -> str:
            key = draw_key_views(self._studio.textured(), [view])[0]
            ranked = self._load_generator(task).candidates(key, prompt, next(self._seeds), task)
            self._candidates = [Reference(view, image) for image, _ in ranked]
            rows, columns = (key.mask > 0.5).nonzero().T
            for number, ((picture, _), (image, _)) in enumerate(zip(self._offers, ranked, strict=True), 1):
                part = image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
                picture.content = as_picture(part, f"Candidate {number}", 160)
            self._offer()
            return f"Candidates for “{prompt}”, best first."

        self._studio.worker.submit(Task(work, long=True))

    def swap(self, reference: Reference) -> None:
        diffusion, studio = self._editor.value == DIFFUSION, self._studio
        options = replace(self.config, prompt=self._prompt.value, geometry_steps=0)

        def edit(scene: Scene, task: Task) -> Scene:
            request = Request(options, reference, generator=self._load_generator(task) if diffusion else None)
            job = Job(studio.capture, studio.subject.with_scene(scene), Order(swap=request))
            while not job.finished:
                job.step(task)
                task.show(job.scene())
            return job.state().textured()

        studio.edit(edit, "Swapped.", long=True)
