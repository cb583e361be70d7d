"""The texture image, saving, and the exports."""

import time
from functools import partial
from itertools import count
from typing import Any

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.export.files import export_files
from threedswap_ns.progress import log
from threedswap_ns.run.folder import save_as_new_run
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.texture.repaint import apply_texture
from threedswap_ns.texture.scene import Scene
from threedswap_ns.viewer.controls import Controls, as_picture
from threedswap_ns.viewer.worker import Task

_EXPORTS = {"texture": "texture.png", "mesh": "object.glb", "splats": "splats.ply", "light": "light.hdr"}
_TRAINING_REFRESH = 5.0
"""Seconds between pictures of a texture that is being fitted."""


class FilesTab:
    def __init__(self, controls: Controls) -> None:
        self._studio, self._window = controls.studio, controls.window
        self._pictured: Tensor | None = None
        self._pictured_at = 0.0
        hint = "Beside the loaded run, which stays as it is"
        controls.button("Save as a new run", lambda _: self._save(), icon="device-floppy", hint=hint)
        for kind, name in _EXPORTS.items():
            controls.button(f"Download {kind} ({name[-4:]})", partial(self._download, name), icon="download")
        controls.upload("texture", self._take, "The downloaded texture, edited in any program")
        self._picture = controls.picture(visible=True)

    def idle(self) -> None:
        if self._studio.training and (
            not self._window.watched or time.monotonic() - self._pictured_at < _TRAINING_REFRESH
        ):
            return
        scene = self._studio.scene
        self._pictured_at = time.monotonic()
        if isinstance(scene, Scene) and scene.texture is not self._pictured:
            self._pictured, self._picture.content = scene.texture, as_picture(scene.texture, "The texture")

    def _take(self, image: Float[Tensor, "h w 3or4"]) -> None:
        self._studio.edit(lambda scene, _: apply_texture(scene, image), "Texture applied.")

    def _save(self) -> None:
        def work(_: Task) -> str:
            loaded, studio = self._window.run_folder, self._studio
            run = SavedRun(studio.subject.with_scene(studio.scene), studio.capture, self._window.run_config())
            folders = (loaded.with_name(f"{loaded.name}-edit{number}") for number in count(1))
            path = save_as_new_run(run, next(folder for folder in folders if not folder.exists()))
            log.info(f"Saved {path}")
            return f"Saved {path}"

        self._studio.worker.submit(Task(work))

    def _download(self, name: str, client: Any) -> None:
        def work(task: Task) -> str:
            task(f"Making {name}", 0)
            files = export_files(self._studio.scene, name)
            task(f"Sending {name}", 1)
            for file, content in files.items():
                client.send_file_download(file, content)
            return f"Sent {' and '.join(files)}."

        self._studio.worker.submit(Task(work, long=True))
