"""A run saved by the first release. Every later release must open it, so its files are never written again."""

import shutil
from pathlib import Path

import pytest
import torch
from nerfstudio.utils.eval_utils import eval_setup

import threedswap_ns as ts
from tests.captures.tools import files_of
from tests.safety.tools import saved, watching
from tests.tools import load_run, picture, psnr, train

FIXTURE = Path(__file__).parents[1] / "fixtures/run_v1"


@pytest.fixture
def old(tmp_path, monkeypatch):
    """Its options name the capture and the run relative to its own folder."""
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "run_v1"))
    return Path.cwd()


def test_it_looks_as_it_did(old):
    assert saved(old)["format"] == 1
    run = load_run(old)
    for name, scene in (("edited", run.scene), ("unedited", run.scene.unedited())):
        assert psnr(scene.render(run.cameras[1]).rgb.clamp(0, 1), picture(old / f"{name}.png")) > 40


def test_nerfstudios_commands_open_it(old):
    pipeline = eval_setup(old / "config.yml")[1]
    outputs = pipeline.model.get_outputs_for_camera(pipeline.datamanager.train_dataset.cameras[1:2])
    assert psnr(outputs["rgb"].cpu(), picture(old / "edited.png")) > 40


def test_a_swap_builds_on_it(old, tmp_path):
    material = "--pipeline.material", old / "capture/images/view_00.png", "--pipeline.editor", "exemplar"
    before = saved(old)["scene"]
    after = saved(train("3dswap-gs", "capture", tmp_path, "--load-dir", old, *material, steps=None))["scene"]
    assert torch.equal(after["captured"], before["captured"])
    assert psnr(after["texture"], before["texture"]) < 20


def test_saved_anew_it_needs_its_capture_no_more(old, tmp_path):
    before = files_of(old)
    ts.load(old).save(tmp_path / "new")
    assert files_of(old) == before
    shutil.rmtree(old / "capture")
    assert psnr(ts.load(tmp_path / "new").render("view_01")["rgb"].cpu(), picture(old / "edited.png")) > 40


def test_without_its_capture_it_still_exports_takes_a_material_and_renders(old, tmp_path):
    capture = shutil.move(old / "capture", tmp_path / "elsewhere")
    ts.load(old).export(tmp_path / "jug.glb")
    config = ts.load(old).with_material(capture / "reference.png").save(tmp_path / "new")
    pipeline = eval_setup(config)[1]
    assert pipeline.model.get_outputs(pipeline.datamanager.train_dataset.cameras[:1])["object_mask"].mean() > 0.1
    found = ts.load(config, data=capture).unedited().render("view_01")
    assert psnr(found["rgb"].cpu(), picture(old / "unedited.png")) > 40


def test_another_capture_does_not_pass_as_its_own(old, floor):
    with pytest.raises(ts.UserError, match="another capture"):
        ts.load(old, data=floor)


@pytest.mark.parametrize("stage", ["geometry", "texture"])
def test_one_that_was_stopped_goes_on(old, tmp_path, stage):
    stopped = old / f"stopped_in_{stage}"
    begun, before = saved(stopped)["reconstruction"], files_of(stopped)
    with watching() as seen:
        run = load_run(train("3dswap-gs", old / "capture", tmp_path, "--load-dir", stopped, steps=None))
    assert sum(activity.endswith(": fitting") for activity in seen) == begun["steps"] - begun["step"]
    assert psnr(run.scene.unedited().render(run.cameras[1]).rgb, picture(old / "unedited.png")) > 23
    assert run.scene.edited and len(run.scene.texture) == 96 and files_of(stopped) == before
