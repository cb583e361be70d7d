"""Captures whose surroundings say nothing, and whose object is small in large photos."""

import shutil

import pytest
import torch

import threedswap_ns as ts
from tests.captures.tools import editing, everything, open_data
from tests.tools import psnr
from threedswap_ns.capture.backdrop import notice_backdrop
from threedswap_ns.capture.close_ups import read_close_ups
from threedswap_ns.commands.demo_scene import write_demo_scene
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import dilate, erode
from threedswap_ns.images import over, read_image, write_image
from threedswap_ns.training import backdrop
from threedswap_ns.training.options import ObjectOptions


def before(behind, capture, folder):
    shutil.copytree(capture, folder)
    for path in folder.rglob("*.png"):
        write_image(over(read_image(path, "photo"), behind), path)
    return folder


def assert_cut_out(data, capture):
    for ours, true in zip(everything(data), everything(open_data(capture)), strict=True):
        assert (ours.alpha - true.alpha).abs().sum() < 0.04 * true.alpha.sum()
        # On the outline itself, a pale jug cannot be told from a white backdrop.
        clear = erode(true.alpha, 1) == dilate(true.alpha, 1)
        assert psnr(ours.rgb[clear], true.rgb[clear]) > 38


class NotRed:
    """A segmenter that is a pixel off, as SAM is."""

    def __init__(self, *_):
        pass

    def look(self, image):
        return lambda prompt: ((image[..., 2] > 0.25).roll(1, 0)[None], torch.tensor([0.9]))


@pytest.mark.parametrize("color", [0.0, 1.0])
def test_a_plain_backdrop_is_removed_without_a_model(capture, tmp_path, color):
    data = open_data(before(color, capture, tmp_path / "plain"))
    cut = backdrop.without_backdrop(data, ObjectOptions(segmenter="none"))
    assert_cut_out(cut, capture)
    for loaded, asked in ((cut, "keep"), (data, "remove")):
        with pytest.raises(UserError, match="start a new run"):
            backdrop.check_backdrop(loaded, ObjectOptions(backdrop=asked))
    assert backdrop.without_backdrop(data, ObjectOptions(backdrop="keep")) is data


def test_a_turntable_is_noticed_and_a_floor_is_not(capture, clean, tmp_path, monkeypatch):
    folds = 0.5 + 0.1 * torch.linspace(0, 9, 128).sin()[:, None, None].expand(-1, 128, 1)
    data = open_data(before(folds * torch.tensor([1, 0.2, 0.05]), capture, tmp_path / "turned"))
    assert notice_backdrop(data.photos) == "still" and notice_backdrop(clean.photos) is None
    monkeypatch.setattr(backdrop, "Sam", NotRed)
    assert_cut_out(backdrop.without_backdrop(data, ObjectOptions()), capture)


def test_a_run_keeps_its_outlines_and_refined_poses_and_takes_a_reference_with_the_backdrop(capture, tmp_path):
    folder = before(1.0, capture, tmp_path / "white")
    with editing(folder) as meta:
        meta["frames"][0]["transform_matrix"][2][3] += 0.04
    run = ts.reconstruct(folder, steps=400)
    again = ts.load(run.save(tmp_path / "run"), data=folder.rename(tmp_path / "moved"))
    assert torch.equal(again.cameras["view_00"].viewmat, run.cameras["view_00"].viewmat)
    true, jug = open_data(capture), read_image(capture / "reference.png", "reference")
    refined, given = (
        (again.render(view)["accumulation"][..., 0] - true.photo("view_00").alpha).abs().mean()
        for view in ("view_00", open_data(tmp_path / "moved").photo("view_00").camera)
    )
    assert refined < 0.6 * given
    swapped = again.swap(tmp_path / "moved" / "reference.png")
    assert psnr(swapped.render("view_00")["rgb"], over(jug, 0.0)) > 27


def test_close_ups_have_the_files_own_pixels_round_the_object(tmp_path):
    write_demo_scene(tmp_path, size=192, views=4, ground=True)
    with editing(tmp_path) as meta:
        meta["k1"] = 0.1
    full, small = open_data(tmp_path), open_data(tmp_path, 96**2)
    centre = torch.from_numpy(full.world[:3, 3]).float()
    points = centre + float(full.world[2, 2]) * 0.2 * torch.cartesian_prod(*torch.tensor([[-1.0, 1.0]] * 3))
    close_ups = read_close_ups(small, 1.0, 96**2, points)
    assert len(close_ups) == 4 and not read_close_ups(full, 1.0, 10**7, points)
    for near, whole in zip(close_ups, full.photos, strict=True):
        left, top = round(whole.camera.cx - near.camera.cx), round(whole.camera.cy - near.camera.cy)
        same = whole.rgb[top : top + near.camera.height, left : left + near.camera.width]
        assert near.camera.fx == whole.camera.fx and psnr(near.rgb[2:-2, 2:-2], same[2:-2, 2:-2]) > 45
