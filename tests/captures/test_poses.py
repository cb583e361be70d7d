"""Poses that the photos contradict are named, before any training."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from tests.captures.tools import editing, names, open_data
from tests.shapes import lumpy, scene_of
from threedswap_ns.capture.agreement import with_sound_poses
from threedswap_ns.errors import UserError
from threedswap_ns.images import write_image
from threedswap_ns.raster.camera import Camera
from threedswap_ns.run.folder import find_checkpoint, read_run, save_as_new_run
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.training.job import Job, Order

OPENCV = np.diag([1.0, -1, -1, 1])
VIEWS, SIDE = 18, 256


def speckles(points, normals):
    noise = torch.rand(1, 1, 40, 40, 40, generator=torch.Generator().manual_seed(0))
    return F.grid_sample(noise, points[None, None, None] / 1.4, align_corners=False).view(-1, 1).repeat(1, 3)


@pytest.fixture(scope="module")
def speckled(tmp_path_factory):
    """An arc of photos with plenty to match, whose names are in no order."""
    folder, scene, frames = tmp_path_factory.mktemp("speckled"), scene_of(lumpy(0), speckles), []
    for index, number in enumerate(np.random.default_rng(0).permutation(VIEWS)):
        eye = torch.tensor([3 * np.cos(0.14 * index), 3 * np.sin(0.14 * index), 0.8 + 0.3 * (index % 3)]).float()
        camera = Camera.look_at(eye, torch.zeros(3), focal=1.3 * SIDE, width=SIDE, height=SIDE)
        write_image(scene.render(camera).rgb, folder / f"{number:02}.png")
        frames.append({"file_path": f"{number:02}.png", "transform_matrix": [*camera.pose.tolist(), [0, 0, 0, 1]]})
    (folder / "transforms.json").write_text(json.dumps({"fl_x": 1.3 * SIDE, "w": SIDE, "h": SIDE, "frames": frames}))
    return folder


@pytest.fixture
def copy(speckled, tmp_path):
    return shutil.copytree(speckled, tmp_path / "capture")


def change_poses(folder, change, which=slice(None)):
    with editing(folder) as meta:
        for frame in meta["frames"][which]:
            frame["transform_matrix"] = change(np.array(frame["transform_matrix"])).tolist()
        return [frame["file_path"].removesuffix(".png") for frame in meta["frames"][which]]


def turned(degrees):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return turn


def transposed(matrix):
    matrix[:3, :3] = matrix[:3, :3].T.copy()
    return matrix


def test_sound_and_slightly_loose_poses_pass_in_silence(copy, caplog):
    random = np.random.default_rng(0)
    for _ in range(2):
        capture = open_data(copy)
        assert with_sound_poses(capture) is capture and not caplog.text
        change_poses(copy, lambda matrix: matrix @ turned(random.normal(0, 0.2, 3)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.linalg.inv, "are world-to-camera, as"),
        (lambda matrix: np.linalg.inv(matrix @ OPENCV), "are world-to-camera, with y down"),
        (lambda matrix: matrix @ OPENCV, "have y down and z forward"),
        (transposed, "have transposed rotations, as"),
        (np.transpose, "If its matrices are transposed"),
    ],
)
def test_a_wrong_convention_stops_a_job_with_its_cause(copy, change, cause):
    change_poses(copy, change)
    with pytest.raises(UserError, match=cause):
        Job(open_data(copy), None, Order())


def test_poses_that_are_wrong_in_no_known_way_get_a_warning(copy, caplog):
    random = np.random.default_rng(0)
    change_poses(copy, lambda matrix: matrix @ turned(random.normal(0, 10, 3)))
    assert all(frame.splits for frame in with_sound_poses(open_data(copy)).frames)
    assert "do not agree with its photos" in caplog.text


@pytest.mark.parametrize("change", [lambda matrix: matrix @ turned([12, 0, 5]), lambda matrix: matrix * [1, 1, 1, 200]])
def test_one_stray_camera_is_dropped_by_name_and_stays_dropped(copy, speckled, tmp_path, caplog, change):
    (stray,), whole = change_poses(copy, change, slice(9, 10)), open_data(speckled)
    job = Job(open_data(copy), None, Order(object_masks=[None]))
    assert stray in names(whole, "train") and stray in caplog.text
    save_as_new_run(SavedRun(job.state(), job.capture), tmp_path / "run")
    saved = read_run(find_checkpoint(tmp_path / "run"), torch.device("cpu"))
    for capture in (job.capture, saved.capture, saved.reopened().capture):
        assert names(capture, "train") == [name for name in names(whole, "train") if name != stray]
        assert np.linalg.norm(capture.world[:3, 0]) == pytest.approx(np.linalg.norm(whole.world[:3, 0]), rel=0.1)


def test_a_photo_may_be_listed_twice_only_with_one_pose(copy):
    with editing(copy) as meta:
        meta["frames"].append(meta["frames"][3])
    assert len(with_sound_poses(open_data(copy)).frames) == VIEWS
    (name,) = change_poses(copy, lambda matrix: matrix @ turned([3, 0, 0]), slice(VIEWS, None))
    with pytest.raises(UserError, match=f"lists {name}.png with two poses"):
        with_sound_poses(open_data(copy))


def test_photos_with_nothing_to_match_are_not_judged(copy):
    for path in copy.glob("*.png"):
        write_image(torch.full((SIDE, SIDE, 3), 0.5), path)
    capture = open_data(copy)
    assert with_sound_poses(capture) is capture
