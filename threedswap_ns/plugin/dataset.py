"""A split of the capture as nerfstudio's dataset. Its cameras have no distortion, and match its images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.world import scale_of
from threedswap_ns.errors import UserError
from threedswap_ns.terminal.messages import refusing

SCENE_BOX = SceneBox(torch.tensor([[-1.0] * 3, [1.0] * 3]))


def to_cameras(frames: list[Frame]) -> Cameras:
    def column(name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor([getattr(frame.lens, name) for frame in frames]).to(dtype).view(-1, 1)

    poses = torch.from_numpy(np.reshape([frame.pose for frame in frames], (-1, 3, 4))).float()
    sides = (column(name, torch.long) for name in ("width", "height"))
    return Cameras(poses, *map(column, ("fx", "fy", "cx", "cy")), *sides)  # type: ignore[call-arg, arg-type]


class _MissingPhoto:
    """`ns-render dataset` fetches each photo, whether or not it is to draw it. This refuses only if it is."""

    def __init__(self, frame: Frame) -> None:
        self._path = frame.path

    def __getattr__(self, name: str) -> NoReturn:
        with refusing():
            raise UserError(
                f"The photo is no longer at {self._path}. Give `data` the capture's folder, or ask only for what the "
                "run draws, as with --rendered-output-names rgb."
            )


class PhotoDataset(InputDataset):
    def __init__(self, capture: Capture, split: str) -> None:
        self.capture, self.frames, scale = capture, capture.split(split), scale_of(capture.world)
        transform = torch.from_numpy(capture.world[:3] / scale).float()
        paths, cameras = [frame.path for frame in self.frames], to_cameras(self.frames)
        super().__init__(
            DataparserOutputs(
                paths, cameras, scene_box=SCENE_BOX, dataparser_transform=transform, dataparser_scale=scale
            )
        )
        self.thumbnail: Callable[[Frame], Tensor] | None = None
        """The viewer's, which shows each photo small, and has no need of the files."""

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        frame = self.frames[image_idx]
        if self.thumbnail:
            return {"image_idx": image_idx, "image": self.thumbnail(frame)}
        if not (self.capture.has_photos and frame.path.is_file()):
            return {"image_idx": image_idx, "image": _MissingPhoto(frame)}
        with refusing():
            photo = frame.read()
        batch = {"image_idx": image_idx, "image": photo.rgb.contiguous()}
        return batch if photo.usable is None else batch | {"mask": photo.usable.permute(1, 2, 0) > 0}
