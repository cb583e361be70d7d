"""Read another trainer's Gaussians: a splatfacto checkpoint or a 3DGS .ply."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.colmap import Z_UP
from threedswap_ns.capture.listing import reading
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.capture.ply import read_vertices
from threedswap_ns.capture.world import Similarity, find_world, moved_poses
from threedswap_ns.errors import UserError
from threedswap_ns.raster.harmonics import rgb_to_sh

_LARGEST_FILE = 8 * 2**30
_PARAMETERS = "means", "quats", "scales", "opacities", "features_dc", "features_rest"
_REMEDY = "Give `load_splat` a splatfacto checkpoint or an uncompressed 3DGS .ply"
_INSTANT_NGP_SCALE = 0.3333


def _read_ply(path: Path) -> dict[str, Tensor]:
    columns = read_vertices(path)

    def stack(*names: str) -> Tensor:
        return torch.from_numpy(np.array([columns[name] for name in names], np.float32)).view(len(names), count).T

    def numbered(prefix: str, least: int) -> Tensor:
        found = sum(name.startswith(prefix) for name in columns)
        return stack(*(f"{prefix}{index}" for index in range(max(found, least))))

    count = len(columns["x"])
    shape = {"means": stack(*"xyz"), "scales": numbered("scale_", 2), "quats": numbered("rot_", 4)}
    rest = numbered("f_rest_", 0)
    return shape | {
        "opacities": stack("opacity"),
        "features_dc": numbered("f_dc_", 3) if "f_dc_0" in columns else rgb_to_sh(stack("red", "green", "blue") / 255),
        "features_rest": rest.reshape(count, 3, rest.shape[1] // 3).mT,
    }


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    # nerfstudio's schedulers save numpy scalars, whose module numpy 2 renamed.
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8"))]
    try:
        with torch.serialization.safe_globals(allowed):
            state = torch.load(path, map_location="cpu", weights_only=True)["pipeline"]
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError("it is not a whole checkpoint") from error
    if "format" in state:
        raise UserError(f"{path} is a run of these methods. Give it as `load_checkpoint` instead.")
    values = {key.rpartition(".")[2]: value for key, value in state.items()}
    gaussians = {name: values[name].detach() for name in _PARAMETERS}
    if not gaussians["features_rest"].shape[1]:  # Without harmonics, splatfacto keeps the colours' logits.
        gaussians["features_dc"] = rgb_to_sh(gaussians["features_dc"].sigmoid())
    return gaussians


def newest_checkpoint(path: Path) -> Path:
    """The file itself, or the checkpoint in a splatfacto run's folder."""
    return max([*path.glob("step-*.ckpt"), *path.glob("nerfstudio_models/step-*.ckpt")], default=path)


def read_gaussians(path: Path) -> dict[str, Tensor]:
    """Splatfacto's six parameters."""
    with reading(path, _REMEDY):
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it is over {_LARGEST_FILE >> 30} GiB")
        return _read_ply(path) if path.suffix.lower() == ".ply" else _read_checkpoint(path)


def usual_coordinates(path: Path, capture: Capture) -> dict[str, Similarity]:
    """From each of the coordinates that trainers save in to the scene's."""
    # Each of these goes from the coordinates that the cameras were solved in.
    worlds = {"this run's": capture.world, "the camera solver's": np.eye(4)}
    for folder in path.parents[:2]:
        if (note := folder / "dataparser_transforms.json").exists():
            with reading(note):
                saved = json.loads(note.read_bytes())
                worlds["its own run's"] = np.vstack([saved["scale"] * np.array(saved["transform"]), [0, 0, 0, 1]])
    if capture.listing and not capture.options.foreign:
        applied, poses = capture.listing.applied, np.stack([entry.pose for entry in capture.listing.entries])
        centred = CaptureOptions(orientation_method="none")
        scaled = replace(centred, center_method="none", auto_scale_poses=False, scale_factor=_INSTANT_NGP_SCALE)
        worlds["the capture's"] = applied
        for name, options, start in [
            ("nerfstudio's", CaptureOptions(), applied),
            ("nerfstudio's colmap parser's", CaptureOptions(), Z_UP),
            ("nerfstudio's instant-ngp parser's", scaled, applied),
            ("the capture's centred", centred, applied),
            ("the camera solver's centred", centred, np.eye(4)),
        ]:
            worlds[name] = find_world(moved_poses(poses, start @ np.linalg.inv(applied)), options) @ start
    distinct: dict[str, Similarity] = {}
    for name, world in worlds.items():
        guess = capture.world @ np.linalg.inv(world)
        if not any(np.allclose(guess, other, atol=1e-4) for other in distinct.values()):
            distinct[name] = guess
    return distinct
