"""One photo of the capture, ready to fit to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.raster.camera import Camera


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """Where a photo was taken from, which a run knows without the photo."""

    name: str
    camera: Camera


@dataclass(frozen=True, eq=False)
class Photo(Viewpoint):
    """Free of lens distortion. The pixels stay as bytes on the host until they are asked for."""

    pixels: UInt8[Tensor, "3or4 h w"]
    """Colour on black, then alpha if the photo marks the object against empty space."""
    usable: UInt8[Tensor, "1 h w"] | None = None
    """Zero where pixels are to be ignored."""
    normals: UInt8[Tensor, "3 h w"] | None = None
    """(n + 1) / 2 in the camera's frame."""

    @property
    def has_alpha(self) -> bool:
        return len(self.pixels) == 4

    def floats(self, planes: UInt8[Tensor, "c h w"]) -> Float[Tensor, "c h w"]:
        """Some of this photo's bytes, in [0, 1] and on its camera's device."""
        return planes.to(self.camera.viewmat.device).float().mul_(1 / 255)

    def uploaded(self) -> Photo:
        """With its bytes on its camera's device, for work that reads them several times."""
        return self._with(self.camera, lambda planes: planes.to(self.camera.viewmat.device, non_blocking=True))

    def _with(self, camera: Camera, change: Callable[[Tensor], Tensor]) -> Photo:
        usable, normals = (None if planes is None else change(planes) for planes in (self.usable, self.normals))
        return Photo(self.name, camera, change(self.pixels), usable, normals)

    @property
    def rgb(self) -> Float[Tensor, "h w 3"]:
        return self.floats(self.pixels[:3]).permute(1, 2, 0)

    @property
    def alpha(self) -> Float[Tensor, "h w"]:
        return self.floats(self.pixels[3:])[0]

    @cached_property
    def halved(self) -> Photo:
        return self.reduced(2)

    @cached_property
    def _extent(self) -> tuple[int, int, int, int]:
        left, top, width, height = cv2.boundingRect(self.pixels[3].numpy())
        return left, top, left + width, top + height

    def round_object(self, points: Float[Tensor, "n 3"], margin: int) -> Photo:
        """Without the empty space that lies `margin` pixels beyond both its alpha and the points."""
        if not self.has_alpha:
            return self
        drawn, shown = self.camera.box_round(points, margin), self._extent
        left, top = (max(0, min(drawn[k], shown[k] - margin)) for k in (0, 1))
        size = self.camera.width, self.camera.height
        right, bottom = (min(size[k - 2], max(drawn[k], shown[k] + margin)) for k in (2, 3))
        camera = self.camera.cropped(left, top, right, bottom)
        return self._with(camera, lambda planes: planes[:, top:bottom, left:right].contiguous())

    def reduced(self, factor: int) -> Photo:
        """The same photo with `factor` times fewer pixels each way."""
        size = max(1, self.camera.height // factor), max(1, self.camera.width // factor)
        return self._with(
            self.camera.resized(size[1], size[0]),
            lambda planes: F.interpolate(planes[None], size, mode="bilinear", antialias=True)[0].contiguous(),
        )


def to_bytes(image: Float[Tensor, "h w c"]) -> UInt8[Tensor, "c h w"]:
    return (image.clamp(0, 1) * 255).round().to("cpu", torch.uint8).permute(2, 0, 1).contiguous()
