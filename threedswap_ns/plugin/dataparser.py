"""Read a capture as a dataparser's options say.

nerfstudio's parsers prompt, write to the capture, and stop at a missing photo, so the core reads the common layouts.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.cameras import CameraType

from threedswap_ns.capture.capture import Capture, Reader
from threedswap_ns.capture.layouts import Layout, folder_of, lay_out, read_layout
from threedswap_ns.capture.listing import Entry, Listing, reading
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.errors import UserError
from threedswap_ns.run.saved import SavedRun

_MODELS = {CameraType.PERSPECTIVE: "OPENCV", CameraType.FISHEYE: "OPENCV_FISHEYE"}


def _entries(outputs: Any) -> list[Entry]:
    entries = []
    for index, path in enumerate(outputs.image_filenames):
        camera, mask = outputs.cameras[index], outputs.mask_filenames and outputs.mask_filenames[index]
        kind, terms = CameraType(int(camera.camera_type)), camera.distortion_params
        values = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
        intrinsics: dict[str, Any] = dict(zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), map(float, values), strict=True))
        intrinsics |= {
            "camera_model": _MODELS.get(kind, kind.name),
            "distortion_params": terms is not None and terms.tolist(),
        }
        entries.append(Entry(Path(path), camera.camera_to_worlds.double().numpy(), intrinsics, mask or None))
    return entries


def _read(parser_config: Any, data: Path, options: CaptureOptions) -> Layout:
    """A rarer layout goes through nerfstudio's own parser."""
    if options.layout != type(parser_config).__name__:
        return read_layout(data, options)
    with reading(f"the capture {data}", "Check `data` and the dataparser"):
        parser = replace(parser_config, data=data).setup()
        outputs = {split: parser.get_dataparser_outputs(split=split) for split in ("train", "val", "test")}
        train, entries = outputs["train"], {split: _entries(each) for split, each in outputs.items()}
        applied = np.vstack([train.dataparser_scale * train.dataparser_transform.double().numpy(), [0, 0, 0, 1]])
        cloud = [train.metadata[key].numpy() for key in ("points3D_xyz", "points3D_rgb") if key in train.metadata]
        splits = {split: {entry.path for entry in each} for split, each in entries.items()}
        everything = [entry for each in entries.values() for entry in each]
        listing = Listing(data, everything, splits, applied, (lambda: (cloud[0], cloud[1])) if cloud else None)
        return lay_out(listing, folder_of(data), options)


def reader(config: Any) -> Reader:
    """`config` is a DataManager's, here and below."""
    return partial(_read, config.dataparser)


def data_of(config: Any) -> Path | None:
    """The capture that the user named, if any."""
    parser = config.dataparser
    data = config.data or (None if parser.data == type(parser)().data else parser.data)
    return data and data.expanduser().resolve()


def photo_scale(config: Any) -> float | None:
    """None if the user left it out. A foreign parser reduces the photos itself."""
    reduction = None if options_of(config).foreign else getattr(config.dataparser, "downscale_factor", None)
    return (
        None
        if config.camera_res_scale_factor == 1 and not reduction
        else config.camera_res_scale_factor / (reduction or 1)
    )


def options_of(config: Any) -> CaptureOptions:
    return CaptureOptions.of_dataparser(type(config.dataparser).__name__, vars(config.dataparser))


def open_capture(config: Any, loaded: SavedRun | None, device: torch.device) -> Capture:
    data, options, read = data_of(config), options_of(config), reader(config)
    if loaded:
        return loaded.reopened(data, options, read).capture
    if data is None:
        raise UserError("Give `data` a capture's folder.")
    return Capture.read(data, device, options, read)
