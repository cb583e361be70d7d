"""The panel: what all its tabs share, and how it tells the user what is going on."""

import threading
import time
from collections.abc import Callable
from typing import Any

from nerfstudio.viewer.viewer_elements import ViewerClick, ViewerControl
from torch import Tensor

from threedswap_ns.texture.scene import PlainScene
from threedswap_ns.viewer.controls import Controls, as_text
from threedswap_ns.viewer.files_tab import FilesTab
from threedswap_ns.viewer.material_tab import MaterialTab
from threedswap_ns.viewer.object_tab import ORBIT, SELECT, ObjectTab
from threedswap_ns.viewer.paint_tab import PAINT, STAMP, PaintTab
from threedswap_ns.viewer.reference_tab import ReferenceTab
from threedswap_ns.viewer.studio import VIEWS, Studio
from threedswap_ns.viewer.subject import Subject
from threedswap_ns.viewer.uploads import on_empty_upload
from threedswap_ns.viewer.window import Window

_REPORT_EVERY = 0.25
"""Seconds between moves of the progress bar."""
_PHASES = {
    # Whether training is under way, and whether there is a texture.
    (
        True,
        False,
    ): "Training. You can select the object now, try a material once it is found, and edit it once it has a texture.",
    (True, True): "Training. Edits go on a copy, and are made again on the result when training ends.",
    (False, False): "This run has no texture to edit.",
    (False, True): "",
}
_UNSWAPPED = "This run stopped before its swap was finished. It is shown as it was before that."


class Panel:
    """It is the worker's `Listener`."""

    def __init__(self, control: ViewerControl, subject: Subject) -> None:
        viewer, gui = control.viewer, control.viser_server.gui
        self._control, self._lock = control, threading.RLock()
        self.window = Window(viewer, subject)
        self.studio = Studio(subject, self, training=self.window.training)
        self._drawn: PlainScene | None = None
        self._viewed = self.studio.view
        self._warnings: list[Any] = []
        self._activity, self._reported, self._listening = "", 0.0, False
        controls = self._controls = Controls(gui, self.studio, self.window, self, self._choose_tool)

        with gui.add_folder("Texture", order=viewer.stats_markdown.order + 0.5):
            self._build_header(controls)
            tabs = gui.add_tab_group()
            with tabs.add_tab("Material"):
                self.material = MaterialTab(controls)
            with tabs.add_tab("Swap"):
                self.reference = ReferenceTab(controls)
            with tabs.add_tab("Paint"):
                self.paint = PaintTab(controls)
            with tabs.add_tab("Object"):
                self._object = ObjectTab(controls)
            with tabs.add_tab("File"):
                self._files = FilesTab(controls)
        self._tools: dict[str, Callable[[Tensor, Tensor], None]] = {
            PAINT: self.paint.paint,
            STAMP: self.paint.stamp,
            SELECT: self._object.click,
        }
        on_empty_upload(gui, lambda: self.failed("The file is empty. Give a PNG, JPEG, WebP or HEIC image."))
        viewer.pipeline.model.in_viewer = self.studio.shown
        self.changed()
        self.studio.worker.start()
        self.studio.warm_up()

    def _build_header(self, controls: Controls) -> None:
        gui, studio = controls.gui, self.studio
        self._phase = gui.add_markdown("", visible=False)
        self._stay = gui.add_checkbox(
            "Stay open",
            studio.training and not self.window.viewer.config.quit_on_train_completion,
            hint="Keep the viewer when training ends. Any edit turns this on",
        )
        self._stay.on_update(lambda _: self.window.stay_open(self._stay.value))
        self._view = gui.add_dropdown("Show", VIEWS, hint="Before is the object as it was captured")
        self._view.on_update(controls.guarded(self._show))
        hint = "Only Orbit lets a drag move the view. The wheel and the keys always do"
        self._tool = gui.add_dropdown("Mouse", (ORBIT, PAINT, STAMP, SELECT), hint=hint)
        self._tool.on_update(controls.guarded(lambda _: self._listen()))
        self._undo = controls.button("Undo", lambda _: studio.travel(back=True), edits=False, icon="arrow-back-up")
        self._redo = controls.button("Redo", lambda _: studio.travel(back=False), edits=False, icon="arrow-forward-up")
        # These stay in place while idle, so that nothing below them moves under the mouse.
        self._cancel = controls.button("Cancel", lambda _: studio.worker.cancel(), edits=False, icon="x")
        self._bar = gui.add_progress_bar(0.0)
        self._status = gui.add_markdown(as_text("Ready."))

    def _show(self, event: Any) -> None:
        if event.client is not None:
            with self._lock:
                self.studio.view = self._viewed = self._view.value
                self.changed()

    def _choose_tool(self, tool: str) -> None:
        self._tool.value = tool

    def _listen(self) -> None:
        """While viser listens for clicks, a drag does not move the camera."""
        with self._lock:
            wanted = self._tool.value != ORBIT
            if wanted and not self._listening:
                self.window.hide_cameras()
                self._control.register_pointer_cb("click", self._controls.guarded(self._click))
            elif self._listening and not wanted:
                self._control.unregister_pointer_cb()
            self._listening = wanted
            self.paint.lift()
            self.changed()

    def _click(self, click: ViewerClick) -> None:
        if tool := self._tools.get(self._tool.value):
            tool(self.window.tensor(click.origin), self.window.tensor(click.direction))

    def changed(self) -> None:
        studio = self.studio
        with self._lock:
            if (shown := studio.shown()) is not self._drawn:
                self._drawn = shown
                self.window.redraw()
            self._refresh()

    def _refresh(self) -> None:
        studio = self.studio
        busy, textured = studio.worker.busy, studio.has_texture
        for handle in self._controls.editing:
            _assign(handle, disabled=busy or not textured)
        for handle in self.material.handles:
            _assign(handle, disabled=busy or not studio.takes_material)
        _assign(self._undo, disabled=busy or not studio.history.can_undo)
        _assign(self._redo, disabled=busy or not studio.history.can_redo)
        if studio.view != self._viewed:
            self._view.value = self._viewed = studio.view
        unswapped = not studio.subject.job and studio.subject.run.state.swap
        phase = _UNSWAPPED if unswapped else _PHASES[studio.training, textured]
        _assign(self._phase, content=f"<small>{phase}</small>", visible=bool(phase))
        _assign(self._stay, visible=studio.training)
        if studio.wanted and studio.training:
            self.window.stay_open(True)
            self._stay.value, studio.wanted = True, False
        self._object.refresh()
        if not studio.worker.tasks:
            _assign(self._bar, value=0.0)
            _assign(self._cancel, disabled=True)
            if self._activity:
                self._activity, self._status.content = "", as_text("")

    def progressed(self, activity: str, fraction: float) -> None:
        with self._lock:
            if activity != self._activity:
                self._activity, self._status.content = activity, as_text(f"{activity}…")
            elif time.monotonic() - self._reported < _REPORT_EVERY:
                return
            self._reported = time.monotonic()
            _assign(self._bar, value=100.0 * min(1, max(0, fraction)))
            _assign(self._cancel, disabled=False)

    def _clear_warnings(self) -> None:
        while self._warnings:
            self._warnings.pop().remove()

    def said(self, message: str) -> None:
        with self._lock:
            self._clear_warnings()
            self._activity = ""
            _assign(self._status, content=as_text(message))

    def failed(self, message: str) -> None:
        """A notification's words are plain text."""
        with self._lock:
            self._clear_warnings()
            if not self._activity:
                _assign(self._status, content=as_text(""))
            for client in self._control.viser_server.get_clients().values():
                self._warnings.append(client.add_notification("Not done", message, color="red"))

    def idled(self) -> None:
        if self.studio.training and not self.window.training:
            self.studio.end_training()
            return
        self.studio.leave_draft()
        with self._lock:
            self._refresh()
        self._files.idle()
        self._object.idle()


def _assign(handle: Any, **values: object) -> None:
    """Each assignment is a message to every browser, and may run callbacks."""
    for name, value in values.items():
        if getattr(handle, name) != value:
            setattr(handle, name, value)
