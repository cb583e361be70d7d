"""What the panel needs of nerfstudio's viewer: its frames, its cameras and its run."""

import math
from pathlib import Path
from typing import Any

import torch
from nerfstudio.viewer.render_state_machine import RenderAction
from nerfstudio.viewer.utils import get_camera
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

from threedswap_ns.capture.frame import Frame
from threedswap_ns.geometry.poses import focus
from threedswap_ns.raster.camera import Camera
from threedswap_ns.run import config_file
from threedswap_ns.viewer.cameras import to_camera
from threedswap_ns.viewer.subject import Subject

_CPU_FRAME_RATE = 10
"""The viewer shrinks a moving picture until it meets this. Surfels take time however few the pixels, so at its own 30
the picture would shrink to nothing."""
_THUMBNAIL_PIXELS = 100**2
_VIEW_GAIN, _VIEW_SIDES = 1.5, (512, 1600)
"""A downloaded view's longer side is this times a photo's, within these bounds."""


class Window:
    def __init__(self, viewer: Any, subject: Subject) -> None:
        self.viewer, self.device, self._subject = viewer, viewer.pipeline.device, subject
        self._cameras = subject.run.capture.cameras
        viewer.viser_server.on_client_connect(self._welcome)
        viewer.pipeline.datamanager.train_dataset.thumbnail = self._thumbnail
        if viewer.trainer is None:
            viewer.pause_train.visible = False
        # The photos are drawn in front of their cameras, where the first would fill the first view. They are added
        # after this, so it is their parent that starts hidden.
        self._photos = viewer.viser_server.scene.add_frame("/cameras", show_axes=False, visible=False)
        viewer.toggle_cameravis_button()
        viewer.show_images.on_click(lambda _: setattr(self._photos, "visible", True))

    def _thumbnail(self, frame: Frame) -> torch.Tensor:
        """Of the photo, or of what the run makes of it if the capture is out of reach."""
        capture, small = self._subject.run.capture, frame.reduced(1, _THUMBNAIL_PIXELS)
        if capture.has_photos and frame.path.is_file():
            return small.read().rgb
        return self._subject.scene().unedited().render(small.camera(self.device)).rgb.clamp(0, 1)

    @property
    def watched(self) -> bool:
        return bool(self.viewer.render_statemachines)

    def _welcome(self, client: Any) -> None:
        """Start where the first photo was taken. The viewer's own start is often inside the object."""
        camera = self._cameras[0]
        distance = (focus(self._cameras) - camera.position).norm()
        eye, target = camera.position, camera.position + distance * camera.rotation[2]
        client.camera.position = VISER_NERFSTUDIO_SCALE_RATIO * eye.cpu().numpy()
        client.camera.look_at = VISER_NERFSTUDIO_SCALE_RATIO * target.cpu().numpy()
        client.camera.fov = 2 * math.atan(camera.height / 2 / camera.fy)
        client.camera.on_update(lambda _: self._pace(client))

    def _pace(self, client: Any) -> None:
        if self.device.type == "cpu" and (machine := self.viewer.render_statemachines.get(client.client_id)):
            machine.target_fps = _CPU_FRAME_RATE

    def redraw(self) -> None:
        """At once and at full size. The viewer's own way drops a frame, waits, and then starts from a coarse one."""
        if not self.viewer.ready:
            return
        for machine in list(self.viewer.render_statemachines.values()):
            if machine.state == "high":
                machine.state = "low_static"
            machine.action(RenderAction("step", self.viewer.get_camera_state(machine.client)))

    def camera_of(self, client: Any) -> Camera:
        """The view in a browser, with somewhat more pixels than a photo."""
        state, photo = self.viewer.get_camera_state(client), self._cameras[0]
        side = min(_VIEW_SIDES[1], max(_VIEW_SIDES[0], _VIEW_GAIN * max(photo.width, photo.height)))
        height = round(side / max(1, state.aspect))
        return to_camera(get_camera(state, height, round(height * state.aspect)), self.device)

    def tensor(self, values: tuple[float, ...]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def hide_cameras(self) -> None:
        """A click on one of them would move the view."""
        if self.viewer.hide_images.visible and hasattr(self.viewer, "camera_handles"):
            self.viewer.set_camera_visibility(False)
            self.viewer.toggle_cameravis_button()

    @property
    def training(self) -> bool:
        return self.viewer.trainer is not None and self.viewer.trainer.training_state != "completed"

    def stay_open(self, stay: bool) -> None:
        if self.viewer.trainer is not None:
            self.viewer.trainer.config.viewer.quit_on_train_completion = not stay

    @property
    def run_folder(self) -> Path:
        return self.viewer.log_filename.parent

    def run_config(self) -> bytes | None:
        path = self.run_folder / config_file.NAME
        return path.read_bytes() if path.exists() else self._subject.run.config
