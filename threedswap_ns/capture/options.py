"""How a capture is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import Any, Literal

_LAYOUTS = {
    "NerfstudioDataParserConfig": "auto",
    "ColmapDataParserConfig": "colmap",
    "BlenderDataParserConfig": "blender",
    "InstantNGPDataParserConfig": "instant-ngp",
}


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """They have the names and the meanings that nerfstudio's dataparsers give them."""

    layout: str = "auto"
    """`colmap` or `blender` is read in preference to another that the folder also has."""
    orientation_method: Literal["pca", "up", "vertical", "none"] = "up"
    center_method: Literal["poses", "focus", "none"] = "poses"
    auto_scale_poses: bool = True
    scale_factor: float = 1.0
    eval_mode: Literal["fraction", "filename", "interval", "all"] = "fraction"
    train_split_fraction: float = 0.9
    eval_interval: int = 8
    colmap_path: str = "."
    images_path: str = "images"
    masks_path: str | None = None
    assume_colmap_world_coordinate_convention: bool = True

    @staticmethod
    def of_dataparser(kind: str, values: Mapping[str, Any]) -> CaptureOptions:
        """From the name of a dataparser's config and its fields. If it is not read here, `layout` is that name."""
        if kind not in _LAYOUTS:
            return CaptureOptions(layout=kind)
        given = {field.name: values[field.name] for field in fields(CaptureOptions) if field.name in values}
        given = {name: value.as_posix() if isinstance(value, PurePath) else value for name, value in given.items()}
        if "orientation_method" not in values:  # These parsers only scale.
            scale = values.get("scale_factor") or values["scene_scale"]
            given |= {"orientation_method": "none", "center_method": "none", "auto_scale_poses": False}
            given |= {"scale_factor": scale, "eval_mode": values.get("eval_mode", "all")}
        return CaptureOptions(layout=_LAYOUTS[kind], **given)

    @property
    def foreign(self) -> bool:
        """Whether only a parser of nerfstudio's can read the capture."""
        return self.layout not in _LAYOUTS.values()
