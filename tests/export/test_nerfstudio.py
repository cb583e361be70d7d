"""`ns-render` and `ns-export` on an edited run, in this process to save their start-up."""

import json
import math
import sys

import imageio_ffmpeg
import pytest
import torch
from nerfstudio.scripts import exporter, render
from nerfstudio.utils.eval_utils import eval_setup

from tests.export.readers import read_ply
from tests.tools import picture, psnr
from threedswap_ns.export.files import export_files
from threedswap_ns.images import read_image
from threedswap_ns.plugin.dataset import to_cameras
from threedswap_ns.raster.harmonics import DC

OUTPUTS = ["rgb", "depth", "normals", "accumulation", "object_mask", "uv", "albedo", "roughness"]
SIDE = 128
FRAMES = "--output-format", "images", "--image-format", "png"


@pytest.fixture
def call(edited_run, monkeypatch):
    def call(script, subcommand, *args):
        monkeypatch.setattr(
            sys, "argv", ["ns", subcommand, "--load-config", *map(str, [edited_run / "config.yml", *args])]
        )
        script.entrypoint()

    return call


def panels(frame):
    """Each output of a frame that has them side by side."""
    found = dict(zip(OUTPUTS, frame.split(SIDE, 1), strict=True))
    on_object = found["object_mask"][..., 0] > 0.9
    for name, image in found.items():
        assert (image[on_object].mean(0) - image[0, 0]).abs().max() > 0.1, name
    return found


def write_path(run, path, **settings):
    """Two frames from the first photo's camera."""
    camera = to_cameras(run.capture.split("train"))[0]
    pose = [*camera.camera_to_worlds.flatten().tolist(), 0, 0, 0, 1]
    frame = {"camera_to_world": pose, "fov": math.degrees(2 * math.atan(SIDE / 2 / float(camera.fy))), "aspect": 1}
    path.write_text(
        json.dumps({"render_height": SIDE, "render_width": SIDE, "seconds": 1, "camera_path": [frame] * 2} | settings)
    )
    return "--camera-path-filename", path


def test_a_camera_path_shows_the_edit_in_every_output(call, run, edited, tmp_path):
    path = write_path(run, tmp_path / "path.json")
    call(render, "camera-path", *path, "--output-path", tmp_path / "out", *FRAMES, "--rendered-output-names", *OUTPUTS)
    found, ours = panels(picture(tmp_path / "out" / "00001.png")), edited.render(run.cameras[0])
    inside = ours.mask > 0.99
    assert psnr(found["rgb"], ours.rgb.clamp(0, 1)) > 45
    assert psnr(found["uv"][inside][:, :2], ours.uv[inside]) > 35
    assert ((2 * found["normals"][inside] - 1) @ run.cameras[0].rotation[2]).mean() < -0.5


@pytest.mark.parametrize("holds_something", [True, False])
def test_a_crop_box_cuts_every_output(call, run, edited, tmp_path, holds_something):
    middle = edited.bound.means.mean(0)
    centre = middle - torch.tensor([0, 0, 1 if holds_something else 9])
    crop = {"crop_bg_color": {"r": 0, "g": 0, "b": 255}, "crop_center": centre.tolist(), "crop_scale": [2, 2, 2]}
    path = write_path(run, tmp_path / "path.json", crop=crop)
    call(render, "camera-path", *path, "--output-path", tmp_path / "out", *FRAMES, "--rendered-output-names", *OUTPUTS)
    found = dict(zip(OUTPUTS, picture(tmp_path / "out" / "00000.png").split(SIDE, 1), strict=True))
    whole = edited.render(run.cameras[0])
    heights = run.cameras[0].unproject(whole.depth)[..., 2] - middle[2]
    top = (whole.mask > 0.99) & (heights > 0.7 * heights[whole.mask > 0.99].max())
    low = (whole.mask > 0.99) & (heights < -10 * edited.texels.width)
    assert (found["rgb"][top].median(0).values == torch.tensor([0, 0, 1])).all()
    for name, image in found.items():
        assert (image[top].median(0).values == image[0, 0]).all(), name
        assert ((image[low].mean(0) - image[0, 0]).abs().max() > 0.1) == holds_something, name
    assert (psnr(found["rgb"][low], whole.rgb[low]) > 35) == holds_something


def test_another_lens_is_refused(call, run, tmp_path):
    with pytest.raises(SystemExit, match="Use a perspective camera"):
        path = write_path(run, tmp_path / "path.json", camera_type="fisheye")
        call(render, "camera-path", *path, "--output-path", tmp_path / "out", *FRAMES)


@pytest.mark.parametrize("arguments", [("interpolate", "--interpolation-steps", 3), ("spiral", "--seconds", 0.125)])
def test_a_video_has_every_output(call, tmp_path, arguments):
    call(render, *arguments, "--output-path", tmp_path / "out.mp4", "--rendered-output-names", *OUTPUTS)
    _, *frames = imageio_ffmpeg.read_frames(tmp_path / "out.mp4")
    first, *_, last = (torch.tensor(bytearray(frame)).view(SIDE, -1, 3) / 255 for frame in frames)
    assert len(frames) >= 3 and psnr(panels(first)["rgb"], panels(last)["rgb"]) < 30


def test_the_dataset_has_every_output(call, run, edited, tmp_path):
    names = [*OUTPUTS, "rgba", "gt-rgb", "raw-depth"]
    call(render, "dataset", "--output-path", tmp_path, "--image-format", "png", "--rendered-output-names", *names)
    dataset = run.capture.split("test")
    assert all(len(list((tmp_path / "test" / name).iterdir())) == len(dataset) for name in names)
    found = {name: read_image(tmp_path / "test" / name / f"{dataset[0].name}.png", name) for name in names[:-1]}
    panels(torch.cat([found[name] for name in OUTPUTS], 1))
    ours = edited.render(dataset[0].camera())
    assert psnr(found["rgb"], ours.rgb.clamp(0, 1)) > 45 and psnr(found["rgba"][..., 3], ours.alpha) > 45
    assert psnr(found["gt-rgb"], dataset[0].read().rgb) > 45


def test_ns_export_writes_the_same_splats(call, edited, tmp_path):
    call(exporter, "gaussian-splat", "--output-dir", tmp_path)
    theirs, ours = read_ply((tmp_path / "splat.ply").read_bytes()), read_ply(export_files(edited, "a.ply")["a.ply"])
    assert list(theirs) == list(ours) and len(ours["x"]) > len(edited.surfels)
    assert all(torch.allclose(theirs[name], ours[name], atol=1e-5) for name in ours)


def test_splats_without_harmonics_keep_their_colours(textured_run, scene, monkeypatch):
    """Splatfacto would read them as logits."""
    model = eval_setup(textured_run / "config.yml")[1].model
    monkeypatch.setattr(model.config, "sh_degree", 0)
    dc = scene.plain().surfels.features_dc.to(model.device)
    assert torch.equal(model.shs_0, dc) and torch.allclose(model.colors, 0.5 + float(DC) * dc)
