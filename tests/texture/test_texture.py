"""Baking, light and materials, on exact scenes."""

from dataclasses import replace

import pytest
import torch

from tests.shapes import ball, cameras, lumpy, ring, scene_of, waves
from tests.tools import psnr
from threedswap_ns.raster.camera import Camera
from threedswap_ns.shading.drawn import shading_as_drawn
from threedswap_ns.texture.bake import Blend, View, match_view, project, trust_in
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import grow_material, light_material
from threedswap_ns.texture.parameters import MaterialParameters


@pytest.fixture(scope="module")
def globe():
    return scene_of(ball(), waves)


def blended(scene, views, sharp):
    blend = Blend(scene, sharp=sharp)
    for view in views:
        blend.add(view)
    return blend


@pytest.mark.parametrize(("mesh", "sharp"), [(ring(), False), (lumpy(3), True)])
def test_baking_a_scene_s_own_pictures_gives_its_texture_back(mesh, sharp):
    scene = scene_of(mesh, waves)
    blend = blended(scene, [View(camera, scene.render(camera).rgb) for camera in cameras(20)], sharp)
    assert blend.known.mean() > 0.9
    assert psnr(blend.colors(), scene.texels.from_image(scene.texture)) > 30


def test_unseen_texels_are_filled_and_no_background_bleeds_in(globe):
    camera = cameras(1)[0]
    view = View(
        camera, torch.tensor([0.0, 0, 1]).lerp(torch.tensor([0.0, 1, 0]), globe.render(camera).alpha[..., None])
    )
    colors = blended(globe, [view], False).colors()
    assert colors[:, 1].min() > 0.9 and colors[:, 2].max() < 0.1


def test_views_that_disagree_keep_their_detail_when_sharp(globe):
    torch.manual_seed(0)
    noises = torch.nn.functional.interpolate(torch.rand(20, 3, 40, 40), size=160, mode="bilinear")
    views = [View(camera, noise.permute(1, 2, 0)) for camera, noise in zip(cameras(20), noises, strict=True)]
    soft, sharp = (blended(globe, views, sharp).colors().std() for sharp in (False, True))
    assert sharp > 1.2 * soft


def test_matching_lands_a_shot_sharply():
    globe, camera = scene_of(ball(), waves, texel=0.007), cameras(1)[0]
    drawn = torch.nn.functional.interpolate(torch.rand(1, 3, 80, 80), size=160, mode="bilinear")[0].permute(1, 2, 0)
    view = View(camera, drawn)
    result = match_view(globe, view, trust_in(project(globe, view)[1]))
    assert psnr(result.render(camera).rgb[45:115, 45:115], drawn[45:115, 45:115]) > 35


def stripes():
    rows = 0.5 + 0.4 * (torch.arange(256) * torch.pi / 16).sin()
    return (rows[:, None, None] + 0.03 * torch.randn(256, 256, 3, generator=torch.Generator().manual_seed(0))).clamp(
        0, 1
    )


def band(scene, colors):
    """The picture of a belt round the middle, seen from the side."""
    camera = Camera.look_at(torch.tensor([6.0, 2, 0]), torch.zeros(3), focal=600, width=80, height=80)
    return scene.wearing(scene.texels.to_image(colors)).render(camera).rgb.mean(-1)


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_material_keeps_its_colours_and_its_courses(globe, rotation):
    colors = grow_material(globe, Material(stripes()), MaterialParameters(rotation=rotation))
    assert colors.mean() == pytest.approx(0.5, abs=0.03) and colors.std() == pytest.approx(0.283, abs=0.04)
    picture = band(globe, colors).rot90(rotation // 90)
    assert picture.diff(dim=0, n=1).abs().mean() > 2.5 * picture.diff(dim=1).abs().mean()


@pytest.mark.parametrize("opacity", [0.98, 0.4])
def test_a_faded_layer_is_the_same_material(globe, opacity):
    faded = torch.nn.functional.pad(stripes(), (0, 1), value=opacity)
    assert torch.equal(*(grow_material(globe, Material(photo), MaterialParameters()) for photo in (faded, stripes())))


def test_a_larger_scale_makes_a_larger_pattern(globe):
    fine, coarse = (
        band(globe, grow_material(globe, Material(stripes()), MaterialParameters(scale=scale))) for scale in (1, 2)
    )
    assert fine.diff(dim=0).abs().mean() == pytest.approx(2 * coarse.diff(dim=0).abs().mean(), rel=0.25)


def test_only_multiply_lets_the_old_paint_through():
    scene = captured(lambda points: torch.where(waves(points)[:, :1] > 0.7, 0.1, 0.8).expand(-1, 3))
    assert in_grey(scene).std() < 0.03 and in_grey(scene, light="multiply").std() > 0.1
    assert (in_grey(scene, shading=0) - 0.6).abs().max() < 1 / 255


def captured(paint):
    scene = scene_of(ball(), lambda points, _: paint(points))
    return replace(scene, captured=scene.texture)


def in_grey(scene, **options):
    grey = torch.full_like(scene.texels.positions, 0.6)
    return scene.texels.from_image(light_material(scene, grey, MaterialParameters(**options)).texture)


def ruled(points, darkness=0.5):
    """Pale stone with narrow dark rings and one broad stain."""
    stone = torch.tensor([0.8, 0.75, 0.7]) * torch.where(points[:, :1] > 0.9, 0.6, 1.0)
    return stone * torch.where((points[:, 2:] * 4).remainder(1) < 0.12, darkness, 1.0)


def depth_of_rings(scene, **options):
    """How much darker a material is in them than between them."""
    points, colors = scene.texels.positions, in_grey(scene, **options)
    side, phase = (points[:, 2].abs() < 0.6) & (points[:, 0] < 0.6), (points[:, 2] * 4).remainder(1)
    return 1 - colors[side & ((phase - 0.06).abs() < 0.03)].mean() / colors[side & ((phase - 0.56).abs() < 0.25)].mean()


def test_a_material_keeps_grooves_but_not_stains():
    scene = captured(ruled)
    assert depth_of_rings(scene) > 0.3 and abs(depth_of_rings(scene, grooves=0)) < 0.02
    stain = scene.texels.positions[:, 0] > 0.93
    assert in_grey(scene, grooves=0)[stain].mean() > 0.85 * in_grey(scene, grooves=0).mean()


@pytest.mark.parametrize(
    "paint",
    [
        lambda points: ruled(points) * torch.where(points[:, 1:2] > 0.5, torch.tensor([1, 0.2, 0.2]), 1),
        lambda points: ruled(points) * torch.where(waves(points)[:, :1] > 0.8, 0.2, 1),
        lambda points: ruled(points, darkness=0.08),
    ],
    ids=["beside other colours", "beside black spots", "in black ink"],
)
def test_printed_lines_leave_no_trace(paint):
    scene = captured(paint)
    assert depth_of_rings(scene) == depth_of_rings(scene, grooves=0) < 0.05
    assert (scene.relief() * scene.texels.normals).sum(1).quantile(0.005) > 0.99


def test_the_far_side_has_grooves_only_if_the_edit_draws_them():
    scene = captured(ruled)
    front = (scene.texels.positions[:, 0] < -0.3).float()
    drawn, covered = scene.texels.from_image(scene.texture), torch.full_like(scene.texels.positions, 0.5)
    assert shading_as_drawn(scene.texels, None, scene.grooves, drawn, front).min() < 0.6
    assert shading_as_drawn(scene.texels, None, scene.grooves, covered, front).min() > 0.99


@pytest.mark.parametrize("rotation", [0, 90, 35])
def test_all_maps_follow_the_same_patches_and_normals_turn_with_them(globe, rotation):
    """The material is as high, and as rough, as it is bright."""
    rows = torch.arange(256.0)[:, None].expand(256, 256) * torch.pi / 16
    heights, zeros = 0.5 + 0.4 * rows.sin(), 0 * rows
    maps = torch.stack([zeros, -0.5 * rows.cos(), heights, 1 - heights, zeros + 1], -1)
    grown = grow_material(
        globe, Material(heights[..., None].repeat(1, 1, 3), maps), MaterialParameters(rotation=rotation)
    )
    assert (grown[:, 6] - grown[:, 0]).abs().mean() < 0.04 and (grown[:, 6] + grown[:, 7] - 1).abs().max() < 0.01
    texels = globe.texels
    steps = torch.gradient(texels.to_image(torch.cat([texels.positions, grown[:, :1]], 1)), dim=(0, 1))
    uphill = sum(texels.from_image(step[..., :3] * step[..., 3:]) for step in steps)
    assert torch.cosine_similarity(grown[:, 3:6], uphill).median() < -0.95
