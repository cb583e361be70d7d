"""The photos as a reconstruction comes to know them: calibrated, and cropped round the object at full size."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.close_ups import read_close_ups
from threedswap_ns.capture.photo import Photo, Viewpoint
from threedswap_ns.geometry.calibration import Calibration
from threedswap_ns.geometry.poses import spread_out
from threedswap_ns.progress import log
from threedswap_ns.training.settings import Settings

_WHOLE_EVERY = 3
"""Once there are close-ups, one step in so many still fits a whole photo, for the background."""


class Views:
    def __init__(self, capture: Capture, settings: Settings) -> None:
        self._capture, self._settings = capture, settings
        self.photos, self.calibration = capture.photos, Calibration(capture.photos)
        self._close_ups: dict[str, Photo] = {}

    @property
    def closest(self) -> Sequence[Photo]:
        """The close-ups, if there are any, and otherwise the photos."""
        return list(self._close_ups.values()) or self.photos

    def look_closer(self, points: Float[Tensor, "n 3"]) -> None:
        """At the object, which these lie on."""
        found = read_close_ups(self._capture, self._settings.photo_scale, self._settings.most_pixels, points)
        self._close_ups = {photo.name: photo for photo in found}
        if found:
            log.info(f"Close-ups: {len(found)} photos are read again round the object, with more of their pixels")

    def for_step(self, photo: Photo, step: int) -> Photo:
        whole = step % _WHOLE_EVERY == 1 and not photo.has_alpha
        return photo if whole else self._close_ups.get(photo.name, photo)

    def of_object(self, count: int) -> list[Photo]:
        """Up to `count` from all sides, as they would be with the scene's own poses and exposure."""
        return [self.calibration.evened(photo) for photo in spread_out(self.closest, count)]

    def refined_capture(self) -> Capture:
        views = (Viewpoint(frame.name, frame.camera()) for frame in self._capture.frames)
        return self._capture.with_poses({view.name: self.calibration.camera(view) for view in views})
