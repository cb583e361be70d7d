"""Materials under a light that is known."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.shading.truth import ball_under, panorama, reflected
from tests.shapes import cameras, waves
from tests.tools import psnr
from threedswap_ns.editing.exemplar.editor import ExemplarEditor
from threedswap_ns.export.outputs import model_outputs
from threedswap_ns.geometry.masks import erode
from threedswap_ns.images import to_linear
from threedswap_ns.progress import silent
from threedswap_ns.raster.camera import Camera
from threedswap_ns.shading import coat
from threedswap_ns.shading.sky import distant_sky
from threedswap_ns.texture.bake import View
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import lay_material, light_material, refinish
from threedswap_ns.texture.paint import Brush, paint
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.repaint import apply_texture

GOLD, PINK = (1.0, 0.82, 0.49), (0.88, 0.31, 0.55)
FRONT, BACK = (
    Camera.look_at(torch.tensor([x, -x, 0.5]), torch.zeros(3), focal=192, width=160, height=160) for x in (2.2, -2.2)
)


@pytest.fixture(scope="module")
def grey():
    return ball_under(panorama())


def laid(scene, color, roughness, metallic):
    return lay_material(scene, Material.plain(color), MaterialParameters(roughness=roughness, metallic=metallic))


@pytest.mark.parametrize(
    ("color", "roughness", "metallic"), [(GOLD, 0.3, 1), (PINK, 0.3, 0), (PINK, 1, 0), (GOLD, 0.5, 0.5)]
)
def test_a_picture_is_that_of_gltf_s_brdf(grey, color, roughness, metallic):
    scene = laid(grey, color, roughness, metallic)
    for camera in (FRONT, BACK, *cameras(1)):
        picture = scene.render(camera)
        inside = erode(picture.mask, 4) > 0.95
        points, ours = (image[inside][::29] for image in (camera.unproject(picture.depth), picture.rgb))
        normals, views = F.normalize(points, dim=1), F.normalize(camera.position - points, dim=1)
        assert (
            psnr(ours, reflected(panorama(), normals, views, to_linear(torch.tensor(color)), roughness, metallic)) > 28
        )


def test_a_new_roughness_needs_no_new_texture(grey):
    rough, smooth = laid(grey, GOLD, 0.7, 0), laid(grey, GOLD, 0.2, 1)
    moved = replace(rough, coat=replace(rough.coat, roughness=0.2, metallic=1))
    inside = erode(smooth.render(FRONT).mask, 2) > 0.95
    first, second, third = (scene.render(FRONT).rgb[inside] for scene in (smooth, moved, rough))
    assert psnr(first, second) > 40 and psnr(first, third) < 22


def test_a_texture_that_is_larger_than_the_shaded_maps_keeps_its_detail(grey, monkeypatch):
    colors = waves(8 * grey.texels.positions)
    whole = light_material(grey, colors, MaterialParameters(roughness=0.3)).render(FRONT).rgb
    monkeypatch.setattr(coat, "_LARGEST", len(grey.texture) * 2 // 5)
    assert psnr(light_material(grey, colors, MaterialParameters(roughness=0.3)).render(FRONT).rgb, whole) > 35


def test_the_outputs_have_the_material_without_the_light(grey):
    outputs = model_outputs(laid(grey, PINK, 0.25, 1), FRONT, torch.zeros(3))
    for name, value in (("albedo", PINK), ("roughness", [0.25]), ("metallic", [1.0])):
        torch.testing.assert_close(outputs[name][80, 80], torch.tensor(value), atol=0.01, rtol=0)
        assert not outputs[name][0, 0].any()


def test_paint_takes_the_shine_away_only_where_it_lands(grey):
    gold, point = laid(grey, GOLD, 0.2, 1), F.normalize(FRONT.position, dim=0)
    painted = paint(gold, point[None], Brush((0, 0, 1), 0.2, shaded=False))
    torch.testing.assert_close(painted.render(FRONT).rgb[80, 80], torch.tensor([0.0, 0, 1]), atol=0.02, rtol=0)
    assert model_outputs(painted, FRONT, torch.zeros(3))["metallic"][80, [80, 50], 0].tolist() == pytest.approx(
        [0, 1], abs=0.02
    )
    for scene in (painted, apply_texture(gold, gold.texture)):
        assert psnr(scene.render(BACK).rgb, gold.render(BACK).rgb) > 55
    assert torch.equal(painted.unedited().render(FRONT).rgb, grey.unedited().render(FRONT).rgb)


def test_an_environment_relights_it_and_stays_for_the_next_material(grey):
    green = distant_sky(torch.tensor([0.0, 500, 0]).expand(8, 16, 3))
    relit = refinish(laid(grey, (1, 1, 1), 0.5, 0), None, None, green)
    for scene in (relit, laid(relit, GOLD, 0.3, 1)):
        red, lit, blue = scene.render(FRONT).rgb[80, 80]
        assert lit > 0.7 and max(red, blue) < 0.02


def swapped(scene, image, region=None):
    whole = torch.ones(len(scene.texels.places))
    region = whole if region is None else region
    return ExemplarEditor(scene.without_harmonics(region), region, region).edit(View(FRONT, image.clamp(0, 1)), silent)


@pytest.mark.parametrize(("color", "roughness", "metallic"), [(GOLD, 0.3, 1), (PINK, 0.18, 0)])
def test_a_reference_s_highlights_move_with_the_view(grey, color, roughness, metallic):
    truth = laid(grey, color, roughness, metallic)
    reference = truth.render(FRONT).rgb.clone()
    reference[100:108, 70:78] = torch.tensor([0.0, 0.2, 0.9])
    result = swapped(grey, reference)
    assert psnr(result.render(BACK).rgb, truth.render(BACK).rgb) > 36
    red, _, blue = result.render(FRONT).rgb[104, 74]
    assert blue > 2 * red


def test_a_matte_reference_stays_paint(grey):
    for colors in (waves(grey.texels.positions), torch.tensor(PINK).expand_as(grey.texels.positions)):
        assert (
            swapped(grey, light_material(grey, colors, MaterialParameters(roughness=1)).render(FRONT).rgb).coat is None
        )


def test_a_glossy_part_leaves_the_rest_as_it_was(grey):
    upper = (grey.texels.positions[:, 2] > 0).float()
    result = swapped(grey, laid(grey, GOLD, 0.3, 1).render(FRONT).rgb, upper)
    assert model_outputs(result, BACK, torch.zeros(3))["metallic"][50, 80] > 0.95
    torch.testing.assert_close(result.render(BACK).rgb[110:], grey.render(BACK).rgb[110:], atol=1e-4, rtol=0)
