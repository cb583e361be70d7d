"""Each layout gives what the clean capture does, or a message that names the cause."""

import json
import math
import shutil
import sys
import unicodedata
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from tests.captures.tools import assert_same, editing, everything, files_of, names, open_data, write_colmap
from threedswap_ns.errors import UserError
from threedswap_ns.plugin.dataset import PhotoDataset

POINTS = np.array([[0, 0, 0], [0.3, -0.1, 0.2], [-0.2, 0.4, 0.1]])


def assert_points_land_right(data, original):
    meta = json.loads((original / "transforms.json").read_text())
    local = np.c_[POINTS, np.ones(3)] @ np.linalg.inv(meta["frames"][0]["transform_matrix"]).T
    expected = local[:, :2] / -local[:, 2:3] * [meta["fl_x"], -meta["fl_y"]] + [meta["cx"], meta["cy"]]
    points, colors = data.sparse_points()
    pixels, _ = everything(data)[0].camera.project(points)
    np.testing.assert_allclose(pixels, expected, atol=1e-2)
    assert (255 * colors).round().tolist() == [[9, 99, 199]] * 3


@pytest.mark.parametrize(
    ("place", "suffix"), [("sparse/0", ".bin"), ("sparse", ".txt"), ("colmap/sparse/0", ".bin"), ("sparse/1", ".txt")]
)
def test_colmap(folder, original, clean, place, suffix):
    with editing(folder) as meta:
        name = "images/view_03 é.png" if suffix == ".txt" else "images/view_03 copy.png"
        (folder / "images/view_03.png").rename(folder / name)
        meta["frames"][3]["file_path"] = name
    write_colmap(folder, place, suffix, POINTS)
    (folder / "transforms.json").unlink()
    before, data = files_of(folder), open_data(folder)
    assert_same(data, clean)
    assert_points_land_right(data, original)
    assert files_of(folder) == before


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_sparse_points_are_read_without_open3d(folder, original, monkeypatch, encoding):
    monkeypatch.setitem(sys.modules, "open3d", None)
    trimesh.PointCloud(POINTS, np.tile([9, 99, 199], (3, 1))).export(folder / "points.ply", encoding=encoding)
    with editing(folder) as meta:
        meta["ply_file_path"] = "points.ply"
    assert_points_land_right(open_data(folder), original)


def test_an_old_capture_gets_colmaps_points_with_no_prompt(folder, original):
    write_colmap(folder, "colmap/sparse/0", ".bin", POINTS[:, [1, 0, 2]] * [1, 1, -1])
    before = files_of(folder)
    assert_points_land_right(open_data(folder), original)
    assert files_of(folder) == before


def test_no_sparse_points_is_no_cause_for_a_warning(folder, said):
    assert open_data(folder).sparse_points() is None
    assert said() == ""


def as_blender(folder):
    """r_0.png is in both splits, and the paths have no suffix."""
    meta = json.loads((folder / "transforms.json").read_text())
    (folder / "transforms.json").unlink()
    angle = 2 * math.atan(32 / meta["fl_x"])
    for split, frames in {"a": meta["frames"][:9], "b": meta["frames"][9:]}.items():
        (folder / split).mkdir()
        for number, frame in enumerate(frames):
            (folder / frame["file_path"]).rename(folder / split / f"r_{number}.png")
            frame["file_path"] = f"./{split}/r_{number}"
        for name in ["train"] if split == "a" else ["test"]:
            content = {"camera_angle_x": angle, "cy": meta["cy"], "frames": frames}
            (folder / f"transforms_{name}.json").write_text(json.dumps(content))


def test_blender_with_one_stem_in_two_folders(folder, clean):
    as_blender(folder)
    data = open_data(folder)
    assert names(data, "val") == ["b_r_0", "b_r_1", "b_r_2"]
    assert torch.equal(data.photo("b/r_1.png").pixels, clean.photo("view_10").pixels)
    assert torch.equal(data.photo("a_r_1").pixels, clean.photo("view_01").pixels)
    assert data.photo("r_5").camera.fx == pytest.approx(clean.photo("view_05").camera.fx)
    with pytest.raises(UserError, match="Say which: a_r_1, b_r_1"):
        data.photo("r_1")


def test_instant_ngp_from_windows(folder, clean):
    with editing(folder) as meta:
        meta |= {"camera_angle_x": 2 * math.atan(32 / meta.pop("fl_x")), "aabb_scale": 16, "w": 64.0, "k4": 0}
        del meta["fl_y"], meta["cx"]
        for frame in meta["frames"]:
            frame["file_path"] = "C:\\Users\\me\\jug\\" + frame["file_path"].replace("/", "\\").upper()
    text = (folder / "transforms.json").read_text()
    (folder / "transforms.json").write_text(text, "utf-8-sig")
    assert_same(open_data(folder), clean)


def test_names_from_a_mac_and_only_reduced_copies(folder, clean):
    with editing(folder) as meta:
        meta |= {name: 4 * meta[name] for name in ("w", "h", "fl_x", "fl_y", "cx", "cy")}
        meta["frames"][0]["file_path"] = unicodedata.normalize("NFC", "images/view_00é.jpg")
    (folder / "images/view_00.png").rename(folder / unicodedata.normalize("NFD", "images/view_00é.png"))
    (folder / "images").rename(folder / "images_4")
    assert_same(open_data(folder), clean)


@pytest.mark.parametrize(
    "options",
    [
        NerfstudioDataParserConfig(),
        NerfstudioDataParserConfig(orientation_method="vertical", center_method="focus", eval_mode="interval"),
        NerfstudioDataParserConfig(orientation_method="pca", center_method="none", auto_scale_poses=False),
        ColmapDataParserConfig(load_3D_points=False, eval_mode="all"),
        InstantNGPDataParserConfig(),
        BlenderDataParserConfig(scale_factor=0.5),
    ],
    ids=lambda options: type(options).__name__,
)
def test_the_world_and_the_split_are_nerfstudios(folder, options):
    write_colmap(folder, "colmap/sparse/0", ".bin", POINTS)
    if isinstance(options, BlenderDataParserConfig):
        as_blender(folder)
    options.data = folder
    ours, theirs = PhotoDataset(open_data(folder, dataparser=options), "train")._dataparser_outputs, options.setup()
    theirs = theirs.get_dataparser_outputs("train")
    order = np.argsort(theirs.image_filenames)
    assert ours.image_filenames == sorted(theirs.image_filenames)
    if getattr(options, "orientation_method", "") != "pca":  # There, nerfstudio's cameras may not follow its transform.
        torch.testing.assert_close(
            ours.cameras.camera_to_worlds, theirs.cameras.camera_to_worlds[order], atol=1e-4, rtol=0
        )
    assert ours.dataparser_scale == pytest.approx(theirs.dataparser_scale, 1e-5)
    if not isinstance(options, InstantNGPDataParserConfig):
        torch.testing.assert_close(ours.dataparser_transform, theirs.dataparser_transform, atol=1e-4, rtol=0)


def test_missing_photos_are_counted_and_change_nothing_else(folder, clean, said):
    for name in ("view_00", "view_07"):
        (folder / f"images/{name}.png").unlink()
    data = open_data(folder)
    assert said().count("skipping 2 of 12 photos, which are missing") == 1
    assert names(data, "val") == names(clean, "val")
    assert len(data.photos) == len(clean.photos) - 2
    assert torch.equal(data.photo("view_08").camera.viewmat, clean.photo("view_08").camera.viewmat)


@pytest.mark.parametrize("left", ["images", "images_2"])
def test_a_deleted_photo_does_not_come_back_from_a_reduced_copy(folder, clean, left):
    shutil.copytree(folder / "images", folder / "images_4")
    shutil.copy(folder / "images/view_03.png", folder)
    (folder / "images").rename(folder / left)
    (folder / left / "view_03.png").unlink()
    data = open_data(folder)
    assert {frame.path.parent.name for frame in data.frames} == {left}
    assert names(data, "train") == [name for name in names(clean, "train") if name != "view_03"]
    assert names(data, "val") == names(clean, "val")


def test_a_parser_that_is_not_ours_gives_its_own_cameras(folder, clean):
    @dataclass
    class Foreign(NerfstudioDataParserConfig):
        pass

    data = open_data(folder, dataparser=Foreign())
    assert data.options.foreign and names(data, "val") == names(clean, "val")
    assert_same(data, clean)


def test_a_frame_that_lost_tracking_is_skipped(folder, said):
    with editing(folder) as meta:
        meta["frames"][2]["transform_matrix"][0][3] = math.nan
    assert "view_02" not in [photo.name for photo in everything(open_data(folder))]
    assert "skipping 1 of 12" in said()


def test_poses_that_are_scaled_and_far_from_the_origin(folder, clean):
    with editing(folder) as meta:
        for frame in meta["frames"]:
            pose = np.array(frame["transform_matrix"])[:3] * 7
            frame["transform_matrix"] = (pose + np.outer([5e5, 4e6, 90], [0, 0, 0, 1])).tolist()
    assert_same(open_data(folder), clean)


def transposed(meta):
    for frame in meta["frames"]:
        frame["transform_matrix"] = np.transpose(frame["transform_matrix"]).tolist()


def mirrored(meta):
    meta["frames"][0]["transform_matrix"] = (np.array(meta["frames"][0]["transform_matrix"]) * [1, 1, -1, 1]).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta: meta.update(camera_model="EQUIRECTANGULAR"), "EQUIRECTANGULAR, cannot be drawn"),
        (lambda meta: meta.update(camera_model="FISHEYE624"), "FISHEYE624, cannot be drawn"),
        (lambda meta: meta.update(fl_x=0), "focal lengths must be above zero"),
        (lambda meta: meta.update(fl_x="105,6"), "105,6"),
        (lambda meta: [meta.pop("fl_x"), meta.pop("fl_y")], "no fl_x or camera_angle_x"),
        (lambda meta: meta.update(w=48, h=64), "is 64×48, but its camera is 48×64"),
        (lambda meta: meta.update(frames=meta["frames"][:2]), "lists 2 photos"),
        (lambda meta: meta.pop("frames"), "it has no 'frames'"),
        (lambda meta: meta["frames"][4].pop("transform_matrix"), "frame 5 of .* no 'transform_matrix'"),
        (lambda meta: meta.update(frames=[meta["frames"][0] | {"file_path": f"{k}"} for k in range(20_001)]), "20,000"),
        (transposed, "in one place"),
        (mirrored, "view_00.png .* is mirrored"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(folder, change, message):
    with editing(folder) as meta:
        change(meta)
    with pytest.raises(UserError, match=message) as refusal:
        open_data(folder)
    assert "\n" not in str(refusal.value)


def test_colmaps_rarer_camera_models_are_refused_by_name(folder):
    write_colmap(folder, "sparse/0", ".bin", POINTS, "FOV", [0.9])
    (folder / "transforms.json").unlink()
    with pytest.raises(UserError, match="FOV, cannot be drawn"):
        open_data(folder)


def test_folders_that_are_no_capture(folder):
    with pytest.raises(UserError, match="ns-process-data"):
        open_data(folder / "images")
    with pytest.raises(UserError, match="There is no"):
        open_data(folder / "nothing")
    shutil.rmtree(folder / "images")
    with pytest.raises(UserError, match="12 of the capture's 12 photos are missing"):
        open_data(folder)
    (folder / "transforms.json").write_text('{"frames": [')
    with pytest.raises(UserError, match=r"transforms\.json: .* line 1"):
        open_data(folder)
