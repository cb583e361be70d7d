"""transforms.json, as nerfstudio, instant-ngp and Blender's exporters write it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from threedswap_ns.capture import colmap
from threedswap_ns.capture.files import among, locate, locate_one
from threedswap_ns.capture.listing import Entry, Listing, Points, reading
from threedswap_ns.capture.ply import read_vertices
from threedswap_ns.progress import log

_SPLITS = "train", "val", "test"
_OLD_TURN = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
"""What ns-process-data applied to COLMAP's world before it began to say so."""


def _ply_points(path: Path) -> Points:
    if not path.exists():
        log.warning(f"{path} is missing, so the start is found from the photos.")
        return np.empty((0, 3)), np.empty((0, 3))
    with reading(path):
        columns = read_vertices(path)
        positions = np.column_stack([columns[axis] for axis in "xyz"])
        grey = np.full(len(positions), 128)
        return positions, np.column_stack([columns.get(name, grey) for name in ("red", "green", "blue")])


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, "")}


def read_transforms(path: Path) -> Listing:
    with reading(path):
        meta, rows = _given(json.loads(path.read_bytes())), []
        for number, frame in enumerate(meta["frames"], 1):
            with reading(f"frame {number} of {path}"):
                frame = _given(frame)
                pose = np.array(frame["transform_matrix"], float).reshape(-1, 4)[:3].reshape(3, 4)
                rows.append((frame["file_path"], pose, frame))
        photos = locate(path.parent, [name for name, _, _ in rows])
        masks = locate(path.parent, [frame["mask_path"] for _, _, frame in rows if "mask_path" in frame])
        entries = [
            Entry(photos[name], pose, meta | frame, masks.get(frame.get("mask_path", ""))) for name, pose, frame in rows
        ]
        lists = {split: meta[f"{split}_filenames"] for split in _SPLITS if f"{split}_filenames" in meta}
        splits = {split: among(photos, path.parent, names) for split, names in lists.items()}
        model, applied = path.parent / "colmap/sparse/0", np.eye(4)
        # instant-ngp's script, which writes the angle, moves and scales COLMAP's world and does not say how.
        from_model = model.exists() and "camera_angle_x" not in meta
        applied[:3] = np.array(meta.get("applied_transform", _OLD_TURN if from_model else applied))[:3]
        points: Callable[[], Points] | None = None
        if "ply_file_path" in meta:
            points = partial(_ply_points, locate_one(path.parent, meta["ply_file_path"]))
        elif from_model:
            points = partial(colmap.read_points, model, applied)
    return Listing(path, entries, splits, applied, points, meta.get("orientation_override"))


def read_split_transforms(folder: Path) -> Listing:
    """One file for each split, as in NeRF's Blender scenes."""
    paths = {split: folder / f"transforms_{split}.json" for split in _SPLITS}
    parts = {split: read_transforms(path) for split, path in paths.items() if path.exists()}
    entries = [entry for part in parts.values() for entry in part.entries]
    splits = {split: {entry.path for entry in part.entries} for split, part in parts.items()}
    return replace(parts["train"], entries=entries, splits=splits)
