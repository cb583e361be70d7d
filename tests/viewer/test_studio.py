"""The panel's history and its part in training, without a browser."""

import sys
from unittest.mock import Mock

import pytest
import torch
from nerfstudio.configs.base_config import ViewerConfig

from tests.viewer.browser import until
from threedswap_ns.capture.capture import Capture
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.lift import ObjectMask
from threedswap_ns.plugin.config import RunConfig
from threedswap_ns.progress import silent
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.training.job import Job, Order
from threedswap_ns.training.options import ObjectOptions, SwapOptions
from threedswap_ns.viewer.history import History
from threedswap_ns.viewer.material_tab import LiveMaterial
from threedswap_ns.viewer.studio import Studio
from threedswap_ns.viewer.subject import Subject


def shades(scene, count):
    return [scene.wearing(torch.full_like(scene.texture, index / count)) for index in range(count)]


def test_an_edit_after_undo_drops_the_redo(scene):
    history, (first, second, third) = History(), shades(scene, 3)
    history.push(first)
    history.push(second)
    history.undo()
    assert history.current.scene.texture is first.texture and history.can_redo
    history.push(third)
    assert not history.can_redo
    history.undo()
    history.undo()
    history.undo()
    assert history.current.scene is None and not history.can_undo
    history.redo()
    history.redo()
    assert history.current.scene.texture is third.texture


def test_steps_with_one_key_are_one_step(scene):
    history, key = History(), object()
    for name, shade, shared in zip("abc", shades(scene, 3), (None, key, key), strict=True):
        history.push(shade, name, shared)
    assert history.current.edits == ("a", "c")
    history.undo()
    assert history.current.edits == ("a",)


def test_old_steps_give_way_but_the_run_itself_never_does(scene):
    surfels = sum(value.nbytes for value in vars(scene.surfels).values())
    history, steps, seen = History(surfels + 4 * scene.texture.nbytes), shades(scene, 9), []
    for step in steps:
        history.push(step)
    while history.can_undo:
        seen.append(float(history.current.scene.texture.max()))
        history.undo()
    assert seen == [float(step.texture.max()) for step in steps[:-5:-1]] and history.current.scene is None


def test_training_takes_up_an_object_chosen_while_it_runs(capture, scene):
    job, steps = Job(Capture.read(capture, torch.device("cpu")), None, Order(settings={"steps": 200})), 0
    while not job.finished:
        if steps == 100:
            lower = (torch.arange(128) > 64)[:, None]
            job.choose_object([ObjectMask(photo.camera, photo.alpha * lower) for photo in job.capture.photos])
        job.step(silent)
        steps += 1
    assert steps == 200
    assert job.scene().bound.means[:, 2].quantile(0.95) < scene.bound.means[:, 2].quantile(0.75)


def test_a_material_goes_on_a_rough_object_early_and_then_on_the_real_one(capture, tmp_path):
    job, listener = (
        Job(Capture.read(capture, torch.device("cpu")), None, Order(settings={"steps": 300}), tmp_path),
        Mock(),
    )
    subject = Subject(SavedRun(job.state(), job.capture), job, SwapOptions(), ObjectOptions())
    studio, green = Studio(subject, listener, training=True), torch.tensor([0.1, 0.8, 0.1]).repeat(64, 64, 1)

    def shows_green():
        until(lambda: not studio.worker.tasks)
        listener.failed.assert_not_called()
        photo = job.capture.photos[0]
        rgb = studio.shown().render(photo.camera).rgb[photo.alpha > 0.5]
        return (rgb[:, 1] > 2 * rgb[:, 0]).float().mean() > 0.85

    studio.worker.start()
    assert not studio.takes_material
    while not (tmp_path / "object.png").exists():
        job.step(silent)
    assert studio.takes_material and not job.textured and not shows_green()
    LiveMaterial(studio, Material(green)).lay(MaterialParameters())
    assert shows_green() and not studio.has_texture
    with pytest.raises(UserError, match="no texture yet"):
        studio.textured()
    while not job.textured:
        job.step(silent)
    studio.leave_draft()
    assert shows_green() and studio.textured().uv_maps is job.scene().uv_maps
    job.run()
    studio.end_training()
    assert shows_green() and studio.textured().surface is job.scene().surface
    studio.worker.stop()


def test_what_the_viewer_is_given_is_not_changed_by_later_steps(capture):
    job, kept = Job(Capture.read(capture, torch.device("cpu")), None, Order(settings={"steps": 20})), []
    while not job.finished:
        job.step(silent)
        scene = job.scene()
        tensors = [*vars(scene.surfels).values(), getattr(scene, "texture", scene.labels)]
        kept += [(tensor, tensor.clone()) for tensor in tensors]
    assert all(torch.equal(*pair) for pair in kept) and not torch.equal(kept[0][0], kept[7][0])


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        ([], "127.0.0.1"),
        (["--viewer.websocket-host", "0.0.0.0"], "0.0.0.0"),
        (["--viewer.websocket_host=0.0.0.0"], "0.0.0.0"),
    ],
)
def test_every_interface_is_used_only_when_it_is_typed(monkeypatch, typed, host):
    monkeypatch.setattr(sys, "argv", ["ns-viewer", *typed])
    config = RunConfig()
    config.viewer = ViewerConfig()
    assert config.viewer.websocket_host == host
