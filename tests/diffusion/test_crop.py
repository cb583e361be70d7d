"""Cutting the object out, and putting it back."""

import random
from dataclasses import replace

import pytest
import torch

from benchmarks.diffusion_shapes import Paint, Shape, orbit
from threedswap_ns.editing.diffusion.crop import BACKGROUND, FARTHEST, Crop

BALL = Shape(torch.zeros(1, 3), torch.ones(1, 3))
CAMERAS = {
    "small object in a large photo": orbit(0, 0, 401, zoom=0.1).cropped(0, 150, 401, 333),
    "cut by the photo's edge": orbit(0, 0, 200).cropped(70, 0, 200, 151),
    "larger than the photo": orbit(0, 0, 50, zoom=4).cropped(0, 10, 50, 41),
}


@pytest.fixture(params=CAMERAS)
def view(request):
    return BALL.view(Paint.draw(random.Random(0), "clouds"), CAMERAS[request.param])


def test_a_picture_goes_back_where_it_came_from(view, models, config):
    crop = Crop(view, models, config)
    assert max(crop.mask.sum(0).max(), crop.mask.sum(1).max()) > 0.8 * models.size
    assert (crop.paste(crop.picture(view.rgb)) - view.rgb).abs().max() < 0.05
    assert torch.equal(crop.paste(torch.ones(64, 64, 3))[view.mask == 0], view.rgb[view.mask == 0])


def test_the_crops_camera_and_depth_find_the_surface(view, models, config):
    crop = Crop(view, models, config)
    radii = crop.camera.unproject(crop.depth)[crop.mask > 0.999].norm(dim=-1)
    assert (radii - 1).abs().median() < 0.005


def test_a_white_object_on_black_gets_no_dark_border(models, config):
    view = BALL.view(Paint.draw(random.Random(0), "plain"), orbit(0, 0, 300))
    soft = torch.nn.functional.avg_pool2d(view.mask[None], 3, 1, 1)[0]
    view = replace(view, mask=soft, rgb=soft[..., None].expand(-1, -1, 3))
    crop = Crop(view, models, config)
    picture = crop.picture(view.rgb)
    assert crop.paste(picture)[soft == 1].min() > 0.95
    assert picture[0, 0].tolist() == [BACKGROUND] * 3


def test_depth_is_white_when_near_and_ignores_a_stray_point(models, config):
    view = BALL.view(Paint.draw(random.Random(0), "plain"), orbit(0, 0, 100))
    crop = Crop(view, models, config)
    inverse_depth = crop.inverse_depth()
    assert inverse_depth[32, 32] > 0.99 and inverse_depth[0, 0] == 0
    assert inverse_depth[crop.mask > 0.5].min() == pytest.approx(FARTHEST)
    view.depth[30, 40] = 0.05
    assert (Crop(view, models, config).inverse_depth() - inverse_depth).abs().mean() < 0.01
