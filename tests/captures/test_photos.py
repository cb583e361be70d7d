"""Photos, masks and normal maps as cameras and scripts write them."""

import json

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from PIL import Image, ImageOps

from tests.captures.tools import assert_same, editing, everything, intrinsics, names, open_data
from threedswap_ns.capture import capture
from threedswap_ns.errors import UserError
from threedswap_ns.training.images import TrainingImages
from threedswap_ns.training.options import ObjectOptions
from threedswap_ns.training.selection import _box_in_photo, make_chooser
from threedswap_ns.training.sources import read_reference

ORIENTATIONS = {1: 8, 2: 3, 3: 6}
"""EXIF's code for stored pixels that need so many quarter turns anticlockwise."""


def rewrite(folder, change, **options):
    for path in folder.glob("*.png"):
        change(Image.open(path)).save(path, **options)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def with_normals_and_masks(folder):
    (folder / "normals").mkdir()
    with editing(folder) as meta:
        meta |= {"k1": 0.1, "p1": 0.02, "p2": -0.03, "fl_y": 100}
        for frame in meta["frames"]:
            frame["mask_path"] = frame["file_path"].replace("images", "masks")
            Image.new("RGB", (64, 48), (200, 90, 230)).save(folder / frame["file_path"].replace("images", "normals"))


def turn_clockwise(folder):
    """The capture as it would be had the sensor been turned: what pointed right in the picture now points down."""
    for kind in ("images", "masks", "normals"):
        rewrite(folder / kind, lambda image: image.rotate(-90, expand=True))
    rewrite(
        folder / "normals",
        lambda n: Image.merge("RGB", [n.split()[1], n.split()[0].point(lambda x: 255 - x), n.split()[2]]),
    )
    with editing(folder) as meta:
        old = dict(meta)
        meta |= {"w": old["h"], "h": old["w"], "fl_x": old["fl_y"], "fl_y": old["fl_x"]}
        meta |= {"cx": old["h"] - old["cy"], "cy": old["cx"], "p1": old["p2"], "p2": -old["p1"]}
        for frame in meta["frames"]:
            right, up, back, place = np.transpose(frame["transform_matrix"])
            frame["transform_matrix"] = np.column_stack([up, -right, back, place]).tolist()


@pytest.mark.parametrize("turns", ORIENTATIONS)
def test_exif_rotation_with_cameras_solved_on_the_stored_pixels(folder, turns):
    with_normals_and_masks(folder)
    upright = open_data(folder)
    expected = everything(upright)
    for _ in range(turns):
        turn_clockwise(folder)
    rewrite(folder / "images", lambda image: image, exif=exif(ORIENTATIONS[turns]))
    data = open_data(folder)
    assert_same(data, upright)
    for photo, other in zip(everything(data), expected, strict=True):
        torch.testing.assert_close(photo.camera.viewmat, other.camera.viewmat)
        assert torch.equal(photo.usable, other.usable)
        assert photo.normals[:, 20, 30].tolist() == [200, 255 - 90, 255 - 230]


@pytest.mark.parametrize(("orientation", "turns"), [(2, 0), (7, 1), (4, 2), (5, 3)])
def test_what_is_drawn_on_a_mirrored_photo_lands_where_it_was_drawn(folder, orientation, turns):
    with_normals_and_masks(folder)
    with editing(folder) as meta:
        meta |= {"k1": 0, "p1": 0, "p2": 0}
    upright = open_data(folder)
    expected = (
        read_reference(upright, folder / "reference.png", None),
        _box_in_photo(("view_00", 4, 8, 24, 40), upright),
    )
    for _ in range(turns):
        turn_clockwise(folder)
    rewrite(folder / "images", lambda image: image, exif=exif(orientation))
    data, edit = open_data(folder), Image.open(folder / "reference.png")
    assert_same(data, upright)
    # An image editor either applies the orientation to the pixels, or keeps both as they were.
    edit.rotate(-90 * turns, expand=True).save(folder / "tagged.png", exif=exif(orientation))
    ImageOps.exif_transpose(Image.open(folder / "tagged.png")).save(folder / "applied.png")
    for name in ("tagged.png", "applied.png"):
        assert torch.equal(read_reference(data, folder / name, None).rgb, expected[0].rgb)
    assert torch.equal(_box_in_photo(("view_00", 40, 8, 60, 40), data), expected[1])


def test_exif_rotation_with_cameras_solved_upright(folder, clean):
    rewrite(folder / "images", lambda image: image.rotate(90, expand=True), exif=exif(6))
    assert_same(open_data(folder), clean)


@pytest.mark.parametrize("fisheye", [False, True])
def test_lens_distortion_is_undone_as_nerfstudio_defines_it(folder, fisheye):
    terms = {"k1": 0.3, "k2": -0.5, "k3": 2.0, "k4": 90.0} | ({} if fisheye else {"p1": 0.02, "p2": -0.01})
    with editing(folder) as meta:
        meta |= terms | {"camera_model": "OPENCV_FISHEYE" if fisheye else "OPENCV"}
    frame = open_data(folder).frames[0]
    lens = frame.lens
    kind = CameraType.FISHEYE if fisheye else CameraType.PERSPECTIVE
    camera = Cameras(torch.eye(4)[:3], lens.fx, lens.fy, lens.cx, lens.cy, 64, 48, torch.tensor(lens.terms), kind)
    rays = camera.generate_rays(0).directions
    slopes = frame.rectify(rays[..., :2] / -rays[..., 2:] + 0.5, "rays") - 0.5
    expected = (torch.arange(64) + 0.5 - meta["cx"]) / meta["fl_x"]
    assert ((slopes[..., 0] - expected)[4:-4, 4:-4] * meta["fl_x"]).abs().max() < 0.1


def test_each_photo_has_its_own_size_and_a_4k_one_is_reduced(folder, clean, said):
    Image.open(folder / "images/view_02.png").resize((4032, 3024), Image.LANCZOS).save(folder / "big.JPG", quality=95)
    with editing(folder) as meta:
        shared = {name: meta.pop(name) for name in ("w", "h", "fl_x", "fl_y", "cx", "cy")}
        for frame in meta["frames"]:
            frame |= shared
        meta["frames"][2] |= {name: 63 * value for name, value in shared.items()} | {"file_path": "images/view_02.JPG"}
    (folder / "big.JPG").rename(folder / "images/view_02.JPG")
    data = open_data(folder, most_pixels=64 * 48)
    photo, reduced = data.photo("view_02"), Image.open(folder / "images/view_02.JPG").resize((64, 48))
    assert np.abs(photo.rgb.numpy() * 255 - reduced).mean() < 1
    torch.testing.assert_close(intrinsics(photo.camera), intrinsics(clean.photo("view_02").camera))
    data.check()
    assert "view_02 from 4032×3024 to 64×48" in said()
    assert [photo.camera.width for photo in open_data(folder, most_pixels=128 * 96).photos[:3]] == [64, 64, 128]


def test_greyscale(folder, clean):
    rewrite(folder / "images", lambda image: image.getchannel("G"))
    assert torch.equal(open_data(folder).photos[0].pixels, clean.photos[0].pixels[[1, 1, 1]])


def cut_out(folder, views):
    for view in views:
        image = Image.open(folder / f"images/view_{view:02}.png")
        image.putalpha(Image.open(folder / f"masks/view_{view:02}.png").convert("L"))
        image.save(folder / f"images/view_{view:02}.png")


def test_alpha_in_a_few_photos_marks_pixels_to_ignore(folder, said):
    cut_out(folder, [1, 2])
    photos = open_data(folder).photos
    assert not any(photo.has_alpha for photo in photos)
    assert photos[0].usable is None
    assert (photos[1].usable[0, 0, 0], photos[1].usable[0, 28, 32]) == (0, 255)
    assert "Only 2 of 11 photos have alpha" in said()


def test_alpha_in_most_photos_marks_the_object(folder):
    cut_out(folder, range(1, 12))
    with pytest.raises(UserError, match=r"view_00\.png has none"):
        _ = open_data(folder).photos
    Image.open(folder / "images/view_00.png").convert("RGBA").save(folder / "images/view_00.png")
    assert open_data(folder).photos[0].alpha.min() == 1


MASKS = {
    "rgb": lambda m: m.convert("RGB"),
    "one bit": lambda m: m.convert("1"),
    "zeros and ones": lambda m: m.point(lambda x: x // 255),
    "sixteen-bit ones": lambda m: Image.fromarray((np.array(m) // 255).astype(np.uint16)),
    "soft": lambda m: m.point(lambda x: 200 if x else 40),
    "red": lambda m: Image.merge("RGB", [m.point(lambda x: x // 2), *[Image.new("L", m.size)] * 2]).quantize(2),
    "black on nothing": lambda m: Image.merge("LA", [Image.new("L", m.size), m]),
    "larger": lambda m: m.resize((256, 192), Image.NEAREST),
}


@pytest.mark.parametrize("kind", MASKS)
def test_masks(folder, kind):
    rewrite(folder / "masks", lambda mask: mask.convert("L").point(lambda x: 255 * (x > 127)))
    truth = torch.from_numpy(np.array(Image.open(folder / "masks/view_01.png"))) > 0
    rewrite(folder / "masks", MASKS[kind])
    with editing(folder) as meta:
        meta["frames"][1]["mask_path"] = "masks/view_01.png"
    data = open_data(folder)
    assert torch.equal(data.photo("view_01").usable[0] > 0, truth)
    object_masks = make_chooser(ObjectOptions(masks=folder / "masks"), data, None)(None, None)
    assert torch.equal(object_masks[1].mask > 0.5, truth)


def test_masks_follow_their_photos_folders(folder, clean):
    with editing(folder) as meta:
        for view, frame in enumerate(meta["frames"]):
            name = f"camera{view // 6}/{view % 6}.png"
            for kind, suffix in (("images", ""), ("masks", ".png")):
                (folder / kind / name).parent.mkdir(exist_ok=True)
                (folder / kind / f"view_{view:02}.png").rename(folder / kind / (name + suffix))
            frame["file_path"] = f"images/{name}"
    data = open_data(folder)
    assert_same(data, clean)
    files = data.files_in(folder / "masks")
    assert files[data.frame("camera1_2")] == folder / "masks/camera1/2.png.png"
    assert len(set(files.values())) == len(data.photos)


def test_a_damaged_held_out_photo_is_found_before_training(folder, clean):
    path = folder / f"images/{names(clean, 'val')[0]}.png"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=f"{path.name}: it is not an image, or it is damaged"):
        open_data(folder).check()


def test_two_thousand_photos(folder, monkeypatch):
    meta = json.loads((folder / "transforms.json").read_text())
    frames = [meta["frames"][k % 12] | {"file_path": f"images/{k}.png"} for k in range(2000)]
    for k, frame in enumerate(frames):
        (folder / frame["file_path"]).hardlink_to(folder / f"images/view_{k % 12:02}.png")
    (folder / "transforms.json").write_text(json.dumps(meta | {"frames": frames}))
    data = open_data(folder)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="The 1800 photos need"):
        patch.setattr(capture, "memory_size", lambda: 10**7)
        _ = data.photos
    assert len({TrainingImages(data, 0).next(step).name for step in range(1800)}) == 1800
