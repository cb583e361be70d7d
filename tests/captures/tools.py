"""Rewrite a capture as other programs would, and compare what is read from it."""

import json
from contextlib import contextmanager

import numpy as np
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap

from threedswap_ns.commands.demo_scene import _distance
from threedswap_ns.plugin.config import PhotoDataManagerConfig
from threedswap_ns.plugin.dataparser import open_capture


def open_data(folder, most_pixels=10**7, **options):
    return open_capture(PhotoDataManagerConfig(data=folder, **options), None, torch.device("cpu")).reduced(
        1, most_pixels
    )


def names(capture, split):
    return [frame.name for frame in capture.split(split)]


@contextmanager
def editing(folder):
    path = folder / "transforms.json"
    meta = json.loads(path.read_text())
    yield meta
    path.write_text(json.dumps(meta))


def everything(data):
    return sorted([*data.photos, *data.held_out], key=lambda photo: photo.name)


def intrinsics(camera):
    return torch.tensor([camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height])


def assert_same(data, clean):
    """The same cameras, up to the choice of world, and the same pixels."""
    ours, theirs = everything(data), everything(clean)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs, strict=True):
        assert torch.equal(a.pixels, b.pixels)
        torch.testing.assert_close(intrinsics(a.camera), intrinsics(b.camera))
    torch.testing.assert_close(*map(_relative_poses, (ours, theirs)), atol=1e-4, rtol=0)


def _relative_poses(photos):
    poses = torch.stack([photo.camera.viewmat @ photos[0].camera.viewmat.inverse() for photo in photos])
    poses[:, :3, 3] /= poses[1, :3, 3].norm().clone()
    return poses


def write_colmap(folder, place, suffix, points, model="PINHOLE", terms=()):
    """A model of the cameras in transforms.json, in its coordinates."""
    meta = json.loads((folder / "transforms.json").read_text())
    parameters = np.array([*(meta[name] for name in ("fl_x", "fl_y", "cx", "cy")), *terms])
    cameras, images = {1: colmap.Camera(1, model, meta["w"], meta["h"], parameters)}, {}
    for number, frame in enumerate(reversed(meta["frames"]), 1):
        view = np.linalg.inv(np.array(frame["transform_matrix"]) * [1, -1, -1, 1])
        name = frame["file_path"].removeprefix("images/")
        images[number] = colmap.Image(number, colmap.rotmat2qvec(view[:3, :3]), view[:3, 3], 1, name, [], [])
    track = np.array([1])
    sparse = {k: colmap.Point3D(k, xyz, np.array([9, 99, 199]), 0.5, track, track) for k, xyz in enumerate(points)}
    (folder / place).mkdir(parents=True, exist_ok=True)
    colmap.write_model(cameras, images, sparse, str(folder / place), suffix)


def on_the_jug(count):
    """Points of the demo scene's surface, and their normals."""
    points = torch.rand(count, 3, generator=torch.Generator().manual_seed(0)) * 1.8 - 0.9
    for _ in range(4):
        slopes = torch.stack([_distance(points + h) - _distance(points - h) for h in 1e-3 * torch.eye(3)], 1)
        normals = torch.nn.functional.normalize(slopes, dim=1)
        points = points - _distance(points)[:, None] * normals
    return points, normals


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
