"""One photo's camera and files, and the reading of those as a pinhole camera would have taken them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.capture.cutout import Cutout
from threedswap_ns.capture.distortion import distort, undistort, unseen_pixels
from threedswap_ns.capture.lens import Lens
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.errors import UserError
from threedswap_ns.images import Orientation, premultiplied, read_header, read_image, same_shape
from threedswap_ns.raster.camera import Camera


@dataclass(frozen=True, eq=False)
class Frame:
    """The photo that is fitted is the one that its camera was solved on, turned upright. No camera can be mirrored."""

    name: str
    path: Path
    pose: Float[np.ndarray, "3 4"]
    """Camera to scene, with x right, y up and z backward."""
    lens: Lens
    """At the size that the run works at."""
    full_size: tuple[int, int]
    """Of the upright file, whose pixels a box is given in."""
    splits: tuple[str, ...]
    from_stored: Orientation = field(default_factory=Orientation)
    """From the file's stored pixels to the fitted photo."""
    to_shown: Orientation = field(default_factory=Orientation)
    """From the fitted photo to the one that an image editor shows."""
    mask: Path | None = None
    normals: Path | None = None
    given_pose: Float[np.ndarray, "3 4"] | None = None
    """The capture's own, where `pose` has been refined."""
    cutout: Cutout | None = None
    window: tuple[int, int, int, int] | None = None
    """The left, top, right and bottom of the only pixels that are read."""

    @property
    def solved_pose(self) -> Float[np.ndarray, "3 4"]:
        """As the capture gives it, whether or not the run has refined it."""
        return self.pose if self.given_pose is None else self.given_pose

    @property
    def _seen_lens(self) -> Lens:
        return self.lens.cropped(*self.window) if self.window else self.lens

    def _seen(self, image: Float[Tensor, "h w c"]) -> Float[Tensor, "height width c"]:
        left, top, right, bottom = self.window or (0, 0, *self.lens.size)
        return image[top:bottom, left:right]

    def camera(self, device: torch.device | str = "cpu") -> Camera:
        """Without the lens's distortion."""
        lens = self._seen_lens
        return Camera.from_pose(torch.from_numpy(self.pose), lens.fx, lens.fy, lens.cx, lens.cy, *lens.size, device)

    def reduced(self, scale: float, most_pixels: int) -> Frame:
        """At `scale` times the file's size, or less to have at most that many pixels."""
        scale = min(scale, math.sqrt(most_pixels / math.prod(self.full_size)))
        return replace(self, lens=self.lens.resized(*(max(1, round(side * scale)) for side in self.full_size)))

    def rectify(self, image: Float[Tensor, "h w c"], role: str) -> Float[Tensor, "height width c"]:
        """Anything that lines up with the raw, upright photo, at any size, resized and undistorted as that photo is."""
        width, height = self.lens.size
        if not same_shape(image.shape[1::-1], (width, height)):
            raise UserError(
                f"The {role} is {image.shape[1]}×{image.shape[0]}, which is not the shape of the camera of "
                f"{self.name} ({width}×{height}). Do not crop or rotate it."
            )
        if image.shape[:2] != (height, width):
            planes = F.interpolate(image.permute(2, 0, 1)[None], (height, width), mode="bicubic", antialias=True)
            image = planes[0].permute(1, 2, 0)
        return undistort(self._seen(image), self._seen_lens).clamp(0, 1)

    def cut_out(self, image: Float[Tensor, "height width 3or4"]) -> Float[Tensor, "height width 4"]:
        """A rectified copy of the photo, or a premultiplied layer for it, without the backdrop that the run removed."""
        assert self.cutout
        alpha = self._seen(self.cutout.outline(*self.lens.size))
        if image.shape[2] == 4:
            return image * alpha
        colors = (image - (1 - alpha) * image.new_tensor(self.cutout.backdrop)).clamp_(min=0).minimum(alpha)
        return torch.cat([colors, alpha], -1)

    def from_shown(self, image: Float[Tensor, "h w c"], role: str) -> Float[Tensor, "height width c"]:
        """`rectify`, for what was drawn on the photo as an image editor shows it."""
        return self.rectify(self.to_shown.undone(image), role)

    def as_shown(self, image: Float[Tensor, "height width 3"]) -> Float[Tensor, "h w 3"]:
        """The inverse of `from_shown`."""
        return self.to_shown.applied(distort(image.cpu(), self.lens))

    def _read_layer(self, path: Path, role: str) -> tuple[Float[Tensor, "height width c"], Orientation]:
        """A mask or normal map made for this photo, and how it was turned.

        A script writes such a file for the photo's stored pixels, unless its shape or its own EXIF says otherwise.
        """
        size, own = read_header(path, role)
        image = read_image(path, role, side=max(self.lens.size), upright=False, colors=False)
        if own == Orientation() and same_shape(size[:: -1 if self.from_stored.turns % 2 else 1], self.lens.size):
            change = self.from_stored
        else:
            change = own.without(self.to_shown)
        return change.applied(image), change

    def read_mask(self, path: Path) -> Float[Tensor, "height width 1"]:
        """One on what a mask of this photo marks, whether by alpha, by white or any colour, or by ones."""
        image = self._read_layer(path, "mask")[0]
        mask = image[..., 3:] if image.shape[2] == 4 else image.amax(-1, keepdim=True)
        return self.rectify(mask / mask.max().clamp(min=1e-9), f"mask {path}")

    def _read_normals(self, path: Path) -> UInt8[Tensor, "3 height width"]:
        """The files have x right, y up and z toward the camera."""
        image, change = self._read_layer(path, "normal map")
        x, y, z = self.rectify(image[..., :3], f"normal map {path}").unbind(-1)
        for _ in range(change.turns):
            x, y = 1 - y, x
        return to_bytes(torch.stack([1 - x if change.mirrored else x, 1 - y, 1 - z], -1))

    def read(self, device: torch.device | str = "cpu") -> Photo:
        raw = self.from_stored.applied(read_image(self.path, "photo", side=max(self.lens.size), upright=False))
        image = self.rectify(premultiplied(raw), f"photo {self.path}")
        image = self.cut_out(image[..., :3]) if self.cutout else image
        usable = self.read_mask(self.mask) > 0.5 if self.mask else None
        if (unseen := unseen_pixels(self._seen_lens)) is not None:
            usable = ~unseen if usable is None else usable & ~unseen
        normals = self._read_normals(self.normals) if self.normals else None
        usable = None if usable is None else to_bytes(usable.float())
        return Photo(self.name, self.camera(device), to_bytes(image), usable, normals)
