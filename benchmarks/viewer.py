"""How soon the viewer answers an edit: `python -m benchmarks.viewer RUN/config.yml MATERIAL`.

It runs nerfstudio's viewer and the panel, and times each action until its frame is encoded and queued for a browser.
The browser is left out: without a GPU it would take the cores that are being measured.
"""

import json
import queue
import socket
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import nerfstudio.configs.base_config  # noqa: F401  # Without this first, `writer` imports itself in a circle.
import tyro
import viser.transforms
from nerfstudio.utils import writer
from nerfstudio.utils.eval_utils import eval_setup
from nerfstudio.viewer.render_state_machine import RenderAction, RenderStateMachine
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer

from benchmarks.loading import load_run
from threedswap_ns.editing.reference import Reference
from threedswap_ns.raster.camera import Camera
from threedswap_ns.viewer.uploads import read_material_upload

_PATIENCE = 600


class _Screen:
    """Stands where a browser would, at a photo's camera, and notes each frame's scene and time."""

    def __init__(self, viewer: Any, camera: Camera) -> None:
        self._viewer, self.scene, self.client_id = viewer, self, -1
        self.camera = SimpleNamespace(
            wxyz=viser.transforms.SO3.from_matrix(camera.rotation.T.double().cpu().numpy()).wxyz,
            position=VISER_NERFSTUDIO_SCALE_RATIO * camera.position.cpu().numpy(),
            fov=2 * float(camera.viewmat.new_tensor(camera.height / 2 / camera.fy).atan()),
            aspect=4 / 3,
        )
        self.frames: queue.SimpleQueue[tuple[Any, float]] = queue.SimpleQueue()
        model, shown = viewer.pipeline.model, viewer.pipeline.model.in_viewer

        def noting() -> Any:
            self._drawing = shown()
            return self._drawing

        model.in_viewer = noting
        self.machine = RenderStateMachine(viewer, VISER_NERFSTUDIO_SCALE_RATIO, cast(Any, self))
        viewer.render_statemachines[self.client_id] = self.machine
        self.machine.start()

    def set_background_image(self, *args: Any, **options: Any) -> None:
        self._viewer.viser_server.scene.set_background_image(*args, **options)
        self.frames.put((self._drawing, time.perf_counter()))

    def time_of(self, wanted: Callable[[Any], bool]) -> float:
        while not wanted((frame := self.frames.get(timeout=_PATIENCE))[0]):
            pass
        return frame[1]

    def drain(self) -> None:
        while not self.frames.empty():
            self.frames.get()


def _open_viewer(config_path: Path) -> tuple[Any, Camera]:
    config, pipeline, *_ = eval_setup(config_path)
    run = load_run(config_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        config.viewer.websocket_host, config.viewer.websocket_port = free.getsockname()
    writer.setup_local_writer(config.logging, max_iter=1)
    log = config_path.resolve().parent / config.viewer.relative_log_filename
    viewer = Viewer(config.viewer, log, pipeline.datamanager.get_datapath(), pipeline)
    centre = run.state.textured().bound.means.mean(0)
    first = run.capture.cameras[0]
    return viewer, Camera.look_at(first.position, centre, focal=first.fy, width=first.width, height=first.height)


def time_viewer(config_path: Path, material: Path, repeats: int = 7) -> dict[str, float]:
    """Median milliseconds: `shown` to the first frame with the change, and `grown` to the finished material's."""
    viewer, camera = _open_viewer(config_path)
    panel, screen = viewer.pipeline.panel.panel, _Screen(viewer, camera)
    studio, content = panel.studio, material.read_bytes()
    times: dict[str, list[float]] = {}

    def settle() -> None:
        while studio.worker.tasks or screen.machine.state != "high":
            time.sleep(0.02)
        time.sleep(0.5)
        screen.drain()

    def measure(name: str, action: Callable[[], object], grows: bool = False) -> None:
        settle()
        before, start = studio.scene, time.perf_counter()
        action()
        drawn: list[Any] = []
        shown = screen.time_of(lambda scene: drawn.append(scene) or scene is not before)  # type: ignore[func-returns-value]
        times.setdefault(f"{name}_shown_ms", []).append(1000 * (shown - start))
        if grows:
            if drawn[-1] is not studio.scene:
                shown = screen.time_of(lambda scene: scene is studio.scene and scene is not before)
            times.setdefault(f"{name}_grown_ms", []).append(1000 * (shown - start))

    def frame(name: str) -> None:
        screen.drain()
        start = time.perf_counter()
        screen.machine.action(RenderAction("step", viewer.get_camera_state(screen)))
        times.setdefault(name, []).append(1000 * (screen.time_of(lambda _: True) - start))

    roughness, _, scale, rotation, shading, _ = panel.material.sliders.values()
    for _ in range(repeats):
        settle()
        frame("frame_ms")
        measure("dab", lambda: panel.paint.paint(camera.position, camera.rotation[2]))
    for turn in range(1, repeats + 1):
        measure("material", lambda: panel.material.take(read_material_upload(content, "material")), grows=True)
        for name, slider, value in (("scale", scale, 0.6 + 0.11 * turn), ("rotation", rotation, 10 * turn)):
            measure(name, partial(setattr, slider, "value", value), grows=True)
        measure("roughness", partial(setattr, roughness, "value", turn / (repeats + 1)), grows=True)
        measure("shading", partial(setattr, shading, "value", 1 - turn / (repeats + 1)))
    view = panel.reference.current_view(screen)
    painted = studio.scene.render(view.camera).mask[..., None]
    panel.reference.swap(Reference(view, view.rgb.lerp(1 - view.rgb, painted)))
    while studio.worker.tasks:
        frame("frame_during_swap_ms")
        time.sleep(0.1)
    times["slowest_frame_during_swap_ms"] = [max(times["frame_during_swap_ms"])]
    screen.machine.running = False
    screen.machine.join()
    studio.worker.stop()
    viewer.viser_server.stop()
    return {name: round(statistics.median(values), 1) for name, values in times.items()}


def main(config: Path, material: Path, /, repeats: int = 7) -> None:
    print(json.dumps(time_viewer(config, material, repeats), indent=2))


if __name__ == "__main__":
    tyro.cli(main)
