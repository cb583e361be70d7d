"""Find a capture's layout, and make frames of what it lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from threedswap_ns.capture.colmap import find_model, read_colmap
from threedswap_ns.capture.files import files_named_like, unique_names
from threedswap_ns.capture.frame import Frame
from threedswap_ns.capture.lens import Lens, turned_pose
from threedswap_ns.capture.listing import Entry, Listing, reading
from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.capture.split import split
from threedswap_ns.capture.transforms import read_split_transforms, read_transforms
from threedswap_ns.capture.world import Similarity, find_world, moved_poses
from threedswap_ns.errors import UserError
from threedswap_ns.images import Orientation, read_header
from threedswap_ns.progress import log

FEWEST_PHOTOS, MOST_PHOTOS = 3, 20_000
_SKEW = 0.02
"""How far a pose's axes may be from perpendicular."""
_FAR_OFF, _USUAL = 10, 0.9
"""A camera is a stray if it is the first times as far from the cameras' middle as the second share of them are."""
_SAME_POSE = 1e-4
POSE_CONVENTION = "Give camera-to-world matrices, row by row, with x right, y up and z backward."


@dataclass(frozen=True, eq=False)
class Layout:
    """A capture as its files have it now."""

    frames: list[Frame]
    """At their files' sizes."""
    world: Similarity
    """From the coordinates that the cameras were solved in to the scene's."""
    listing: Listing


def folder_of(data: Path) -> Path:
    return data.parent if data.suffix.lower() == ".json" else data


def _read_listing(data: Path, options: CaptureOptions) -> Listing:
    if not data.exists():
        raise UserError(f"There is no {data}. Give `data` the capture's folder.")
    if data.suffix.lower() == ".json":
        return read_transforms(data)
    model = find_model(data / options.colmap_path) or find_model(data)
    if options.layout == "colmap" and model:
        return read_colmap(data, model, options)
    whole, parts = (data / "transforms.json").exists(), (data / "transforms_train.json").exists()
    if parts and (not whole or options.layout == "blender"):
        return read_split_transforms(data)
    if whole:
        return read_transforms(data / "transforms.json")
    if model:
        return read_colmap(data, model, options)
    raise UserError(
        f"{data} has no transforms.json, transforms_train.json or COLMAP model. "
        "Solve its cameras first, as COLMAP or ns-process-data does, and give `data` the result."
    )


def _skip(entries: list[Entry], bad: list[Entry], why: str) -> list[Entry]:
    """The others, with a warning."""
    if len(entries) - len(bad) < FEWEST_PHOTOS and bad:
        raise UserError(f"{len(bad)} of the capture's {len(entries)} photos {why}, such as {bad[0].path}. Mend that.")
    if bad:
        log.warning(f"skipping {len(bad)} of {len(entries)} photos, which {why}, such as {bad[0].path}")
    skipped = set(bad)
    return [entry for entry in entries if entry not in skipped]


def _far_off(entries: Sequence[Entry]) -> list[Entry]:
    eyes = np.stack([entry.pose[:, 3] for entry in entries])
    distances = np.linalg.norm(eyes - np.median(eyes, 0), axis=1)
    usual = np.quantile(distances, _USUAL, method="lower")
    return [entry for entry, distance in zip(entries, distances, strict=True) if distance > _FAR_OFF * usual > 0]


def _rigid(entry: Entry, source: Path) -> np.ndarray:
    axes = entry.pose[:, :3] / np.linalg.norm(entry.pose[:, :3], axis=0).clip(1e-30)
    if np.abs(axes.T @ axes - np.eye(3)).max() > _SKEW or np.linalg.det(axes) < 0:
        raise UserError(
            f"The pose of {entry.path.name} in {source} is mirrored or is not a rotation. {POSE_CONVENTION}"
        )
    return np.column_stack([axes, entry.pose[:, 3]])


def _fit_to_files(entries: Sequence[Entry], source: Path, turning: bool) -> list[Frame]:
    """COLMAP solves for a photo's stored pixels, whatever its EXIF says. Some other programs turn it upright first."""
    found = []
    for entry in entries:
        size, shown = read_header(entry.path, "photo")
        with reading(f"the camera of {entry.path.name} in {source}"):
            found.append((entry, Lens.of(entry.intrinsics, size), size, shown))
    solved_upright = any(shown.turns % 2 and not lens.fits(size) for _, lens, size, shown in found)
    frames = []
    for entry, lens, size, shown in found:
        pose, turns = entry.pose, shown.turns * (turning or solved_upright)
        if not solved_upright:
            pose, lens = turned_pose(pose, turns), lens.turned(turns)
        width, height = size[::-1] if turns % 2 else size
        if not lens.fits((width, height)):
            raise UserError(
                f"{entry.path} is {width}×{height}, but its camera is {lens.width:g}×{lens.height:g}. "
                "Use the photos that the cameras were solved with, neither cropped nor rotated."
            )
        fitted = Orientation(turns, shown.mirrored and solved_upright)
        rest = Orientation(shown.turns - turns, shown.mirrored and not solved_upright)
        frames.append(
            Frame("", entry.path, pose, lens.resized(width, height), (width, height), (), fitted, rest, entry.mask)
        )
    return frames


def lay_out(listing: Listing, folder: Path, options: CaptureOptions) -> Layout:
    """A foreign parser's poses are in the scene's coordinates already, and its cameras stay as it gives them."""
    source = listing.source
    last = {entry.path: entry for entry in listing.entries}
    same = partial(np.allclose, rtol=_SAME_POSE, atol=_SAME_POSE, equal_nan=True)
    twice = [entry.path for entry in listing.entries if not same(entry.pose, last[entry.path].pose)]
    entries = sorted(last.values(), key=lambda entry: entry.path)
    if not FEWEST_PHOTOS <= len(entries) <= MOST_PHOTOS:
        raise UserError(f"{source} lists {len(entries)} photos. Give {FEWEST_PHOTOS} to {MOST_PHOTOS:,}.")
    entries = _skip(entries, [entry for entry in entries if not np.isfinite(entry.pose).all()], "have no finite pose")
    if not np.ptp([entry.pose[:, 3] for entry in entries], axis=0).any():
        raise UserError(
            f"All the cameras in {source} are in one place. If its matrices are transposed, write them row by row. "
            "Otherwise, walk round the object as you film."
        )
    entries = [replace(entry, pose=_rigid(entry, source)) for entry in entries]
    # Missing photos count toward the names, the split and the world, so that deleting one changes none of them.
    paths = [entry.path for entry in entries]
    names, splits = unique_names(paths), split(paths, listing.splits, options)
    entries = _skip(entries, _far_off(entries), "lie far from all the others")
    present = _skip(entries, [entry for entry in entries if not entry.path.is_file()], "are missing")
    frames = {frame.path: frame for frame in _fit_to_files(present, source, turning=not options.foreign)}
    if (count := len(splits["train"] & set(frames))) < FEWEST_PHOTOS:
        raise UserError(f"The split leaves {count} photos to train on. Give {FEWEST_PHOTOS} or more.")
    with reading(source):
        poses = np.stack([frames.get(entry.path, entry).pose for entry in entries])
        change = np.eye(4) if options.foreign else find_world(poses, options, listing.orientation)
    normals = files_named_like(names, folder / "normals")
    placed = [
        replace(
            frame,
            name=names[path],
            pose=moved_poses(frame.pose, change),
            splits=tuple(name for name, members in splits.items() if path in members),
            normals=normals.get(path),
        )
        for path, frame in frames.items()
    ]
    return Layout(
        [frame for frame in placed if frame.splits],
        change @ listing.applied,
        replace(listing, entries=entries, posed_twice=twice),
    )


def read_layout(data: Path, options: CaptureOptions) -> Layout:
    """`data` is a capture's folder, or a .json file in it."""
    if options.foreign:
        raise UserError(
            f"The capture {data} is read by nerfstudio's {options.layout}, so only its commands can read it."
        )
    with reading(f"the capture {data}", "Check `data` and the dataparser"):
        return lay_out(_read_listing(data, options), folder_of(data), options)
