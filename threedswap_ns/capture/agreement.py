"""Whether a capture's poses agree with its photos."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from threedswap_ns.arrays import unit
from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.layouts import FEWEST_PHOTOS, POSE_CONVENTION
from threedswap_ns.capture.matches import Features, Rays, most_alike, shared_points
from threedswap_ns.errors import UserError
from threedswap_ns.progress import log

Pose = Float[np.ndarray, "3 4"]
Overlaps = dict[tuple[int, int], tuple[Rays, Rays]]

_LOOSEST, _TIGHT = 0.03, 0.002
"""In radians: the miss from which two poses contradict their photos, and that which is as good as none."""
_NEIGHBOURS, _FEWEST_PAIRS, _MOST_JUDGED = 2, 4, 1000
"""Each photo is matched with so many. A capture is judged on no fewer pairs, and on no more of its photos."""
_CLEARLY = 3
"""Another reading of the poses is the right one if it misses by this many times less."""
_ASKED, _WITNESSES, _MAJORITY = 12, 2, 0.7
"""A doubtful photo is matched with so many. It is dropped if this many, and this share, contradict it."""
_MOST_STRAYS = 0.2
"""Past this share of the photos the fault may be the matches', as on an object whose sides are alike."""
_OPENCV = np.array([1, -1, -1, 1])


def _inverse(pose: Pose) -> Pose:
    return np.column_stack([pose[:, :3].T, -pose[:, 3] @ pose[:, :3]])


def _transposed(pose: Pose) -> Pose:
    return np.column_stack([pose[:, :3].T, pose[:, 3]])


_MISTAKES: dict[str, Callable[[Pose], Pose]] = {
    "are world-to-camera": _inverse,
    "are world-to-camera, with y down and z forward": lambda pose: _inverse(pose) * _OPENCV,
    "have y down and z forward": lambda pose: pose * _OPENCV,
    "have transposed rotations": _transposed,
    "have transposed rotations, with y down and z forward": lambda pose: _transposed(pose) * _OPENCV,
}
"""Each with what undoes it."""


def _miss(first: Pose, second: Pose, rays: tuple[Rays, Rays]) -> float:
    """The median angle by which the rays fail to meet ahead of both cameras."""
    ours, theirs = unit(rays[0] @ first[:, :3].T), unit(rays[1] @ second[:, :3].T)
    apart, baseline = np.linalg.norm(ours - theirs, axis=1), unit(second[:, 3] - first[:, 3])
    planes = np.cross(baseline, ours), np.cross(baseline, theirs)
    # They meet ahead if they leave the baseline on one side, and the second leans further from it.
    ahead = ((planes[0] * planes[1]).sum(1) > 0) & (ours @ baseline > theirs @ baseline)
    return float(np.median(np.where(ahead, np.abs((unit(planes[0]) * theirs).sum(1)), apart)))


def _misses(poses: Sequence[Pose], overlaps: Overlaps) -> list[float]:
    return [_miss(poses[a], poses[b], rays) for (a, b), rays in overlaps.items()]


def _overlaps(features: Sequence[Features], pairs: Iterable[tuple[int, int]]) -> Overlaps:
    return {(a, b): rays for a, b in pairs if (rays := shared_points(features[a], features[b]))}


def _likeliest_mistake(listed: Sequence[Pose], poses: Sequence[Pose], overlaps: Overlaps) -> tuple[float, str]:
    """With the miss that is left once it is undone. `poses` are those `listed`, each turned upright with its photo."""
    found = []
    for name, undo in _MISTAKES.items():
        mended = [(undo(given), given[:, :3].T @ pose[:, :3]) for given, pose in zip(listed, poses, strict=True)]
        turned = [np.column_stack([pose[:, :3] @ turn, pose[:, 3]]) for pose, turn in mended]
        found.append((float(np.median(_misses(turned, overlaps))), name))
    return min(found)


def _strays(
    poses: Sequence[Pose],
    features: Sequence[Features],
    alike: Sequence[Sequence[int]],
    misses: dict[tuple[int, int], float],
) -> list[int]:
    sound, strays = {index for pair, miss in misses.items() if miss < _LOOSEST for index in pair}, []
    for suspect in sorted({index for pair, miss in misses.items() if miss >= _LOOSEST for index in pair}):
        witnesses = _overlaps(features, ((suspect, other) for other in alike[suspect][:_ASKED] if other in sound))
        against = sum(miss >= _LOOSEST for miss in _misses(poses, witnesses))
        if against >= _WITNESSES and against > _MAJORITY * len(witnesses):
            strays.append(suspect)
    return strays


def with_sound_poses(capture: Capture) -> Capture:
    """Without the photos whose poses the others contradict. If all are wrong in one known way, that is an error."""
    listing = capture.listing
    assert listing is not None
    if listing.posed_twice:
        raise UserError(f"{listing.source} lists {listing.posed_twice[0].name} with two poses. Keep the right one.")
    photos = {photo.name: photo for photo in (*capture.photos, *capture.held_out)}
    frames = [frame for frame in capture.in_world(listing.applied).frames if frame.name in photos][:_MOST_JUDGED]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        features = list(pool.map(lambda frame: Features.of(photos[frame.name]), frames))
    alike, poses = most_alike(features).tolist(), [frame.pose for frame in frames]
    pairs = {(min(a, b), max(a, b)) for a, others in enumerate(alike) for b in others[:_NEIGHBOURS]}
    if len(overlaps := _overlaps(features, sorted(pairs))) < _FEWEST_PAIRS:
        return capture
    misses = dict(zip(overlaps, _misses(poses, overlaps), strict=True))
    usual, listed = float(np.median([*misses.values()])), {entry.path: entry.pose for entry in listing.entries}
    left, mistake = _likeliest_mistake([listed[frame.path] for frame in frames], poses, overlaps)
    if left < _LOOSEST / _CLEARLY and usual > _CLEARLY * max(left, _TIGHT):
        raise UserError(f"The poses in {listing.source} {mistake}, as its photos show. {POSE_CONVENTION}")
    strays = [frames[index].name for index in _strays(poses, features, alike, misses)] if usual < _LOOSEST else []
    if usual >= _LOOSEST or len(strays) > _MOST_STRAYS * len(frames):
        log.warning(f"the poses in {listing.source} do not agree with its photos. Solve its cameras again.")
        return capture
    if not strays or len(capture.photos) - len(strays) < FEWEST_PHOTOS:
        return capture
    log.warning(f"skipping photos whose poses the others contradict: {', '.join(strays)}")
    return replace(capture, frames=[replace(f, splits=()) if f.name in strays else f for f in capture.frames])
