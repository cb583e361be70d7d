"""A capture's cameras, which a run keeps, and its photos, which are read when they are first asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.capture.alpha import conform, marks_object
from threedswap_ns.capture.files import files_named_like, folded
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.identity import same_photos, thumbnail
from threedswap_ns.capture.layouts import FEWEST_PHOTOS, Layout, folder_of, read_layout
from threedswap_ns.capture.listing import Listing
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.capture.photo import Photo, Viewpoint
from threedswap_ns.capture.world import Similarity, moved_poses
from threedswap_ns.errors import UserError
from threedswap_ns.host import memory_size
from threedswap_ns.progress import log
from threedswap_ns.raster.camera import Camera

Cloud = tuple[Float[Tensor, "n 3"], Float[Tensor, "n 3"]]
"""Points and their colours."""

Reader = Callable[[Path, CaptureOptions], Layout]

_COMPARED = 5
"""How many photos are read to tell whether a folder still holds this capture."""


@dataclass(frozen=True, eq=False)
class Capture:
    data: Path
    """Where it is, or was."""
    options: CaptureOptions
    frames: Sequence[Frame]
    world: Similarity
    """From the coordinates that the cameras were solved in to the scene's."""
    device: torch.device
    thumbnails: Mapping[str, UInt8[Tensor, "3 side side"]] = field(default_factory=dict)
    """Of the photos that a run was made from, by which it knows them again."""
    listing: Listing | None = None
    """What its files say, if they were read and not just remembered."""
    trouble: str = ""
    """Why its files could not be read, if that was tried."""

    @staticmethod
    def read(
        data: Path, device: torch.device, options: CaptureOptions | None = None, reader: Reader = read_layout
    ) -> Capture:
        data, options = data.expanduser().resolve(), options or CaptureOptions()
        layout = reader(data, options)
        return Capture(data, options, layout.frames, layout.world, device, listing=layout.listing)

    @property
    def folder(self) -> Path:
        return folder_of(self.data)

    def split(self, name: str) -> list[Frame]:
        return [frame for frame in self.frames if name in frame.splits]

    @cached_property
    def cameras(self) -> list[Camera]:
        """Those of the training photos."""
        return [frame.camera(self.device) for frame in self.split("train")]

    @property
    def viewpoints(self) -> list[Viewpoint]:
        return [Viewpoint(frame.name, camera) for frame, camera in zip(self.split("train"), self.cameras, strict=True)]

    def reduced(self, scale: float, most_pixels: int) -> Capture:
        frames = [frame.reduced(scale, most_pixels) for frame in self.frames]
        same = all(new.lens.size == old.lens.size for new, old in zip(frames, self.frames, strict=True))
        return self if same else replace(self, frames=frames)

    def in_world(self, world: Similarity) -> Capture:
        change = world @ np.linalg.inv(self.world)
        return replace(self, world=world, frames=[replace(f, pose=moved_poses(f.pose, change)) for f in self.frames])

    def frame(self, name: str) -> Frame:
        """The one with this name, or whose path ends so, with or without its suffix."""
        wanted = "/" + folded(name.replace("\\", "/"))
        found = [frame for frame in self.frames if frame.name == name] or [
            frame
            for frame in self.frames
            if any(f"/{folded(form.as_posix())}".endswith(wanted) for form in (frame.path, frame.path.with_suffix("")))
        ]
        if len(found) > 1:
            raise UserError(f"Several photos are named {name!r}. Say which: {', '.join(f.name for f in found[:4])}.")
        if not found:
            example = f" Its photos have names like {self.frames[0].name!r}." if self.frames else ""
            raise UserError(f"The capture has no photo named {name!r}.{example}")
        return found[0]

    def files_in(self, folder: Path) -> dict[Frame, Path]:
        """The images there that are named like training photos."""
        files = files_named_like({frame.path: frame.name for frame in self.frames}, folder)
        return {frame: files[frame.path] for frame in self.split("train") if frame.path in files}

    def sparse_points(self) -> Cloud | None:
        if self.listing is None or self.listing.points is None:
            return None
        (positions, colors), change = self.listing.points(), self.world @ np.linalg.inv(self.listing.applied)
        finite = np.isfinite(positions).all(1)
        placed = positions[finite] @ change[:3, :3].T + change[:3, 3]
        return torch.from_numpy(placed).float(), torch.from_numpy(colors[finite] / 255).float()

    def sample(self, wanted: Callable[[Frame], bool] = lambda _: True) -> list[Frame]:
        """A few of the training frames whose photos are there, from all through the capture."""
        present = [frame for frame in self.split("train") if wanted(frame) and frame.path.is_file()]
        return present[:: max(1, math.ceil(len(present) / _COMPARED))]

    @cached_property
    def has_photos(self) -> bool:
        """Whether the photos are where they were, and are the same ones."""
        if self.trouble:
            return False
        some = self.sample(lambda frame: frame.name in self.thumbnails or not self.thumbnails)
        if len(some) < FEWEST_PHOTOS or not self.thumbnails:
            return len(some) >= FEWEST_PHOTOS
        try:
            return same_photos([(thumbnail(frame.read().rgb), self.thumbnails[frame.name]) for frame in some])
        except UserError:
            return False

    def require_photos(self) -> None:
        if not self.has_photos:
            cause = self.trouble or f"They are no longer in {self.data}. Give `data` the capture's folder."
            raise UserError(f"That needs the run's photos. {cause}")

    def _read(self, split: str) -> list[tuple[Frame, Photo]]:
        self.require_photos()
        frames = [frame for frame in self.split(split) if frame.path.is_file()]
        if (need := 4 * sum(math.prod(frame.lens.size) for frame in frames)) > memory_size() // 2:
            raise UserError(
                f"The {len(frames)} photos need {need / 1e9:.1f} GB, which is over half of the memory. "
                "Use fewer, or lower `most_pixels`."
            )
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(lambda frame: (frame, frame.read(self.device)), frames))

    @cached_property
    def photos(self) -> Sequence[Photo]:
        """Those for training."""
        read = self._read("train")
        cut_out = marks_object([photo for _, photo in read])
        if not cut_out and (count := sum(photo.has_alpha for _, photo in read)):
            log.info(f"Only {count} of {len(read)} photos have alpha, so transparent pixels are ignored.")
        photos = [conform(photo, frame.path, cut_out) for frame, photo in read]
        if all(photo.usable is not None and not photo.usable.any() for photo in photos):
            raise UserError("The capture's masks hide every pixel. Make them white on the pixels to use.")
        return photos

    @cached_property
    def held_out(self) -> Sequence[Photo]:
        return [conform(photo, frame.path, self.photos[0].has_alpha) for frame, photo in self._read("val")]

    def photos_of_every_split(self) -> list[Photo]:
        return [self.photo(frame.name) for frame in self.frames if frame.splits and frame.path.is_file()]

    def with_poses(self, cameras: Mapping[str, Camera]) -> Capture:
        """With those of the photos that are named refined to these cameras'."""

        def refined(frame: Frame) -> Frame:
            return replace(frame, pose=cameras[frame.name].pose.double().cpu().numpy(), given_pose=frame.solved_pose)

        frames = [refined(frame) if frame.name in cameras else frame for frame in self.frames]
        return replace(self, frames=frames, thumbnails=self.remembered)

    def photo(self, name: str) -> Photo:
        frame = self.frame(name)
        known = (photo for photo in (*self.photos, *self.held_out) if photo.name == frame.name)
        return next(known, None) or conform(frame.read(self.device), frame.path, self.photos[0].has_alpha)

    def check(self) -> None:
        """Read every file that training will, so that a bad one is found now, and say if photos were reduced."""
        _ = self.photos, self.held_out
        if frame := next((frame for frame in self.frames if frame.lens.size != frame.full_size), None):
            (width, height), (across, down) = frame.full_size, frame.lens.size
            log.info(
                f"Photos are reduced to suit the device, {frame.name} from {width}×{height} to {across}×{down}. "
                "See `most_pixels`."
            )

    @cached_property
    def remembered(self) -> Mapping[str, UInt8[Tensor, "3 side side"]]:
        """The thumbnails for a run to keep."""
        if self.thumbnails or not self.has_photos:
            return self.thumbnails
        return {photo.name: thumbnail(photo.rgb) for photo in self.photos}
