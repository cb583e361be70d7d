"""The commands that users type, on the generated jug. The true mossy jug can be drawn from any side."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

import threedswap_ns as ts
from tests.tools import command, load_run, picture, psnr, train, train_arguments
from threedswap_ns.commands.demo_scene import write_demo_scene
from threedswap_ns.commands.main import main
from threedswap_ns.geometry.frames import make_surfels
from threedswap_ns.geometry.masks import erode
from threedswap_ns.images import read_image, resized, write_image
from threedswap_ns.raster.camera import Camera
from threedswap_ns.training import reconstruction
from threedswap_ns.uv.sphere import unwrap_sphere


def greenness(image):
    return image[..., 1] - image[..., 2]


def inside(path):
    return erode(read_image(path, "photo")[..., 3], 1) > 0.99


@pytest.fixture(scope="module")
def swapped_run(capture, textured_run, tmp_path_factory):
    output = tmp_path_factory.mktemp("swapped")
    before = {path: path.stat().st_mtime for folder in (capture, textured_run) for path in folder.rglob("*")}
    log = command(
        "ns-train", *train_arguments("3dswap-gs", capture, output, "--load-dir", textured_run / "nerfstudio_models")
    ).stdout
    assert "Editor: exemplar" in log and "Geometry" not in log and "Texture:" not in log
    assert before == {path: path.stat().st_mtime for folder in (capture, textured_run) for path in folder.rglob("*")}
    return output / "run" / "3dswap-gs" / "0"


def test_ns_eval_scores_the_reconstruction(textured_run, tmp_path):
    command("ns-eval", "--load-config", textured_run / "config.yml", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 26
    assert (textured_run / "object.png").exists()


def test_ns_render_shows_moss_on_every_side(capture, swapped_run, tmp_path):
    options = "--split", "train", "--rendered-output-names", "rgb", "--image-format", "png"
    command("ns-render", "dataset", "--load-config", swapped_run / "config.yml", *options, cwd=tmp_path)
    reference, first = picture(capture / "reference.png"), inside(capture / "reference.png")
    renders = sorted((tmp_path / "renders/train/rgb").glob("*.png"))
    assert len(renders) >= 20 and psnr(picture(renders[0])[first], reference[first]) > 28
    for path in renders:
        seen = picture(path)[inside(capture / "images" / path.name)]
        assert (greenness(seen) > 0.04).float().mean() > 0.95, path.name
        assert seen.std(0).mean() == pytest.approx(float(reference[first].std(0).mean()), rel=0.45), path.name


def test_the_edited_views_are_saved_and_can_be_retouched(capture, swapped_run, tmp_path):
    folder = shutil.copytree(swapped_run / "edited_views" / "round_1", tmp_path / "views")
    assert len(list(folder.iterdir())) >= 5
    view = picture(folder / "view_00.png")
    view[70:82, 58:70] = torch.tensor([1.0, 0, 0])
    write_image(view, folder / "view_00.png")
    run = load_run(
        train("3dswap-gs", capture, tmp_path, "--load-dir", swapped_run, "--pipeline.edited-views", folder)
        / "config.yml"
    )
    assert psnr(run.scene.render(run.cameras[0]).rgb, view) > 35


def test_edits_chain_and_a_partial_one_stays_where_it_was_drawn(capture, swapped_run, tmp_path):
    saddle = picture(capture / "images" / "view_00.png")
    saddle[62:82, 54:74] = torch.tensor([0.8, 0.1, 0.1])
    write_image(saddle, tmp_path / "saddle.png")
    folder = train(
        "3dswap-gs", capture, tmp_path, "--load-dir", swapped_run, "--pipeline.reference", tmp_path / "saddle.png"
    )
    before, run = load_run(swapped_run).scene, load_run(folder)
    front = run.scene.render(run.cameras[0]).rgb
    assert psnr(front[65:79, 57:71], saddle[65:79, 57:71]) > 30
    changed = (front - before.render(run.cameras[0]).rgb).abs().amax(-1) > 2 / 255
    assert changed.sum() == changed[58:86, 50:78].sum()
    behind = min(run.cameras, key=lambda camera: camera.position @ run.cameras[0].position)
    assert psnr(run.scene.render(behind).rgb, before.render(behind).rgb) > 50


def test_a_swap_in_a_full_scene_leaves_the_background_alone(tmp_path):
    capture = tmp_path / "garden"
    write_demo_scene(capture, size=128, views=24, ground=True)
    first = train("texture-gs", capture, tmp_path, "--pipeline.object.masks", capture / "masks", steps=700)
    before, run = load_run(first).scene, load_run(train("3dswap-gs", capture, tmp_path, "--load-dir", first))
    for name, camera in ((view.name, view.camera) for view in run.capture.viewpoints):
        jug, after = picture(capture / "masks" / f"{name}.png")[..., 0], run.scene.render(camera)
        change = (after.rgb - before.render(camera).rgb).abs().amax(-1)
        assert change[erode(-after.mask, 3) > -0.5].max() <= 2 / 255, name
        ours, true = after.mask > 0.5, jug > 0.5
        assert (ours & true).sum() / (ours | true).sum() > 0.88, name
        assert (greenness(after.rgb)[erode(jug, 2) > 0.99] > 0.04).float().mean() > 0.93, name


def test_an_edit_shows_through_haze(scene):
    """A veil halves the object's mask, and must not bring the old paint back."""
    centre = scene.bound.means.mean(0)
    camera = Camera.look_at(centre + torch.tensor([1.0, 0, 0]), centre, focal=100.0, width=32, height=32)
    facing = torch.eye(3).roll(-1, 1)[None]
    veil = make_surfels(
        (centre + camera.position)[None] / 2, facing, torch.full((1, 2), 9.0), 0.6, torch.zeros(1, 3), 3
    )
    hazy = replace(scene, surfels=scene.surfels.join(veil), labels=torch.cat([scene.labels, torch.zeros(1)]))
    red = torch.tensor([1.0, 0, 0]).expand_as(scene.texture)
    drawn = hazy.wearing(red).render(camera)
    assert 0.3 < drawn.mask.max() < 0.5
    assert drawn.rgb[16, 16].tolist() == pytest.approx([0.4, 0, 0], abs=0.02)


def test_the_captured_look_outlasts_a_partial_edit(capture, textured_run, scene, tmp_path):
    saddle = picture(capture / "images" / "view_00.png")
    saddle[52:92, 44:84] = torch.tensor([0.8, 0.1, 0.1])
    write_image(saddle, tmp_path / "saddle.png")
    options = (
        "--load-dir",
        textured_run,
        "--pipeline.reference",
        tmp_path / "saddle.png",
        "--pipeline.geometry-steps",
        5,
    )
    run = load_run(train("3dswap-gs", capture, tmp_path, *options))
    assert 0.02 < run.scene.repainted.float().mean() < 0.5
    for camera in run.cameras[::6]:
        assert torch.equal(run.scene.unedited().render(camera).rgb, scene.render(camera).rgb)


def test_retexture_lays_a_material_in_a_new_run(textured_run, tmp_path):
    write_image(torch.tensor([0.8, 0.3, 0.1]) * (0.8 + 0.2 * torch.rand(90, 120, 1)), tmp_path / "clay.png")
    options = [
        "--load-config",
        textured_run / "config.yml",
        "--material",
        tmp_path / "clay.png",
        "--output-dir",
        tmp_path / "new",
    ]
    main(["retexture", *map(str, options)])
    run = load_run(tmp_path / "new")
    for camera in run.cameras[::5]:
        new, old = run.scene.render(camera), run.scene.unedited().render(camera)
        red = new.rgb[..., 0]
        on_blue, on_white = ((new.alpha > 0.99) & (sign * (old.rgb[..., 0] - 0.35) > 0) for sign in (-1, 1))
        assert (
            red[on_blue].mean() == pytest.approx(float(red[on_white].mean()), rel=0.15) and red[on_white].mean() > 0.35
        )
    with pytest.raises(SystemExit, match="already holds a run"):
        main(["retexture", *map(str, options)])


PEAK = """
import re, sys, pathlib, threedswap_ns as ts
from threedswap_ns.process import tune_process
tune_process()
ts.load(sys.argv[1], device="cpu").with_material(sys.argv[2]).save(sys.argv[3])
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_a_colour_and_its_finish_are_saved_and_can_be_changed(textured_run, tmp_path):
    gold = "--pipeline.material", "#ffd27d", "--pipeline.roughness", 0.3, "--pipeline.metallic", 1
    folder = train("3dswap-gs", None, tmp_path, "--load-dir", textured_run, *gold, steps=None)
    direct = ts.load(textured_run).with_material("#ffd27d", roughness=0.3, metallic=1)
    assert torch.equal(ts.load(folder).render("view_05")["rgb"], direct.render("view_05")["rgb"])
    main(["retexture", "--load-config", str(folder), "--roughness", "0.6", "--output-dir", str(tmp_path / "rough")])
    outputs = ts.load(tmp_path / "rough").render("view_05")
    on_object = outputs["object_mask"] > 0.99
    medians = [outputs[name][on_object].median() for name in ("roughness", "metallic")]
    assert medians == pytest.approx([0.6, 1], abs=0.01)


def test_a_material_on_a_4096_texture_fits_in_3_gb(capture, textured_run, scene, tmp_path):
    large = resized(scene.texture, 4096)
    load_run(textured_run).save(replace(scene, texture=large, captured=large), tmp_path / "large")
    peak = command("python", "-c", PEAK, tmp_path / "large", capture / "images/view_00.png", tmp_path / "new").stdout
    assert 1024 * int(peak) < 3e9


def test_a_missing_reference_is_one_line_before_training(capture, tmp_path):
    result = command(
        "ns-train", *train_arguments("3dswap-gs", capture, tmp_path, "--pipeline.reference", "lost.png"), check=False
    )
    assert result.returncode and "Traceback" not in result.stdout and not list(tmp_path.iterdir())
    assert "lost.png: No such file" in result.stdout.splitlines()[-1]


def test_help_loads_nothing_heavy():
    code = "import sys, nerfstudio.scripts.train; print([m for m in ('numba', 'diffusers', 'igl') if m in sys.modules])"
    assert command("python", "-c", code).stdout.splitlines()[-1] == "[]"


def test_the_sphere_map_is_selectable_and_keeps_a_loaded_run_s_geometry(capture, tmp_path, monkeypatch):
    monkeypatch.setitem(reconstruction.UNWRAPS, "sphere", partial(unwrap_sphere, steps=80))
    plain = train("texture-gs", capture, tmp_path / "plain", "--pipeline.model.uv", "none", steps=200)
    folder = train("texture-gs", capture, tmp_path, "--load-dir", plain, "--pipeline.model.uv", "sphere", steps=200)
    run = load_run(folder)
    assert run.scene.surface.charts.max() == 5
    assert psnr(run.scene.render(run.cameras[3]).rgb, picture(capture / "images" / "view_03.png")) > 22


def test_the_shape_may_follow_an_edit_but_stays_near_the_surface(capture, textured_run, scene, tmp_path):
    folder = train("3dswap-gs", capture, tmp_path, "--load-dir", textured_run, "--pipeline.geometry-steps", 40)
    moved = load_run(folder).scene.bound
    shifts = (moved.means - scene.bound.means).norm(dim=-1)
    assert 0 < shifts.max() < 4 * scene.bound.scales.exp().max()
