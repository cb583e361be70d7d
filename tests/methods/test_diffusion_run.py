"""The diffusion editor in a whole run, on the miniature."""

from pathlib import Path

import torch

from tests.tools import load_run, picture, psnr, train
from threedswap_ns.commands.demo_scene import demo_camera, photograph
from threedswap_ns.commands.main import main
from threedswap_ns.images import write_image

MINIATURE = Path(__file__).parents[1] / "fixtures" / "miniature"
PROMPT = "red and white stripes"


def models(prefix, **settings):
    settings |= {"model": MINIATURE, "controlnet": MINIATURE / "controlnet", "clip": MINIATURE / "clip"}
    return [str(word) for name, value in settings.items() for word in (f"{prefix}.{name}".replace("_", "-"), value)]


def stripes(points):
    red = (points[:, 2:] * 18).sin() > 0
    return torch.where(red, torch.tensor([0.85, 0.1, 0.1]), torch.tensor([0.95, 0.95, 0.95]))


def test_a_reference_s_pattern_reaches_the_unseen_side(capture, textured_run, tmp_path):
    write_image(torch.cat(photograph(demo_camera(0, 0.25, 128), stripes, False), -1), tmp_path / "striped.png")
    options = "--pipeline.editor", "diffusion", "--pipeline.prompt", PROMPT, "--pipeline.key-views", 6
    options += "--pipeline.reference", tmp_path / "striped.png", "--load-dir", textured_run
    folder = train(
        "3dswap-gs", capture, tmp_path, *options, *models("--pipeline.diffusion", diffusion_steps=10, tuning_steps=10)
    )
    run = load_run(folder)
    assert [len(list(path.iterdir())) for path in sorted((folder / "edited_views").iterdir())] == [6, 6]
    assert psnr(run.scene.render(run.cameras[0]).rgb, picture(tmp_path / "striped.png")) > 24
    behind = run.scene.render(min(run.cameras, key=lambda camera: camera.position @ run.cameras[0].position))
    red, green, blue = behind.rgb[behind.alpha > 0.99].T
    assert 0.2 < (red - green > 0.25).float().mean() < 0.85 and ((blue > red) & (red < 0.4)).float().mean() < 0.05


def test_a_candidate_can_be_passed_back_as_the_reference(capture, textured_run, tmp_path):
    options = ["--load-config", textured_run / "config.yml", "--prompt", PROMPT, "--output-dir", tmp_path, "--count", 2]
    main(["candidates", *map(str, options), "--view", "view_00", *models("--diffusion", diffusion_steps=10)])
    best = picture(tmp_path / "candidate_1.png")
    assert (tmp_path / "candidates.png").exists() and (best[..., 0] - best[..., 1] > 0.25).float().mean() > 0.04
    folder = train(
        "3dswap-gs", capture, tmp_path, "--load-dir", textured_run, "--pipeline.reference", tmp_path / "candidate_1.png"
    )
    run = load_run(folder)
    assert psnr(run.scene.render(run.cameras[0]).rgb, best) > 26
