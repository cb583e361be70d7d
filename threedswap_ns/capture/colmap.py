"""A COLMAP model, binary or text."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from scipy.spatial.transform import Rotation

from threedswap_ns.capture.files import among, locate
from threedswap_ns.capture.lens import refuse_model
from threedswap_ns.capture.listing import Entry, Listing, Points, reading
from threedswap_ns.capture.options import CaptureOptions

Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
"""nerfstudio's turn of COLMAP's world, whose y tends to point down."""
_PLACES = "sparse/*/", "sparse/", "colmap/sparse/*/", ""
_SPLIT_FILES = {"train": "train_list.txt", "val": "validation_list.txt", "test": "test_list.txt"}
_MODELS = {
    "SIMPLE_PINHOLE": "fl_x cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "fl_x cx cy k1",
    "RADIAL": "fl_x cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "",
    "FOV": "",
    "SIMPLE_RADIAL_FISHEYE": "fl_x cx cy k1",
    "RADIAL_FISHEYE": "fl_x cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "",
}
"""In the order of their numbers. Those that can be undistorted have their parameters, by transforms.json's names."""


def find_model(folder: Path) -> Path | None:
    """COLMAP makes several models when it cannot join all the photos. This is the largest."""
    for place in _PLACES:
        if found := [path for suffix in ("bin", "txt") for path in sorted(folder.glob(f"{place}images.{suffix}"))]:
            return max(found, key=lambda path: path.stat().st_size).parent
    return None


def _parameters(model: str) -> list[str]:
    if not _MODELS.get(model):
        raise refuse_model(model)
    return _MODELS[model].split()


def _take(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _binary_row(file: BinaryIO, table: str) -> Sequence[Any]:
    """The fields that the text form has, without the keypoints and the tracks."""
    if table == "cameras":
        number, code, *size = _take(file, "IIQQ")
        model = dict(enumerate(_MODELS)).get(code, f"number {code}")
        return number, model, *size, *_take(file, f"{len(_parameters(model))}d")
    if table == "images":
        row = *_take(file, "I7dI"), b"".join(iter(lambda: _take(file, "c")[0], b"\0")).decode()
    else:
        row = _take(file, "Q3d3Bd")
    file.seek(_take(file, "Q")[0] * (24 if table == "images" else 8), 1)
    return row


def _rows(model: Path, table: str) -> Iterator[Sequence[Any]]:
    path = model / f"{table}.bin"
    if path.exists():
        with reading(path), path.open("rb") as file:
            yield from (_binary_row(file, table) for _ in range(_take(file, "Q")[0]))
        return
    with reading(path := path.with_suffix(".txt")):
        lines = iter(path.read_text("utf-8-sig").splitlines())
    for line in lines:
        if line.strip() and not line.startswith("#"):
            # A photo's name may have spaces, and its keypoints are on the next line.
            yield line.strip().split(maxsplit=-1 if table == "cameras" else 9)
            if table == "images":
                next(lines, None)


def read_points(model: Path, applied: np.ndarray) -> Points:
    with reading(model):
        rows = _rows(model, "points3D") if any(model.glob("points3D.[bt][ix][nt]")) else iter([])
        table = np.array([row[1:7] for row in rows], float).reshape(-1, 6)
    return table[:, :3] @ applied[:3, :3].T + applied[:3, 3], table[:, 3:]


def read_colmap(folder: Path, model: Path, options: CaptureOptions) -> Listing:
    applied = Z_UP if options.assume_colmap_world_coordinate_convention else np.eye(4)
    with reading(model):
        cameras = {
            int(number): {"camera_model": kind, "w": w, "h": h} | dict(zip(_parameters(kind), values, strict=True))
            for number, kind, w, h, *values in _rows(model, "cameras")
        }
        rows = list(_rows(model, "images"))
        names = [row[9] for row in rows]
        photos = locate(folder, [f"{options.images_path}/{name}" for name in names])
        forms = [[f"{options.masks_path}/{name}{end}" for end in (".png", "")] for name in names]
        masks, entries = locate(folder, [form for pair in forms for form in pair] if options.masks_path else []), []
        for (_, *numbers, camera, name), (longer, shorter) in zip(rows, forms, strict=True):
            quat, shift = np.split(np.array(numbers, float), [4])
            sound = quat.any() and np.isfinite(quat).all()
            turn = Rotation.from_quat(quat, scalar_first=True).as_matrix().T if sound else np.full((3, 3), np.nan)
            pose = applied[:3, :3] @ np.column_stack([turn * [1, -1, -1], -turn @ shift])
            mask = masks[longer if masks[longer].exists() else shorter] if masks else None
            entries.append(Entry(photos[f"{options.images_path}/{name}"], pose, cameras[int(camera)], mask))
        lists = {split: folder / file for split, file in _SPLIT_FILES.items() if (folder / file).exists()}
        splits = {
            split: among(
                photos, folder, [f"{options.images_path}/{n}" for n in path.read_text("utf-8-sig").splitlines()]
            )
            for split, path in lists.items()
        }
    return Listing(model, entries, splits, applied, partial(read_points, model, applied))
