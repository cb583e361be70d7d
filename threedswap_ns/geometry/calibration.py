"""What is learned of each photo beside the scene: its exposure, and a correction to its pose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo, Viewpoint, to_bytes
from threedswap_ns.geometry.comparison import Comparison
from threedswap_ns.geometry.exposure import measure_gains
from threedswap_ns.geometry.poses import viewing_distance
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import RenderOutputs, Surfels

_RATE, _LONGEST_STEP = 0.5, 2e-3
"""A pose moves by this share of its misalignment, and by no more radians or viewing distances than the second."""
_HABIT_SIDE, _HABIT_RATE, _HABITUAL = 24, 0.06, 0.35
"""A running mean is kept of where pictures are wrong. Where this share are, the fault is the scene's, as when part of
the object has yet to grow."""
_SMALLEST = 8
"""The side of the least picture that can be compared."""
_LEAK = 0.02
"""The share of its correction that a pose gives up each time, so that cameras and scene do not drift off together."""


class Calibration:
    """Photos are known by name, so a reduced or cropped copy shares what is learned."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._photos, self._distance = photos, viewing_distance([photo.camera for photo in photos])
        like = photos[0].camera.viewmat
        self.gains: dict[str, Float[Tensor, "3"]] = {photo.name: like.new_ones(3) for photo in photos}
        self.twists: dict[str, Float[Tensor, "6"]] = {photo.name: torch.zeros(6) for photo in photos}
        """As `Comparison.misalignment` gives them, on the host."""
        self._habit = like.new_zeros(1, 1, _HABIT_SIDE, _HABIT_SIDE)

    def measure_exposure(self, surfels: Surfels) -> None:
        gains = measure_gains(surfels, [self.posed(photo) for photo in self._photos])
        self.gains = dict(zip(self.gains, gains, strict=True))

    def state(self) -> dict[str, Any]:
        return {"gains": dict(self.gains), "twists": dict(self.twists), "habit": self._habit.clone()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.gains = {name: state["gains"].get(name, own).to(own) for name, own in self.gains.items()}
        self.twists = {name: state["twists"].get(name, own).to(own) for name, own in self.twists.items()}
        self._habit.copy_(state["habit"])

    def camera(self, photo: Viewpoint) -> Camera:
        """One that was not trained on gets the mean correction: the error that the photos share, as of their lens."""
        twist = self.twists[photo.name] if photo.name in self.twists else torch.stack([*self.twists.values()]).mean(0)
        turn, shift = twist.split(3)
        rates = torch.cat([torch.linalg.cross(torch.eye(3), turn[None]), self._distance * shift[:, None]], 1)
        motion = F.pad(rates, (0, 0, 0, 1)).matrix_exp().to(photo.camera.viewmat, non_blocking=True)
        return replace(photo.camera, viewmat=motion @ photo.camera.viewmat)

    def posed(self, photo: Photo) -> Photo:
        return replace(photo, camera=self.camera(photo))

    def evened(self, photo: Photo) -> Photo:
        """With its corrected pose, and the exposure that the scene has."""
        pixels = torch.cat([to_bytes(photo.rgb / self.gains[photo.name]), photo.pixels[3:]])
        return replace(self.posed(photo), pixels=pixels)

    def compare(self, outputs: RenderOutputs, photo: Photo) -> Float[Tensor, "h w"] | None:
        """Refine the pose that `outputs` was drawn from, and say how far to trust each pixel. None is in full."""
        if min(outputs.depth.shape) < _SMALLEST:
            return None
        comparison = Comparison.of(outputs, photo, self.gains[photo.name])
        mismatch = comparison.mismatch()[None]
        self._habit.lerp_(F.interpolate(mismatch, self._habit.shape[2:]), _HABIT_RATE)
        trust = comparison.trust((mismatch * (F.interpolate(self._habit, mismatch.shape[2:]) < _HABITUAL))[0])
        step = _RATE * comparison.misalignment(trust, self._distance).nan_to_num_(0, 0, 0)
        step *= (_LONGEST_STEP / step.norm()).clamp(max=1)
        self.twists[photo.name] = (1 - _LEAK) * self.twists[photo.name] + step
        return None if trust.min() == 1 else F.interpolate(trust[None, None], outputs.depth.shape)[0, 0]
