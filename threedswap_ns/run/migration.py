"""Bring a checkpoint of an earlier format up to this one. Its files are never changed."""

import ast
import math
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from threedswap_ns.capture.files import images_under, locate_one
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.layouts import folder_of
from threedswap_ns.capture.lens import Lens
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.errors import UserError
from threedswap_ns.raster.camera import Camera
from threedswap_ns.run import config_file
from threedswap_ns.run.format import FORMAT, Plain, encode_frame
from threedswap_ns.training.options import ObjectOptions
from threedswap_ns.training.selection import object_digest
from threedswap_ns.training.settings import Settings
from threedswap_ns.training.sources import REFERENCE

_ORBIT_VIEWS, _ORBIT_SIDE, _ORBIT_ANGLE, _ORBIT_DISTANCE = 24, 512, 0.7, 4.0
"""Of the cameras that stand in for a capture that is gone. The distance is in radii of the object."""


def _orbit(scene: Plain, folder: Path) -> list[Plain]:
    """Format 1 has no cameras. These serve until its capture has been read, and for good if it cannot be."""
    means = scene["surfels"]["means"]
    points = means[scene["labels"] > 0.5] if (scene["labels"] > 0.5).any() else means
    centre = points.median(0).values
    radius, frames = float((points - centre).norm(dim=-1).quantile(0.9)), []
    lens = Lens.of({"camera_angle_x": _ORBIT_ANGLE}, (_ORBIT_SIDE, _ORBIT_SIDE))
    for index in range(_ORBIT_VIEWS):
        turn, name = 2 * math.pi * index / _ORBIT_VIEWS, f"orbit_{index:02}"
        eye = centre + _ORBIT_DISTANCE * radius * torch.tensor(
            [math.cos(turn), math.sin(turn), 0.2 + 0.4 * (index % 2)]
        )
        pose = Camera.look_at(eye, centre, focal=1, width=1, height=1).pose.double().numpy()
        frames.append(encode_frame(Frame(name, folder / f"{name}.png", pose, lens, lens.size, ("train",)), folder))
    return frames


def _object(described: str, config: Plain, checkpoint: Path) -> tuple[Plain, str]:
    way, _, value = described.partition(" ")
    given: Plain = {name: config[name] for name in ("segmenter", "detector")}
    if way:
        given[way] = ast.literal_eval(value) if way == "box" else Path(value) if way == "masks" else value
    options = ObjectOptions(**given)
    # Its masks were not kept, so only their dates tell whether they are still the same.
    saved_at = checkpoint.stat().st_mtime
    changed = options.masks and any(path.stat().st_mtime > saved_at for path in images_under(options.masks))
    return vars(options) | {"masks": options.masks and value}, described if changed else object_digest(options)


def _fitting(saved: Plain) -> Plain:
    """Its optimiser was another, whose moments are learned again within a pass over the photos."""
    masks = [(name, *entry) for name, entry in saved["markings"].items()]
    begun = {"step": saved["step"], "steps": saved["steps"], "surfel_moments": None, "texel_moments": None}
    return begun | {"object_masks": masks, "object_chosen": bool(masks)}


def _source(config: Plain, data: Path, folder: Path) -> Plain | None:
    """A run that was saved from another still has that one's options."""
    options = config["pipeline"]
    if "reference" not in options or options["edited_views"] or config["run_dir"] is not None:
        return None
    if options["material"]:
        return {"kind": "material", "path": str(options["material"])}
    default = folder / REFERENCE if options["prompt"].strip() else locate_one(folder_of(data), REFERENCE)
    return {"kind": "reference", "path": str(options["reference"] or default), "view": options["reference_view"]}


def _from_1(saved: Plain, checkpoint: Path) -> Plain:
    folder = checkpoint.parent.parent
    config = config_file.read_options(folder / config_file.NAME)
    pipeline, scene = config["pipeline"], dict(saved["scene"])
    manager, parser = pipeline["datamanager"], pipeline["datamanager"]["dataparser"]
    data, options = folder / (manager["data"] or parser["data"]), CaptureOptions.of_dataparser(parser["class"], parser)
    settings: dict[str, Any] = {field.name: pipeline["model"].get(field.name) for field in fields(Settings)}
    settings |= {
        "steps": config["max_num_iterations"],
        "most_pixels": manager["most_pixels"],
        "photo_scale": manager["camera_res_scale_factor"]
        / ((not options.foreign and parser.get("downscale_factor")) or 1),
        "sh_degree": round((scene["surfels"]["features_rest"].shape[1] + 1) ** 0.5) - 1,
        "load_splat": pipeline["load_splat"] and pipeline["load_splat"].name,
    }
    if "surface" in scene:
        repainted = None if scene["view_dependent"] else torch.ones(len(scene["uv_maps"]), dtype=torch.bool)
        scene |= {"repainted": repainted, "captured_shape": None}
    chosen, digest = _object(saved.get("object", ""), pipeline["object"], checkpoint)
    world = np.vstack([saved["frame"].double().numpy(), [0, 0, 0, 1]])
    capture = {"data": str(data), "from_run": "", "options": asdict(options), "world": torch.from_numpy(world)}
    return {
        "format": 2,
        "capture": capture | {"frames": _orbit(scene, folder_of(data)), "thumbnails": {"names": [], "pixels": []}},
        "scene": scene,
        "settings": settings,
        "object": chosen,
        "object_digest": digest,
        "masks": {},
        "fitting": _fitting(saved["reconstruction"]) if "reconstruction" in saved else None,
        # Its digest left out the diffusion settings, so its rounds cannot be known to be the ones that are asked for.
        "swap": {"digest": saved["swap"]["request"]} if "swap" in saved else None,
        "source": _source(config, data, folder),
    }


def migrate(saved: Plain, checkpoint: Path) -> Plain:
    if "format" not in saved:
        raise UserError(f"{checkpoint} is another method's. For splatfacto's, use `load_splat`.")
    if saved["format"] > FORMAT:
        raise UserError(
            f"The run has format {saved['format']}, and this version reads up to {FORMAT}. Upgrade threedswap-ns."
        )
    return _from_1(saved, checkpoint) if saved["format"] == 1 else saved
