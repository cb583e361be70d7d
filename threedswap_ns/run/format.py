"""A run as the tensors and plain values of a checkpoint. docs/architecture.md describes them."""

import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.cutout import Cutout
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.layouts import folder_of
from threedswap_ns.capture.lens import Lens
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.errors import UserError
from threedswap_ns.images import Orientation
from threedswap_ns.raster.render import Surfels
from threedswap_ns.shading.coat import Coat, Maps
from threedswap_ns.shading.light import Light
from threedswap_ns.shading.lighting import Lighting
from threedswap_ns.shading.sky import Sky
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.training.options import ObjectOptions
from threedswap_ns.training.settings import Settings
from threedswap_ns.training.state import RunState, Source, UnfinishedSwap
from threedswap_ns.uv.mesh import Surface

FORMAT = 2
Plain = dict[str, Any]

_LOOK = "uv_maps", "texture", "shading", "captured", "repainted", "normals"
_RECORDS: dict[str, type] = {"light": Light, "sky": Sky, "coat": Coat, "maps": Maps, "lighting": Lighting}
"""The parts of a scene, and of each other, that stay on the host."""
_FILES = "path", "mask", "normals"
_POSES = "pose", "given_pose"


def _values(record: Any) -> Plain:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _encode_shape(surfels: Surfels, surface: Surface) -> Plain:
    arrays = {name: torch.from_numpy(value) for name, value in _values(surface).items() if value is not None}
    return {"surfels": dict(vars(surfels.detach())), "surface": arrays}


def _decode_shape(saved: Plain, device: torch.device) -> tuple[Surfels, Surface]:
    arrays = {name: value.cpu().numpy() for name, value in saved["surface"].items()}
    return Surfels(**saved["surfels"]).to(device), Surface(**arrays)


def _encode_record(record: Any) -> Plain:
    return {name: _encode_record(value) if name in _RECORDS else value for name, value in _values(record).items()}


def _decode_record(name: str, saved: Plain) -> Any:
    return _RECORDS[name](
        **{key: _decode_record(key, value) if key in _RECORDS else value for key, value in saved.items()}
    )


def _encode_scene(scene: PlainScene) -> Plain:
    """A scene that has gone wrong never replaces a good one."""
    fitted = [*vars(scene.surfels).values(), *([scene.texture] if isinstance(scene, Scene) else [])]
    if not all(values.sum().isfinite() for values in fitted):
        raise UserError("The scene is not finite. Check the capture's poses and intrinsics.")
    if not isinstance(scene, Scene):
        return {"surfels": dict(vars(scene.surfels.detach())), "labels": scene.labels}
    look = {name: getattr(scene, name) for name in ("labels", *_LOOK)}
    look |= {name: _encode_record(record) for name in _RECORDS if (record := getattr(scene, name, None))}
    shape = scene.captured_shape and _encode_shape(*scene.captured_shape)
    return _encode_shape(scene.surfels, scene.surface) | look | {"captured_shape": shape}


def decode_scene(saved: Plain, device: torch.device) -> PlainScene:
    if "surface" not in saved:
        return PlainScene(Surfels(**saved["surfels"]).to(device), saved["labels"].to(device))
    surfels, surface = _decode_shape(saved, device)
    look = {name: saved[name].to(device) for name in _LOOK if isinstance(saved.get(name), Tensor)}
    look |= {name: _decode_record(name, saved[name]) for name in _RECORDS if name in saved}
    shape = saved["captured_shape"] and _decode_shape(saved["captured_shape"], device)
    return Scene(surfels, saved["labels"].to(device), surface, captured_shape=shape, **look)


def encode_frame(frame: Frame, folder: Path) -> Plain:
    paths: dict[str, Path | None] = {name: getattr(frame, name) for name in _FILES}
    within = {
        name: path and (path.relative_to(folder) if path.is_relative_to(folder) else path)
        for name, path in paths.items()
    }
    return (
        asdict(frame)
        | {name: path and path.as_posix() for name, path in within.items()}
        | {name: None if (pose := getattr(frame, name)) is None else pose.tolist() for name in _POSES}
    )


def _decode_frame(saved: Plain, folder: Path) -> Frame:
    values: Plain = {name: saved[name] and folder / saved[name] for name in _FILES}
    values |= {name: Orientation(**saved[name]) for name in ("from_stored", "to_shown")}
    values |= {name: saved[name] and np.array(saved[name]) for name in _POSES}
    values |= {"lens": Lens(**saved["lens"]), "cutout": saved["cutout"] and Cutout(**saved["cutout"])}
    return Frame(**saved | values)


def _encode_capture(capture: Capture, run_folder: Path) -> Plain:
    thumbnails = capture.remembered
    return {
        "data": str(capture.data),
        "from_run": Path(os.path.relpath(capture.data, run_folder)).as_posix()
        if capture.data.drive == run_folder.drive
        else "",
        "options": asdict(capture.options),
        "world": torch.from_numpy(capture.world),
        "frames": [encode_frame(frame, capture.folder) for frame in capture.frames],
        "thumbnails": {
            "names": list(thumbnails),
            "pixels": torch.stack(list(thumbnails.values())) if thumbnails else [],
        },
    }


def decode_capture(saved: Plain, run_folder: Path, device: torch.device) -> Capture:
    """A capture that was moved together with the run is found where it now is."""
    data, beside = Path(saved["data"]), (run_folder / saved["from_run"]).resolve()
    data = beside if saved["from_run"] and beside.exists() and not data.exists() else data
    frames = [_decode_frame(frame, folder_of(data)) for frame in saved["frames"]]
    thumbnails = dict(zip(saved["thumbnails"]["names"], saved["thumbnails"]["pixels"], strict=True))
    return Capture(data, CaptureOptions(**saved["options"]), frames, saved["world"].numpy(), device, thumbnails)


def encode(state: RunState, capture: Capture, run_folder: Path) -> Plain:
    return {
        "format": FORMAT,
        "capture": _encode_capture(capture, run_folder),
        "scene": _encode_scene(state.scene),
        "settings": asdict(state.settings),
        "object": _values(state.object) | {"masks": state.object.masks and str(state.object.masks)},
        "object_digest": state.object_digest,
        "masks": dict(state.masks),
        "fitting": state.fitting,
        "swap": state.swap and dict(vars(state.swap)),
        "source": state.source and dict(vars(state.source)),
    }


def decode_state(saved: Mapping[str, Any], device: torch.device) -> RunState:
    masks = saved["object"]["masks"]
    return RunState(
        decode_scene(saved["scene"], device),
        Settings(**saved["settings"]),
        ObjectOptions(**saved["object"] | {"masks": masks and Path(masks)}),
        saved["object_digest"],
        saved["masks"],
        saved["fitting"],
        saved["swap"] and UnfinishedSwap(**saved["swap"]),
        saved["source"] and Source(**saved["source"]),
    )
