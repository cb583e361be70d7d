import shutil
from types import SimpleNamespace

import pytest
import torch.nn.functional as F
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.scripts.viewer import run_viewer
from nerfstudio.utils.eval_utils import eval_setup
from playwright.sync_api import sync_playwright

from tests.tools import load_run, psnr
from tests.viewer.browser import Tab, free_port, until

_QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH. `make test` installs it."
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=[*_QUIET, "--enable-unsafe-swiftshader"])
        yield chromium
        chromium.close()


class Session(Tab):
    """A browser on a viewer in this process."""

    def __init__(self, browser, pipeline):
        self.panel, self.viewer = pipeline.panel.panel, pipeline.panel.viewer
        self.studio = self.panel.studio
        super().__init__(browser, self.viewer.viser_server.get_port())

    def camera(self):
        return self.panel.window.camera_of(*self.viewer.viser_server.get_clients().values())

    def draws(self, scene):
        """Wait until the browser shows this scene, and return its pixels.

        A small mark hardly changes a mean error, so the frame from before it would pass: no part may be far off either.
        """

        def alike(image):
            pair = (each.permute(2, 0, 1) for each in (image, scene.render(self.camera()).rgb.clamp(0, 1)))
            shown, drawn = (F.adaptive_avg_pool2d(each, 96) for each in pair)
            return psnr(shown, drawn) > 33 and F.avg_pool2d(shown - drawn, 2, 1).abs().max() < 0.2

        return self.shows(alike)

    def edited(self, action):
        """Do something, wait until the browser shows the scene that it makes, and return its pixels."""
        before = self.studio.scene
        action()
        until(lambda: self.studio.scene is not before and not self.studio.worker.tasks)
        return self.draws(self.studio.scene)

    def close(self):
        self.page.close()
        self.studio.worker.stop()
        until(lambda: not self.viewer.render_statemachines)
        self.viewer.viser_server.stop()


class _Started(Exception):
    pass


def _started(_):
    raise _Started


@pytest.fixture(scope="module")
def own_run(textured_run, tmp_path_factory):
    """A copy of the shared run, because the panel saves beside it."""
    run = load_run(textured_run)
    return run.save(run.scene, tmp_path_factory.mktemp("runs") / "jug", steps=50).parent


@pytest.fixture(scope="module")
def _viewing(browser, own_run):
    """What `ns-viewer` does, up to its endless wait."""
    config, pipeline, *_ = eval_setup(own_run / "config.yml")
    config.vis, config.viewer = "viewer", ViewerConfig(websocket_host="127.0.0.1", websocket_port=free_port())
    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Started):
        patch.setattr(run_viewer, "time", SimpleNamespace(sleep=_started))
        run_viewer._start_viewer(config, pipeline, 0)
    session = Session(browser, pipeline)
    yield session
    session.close()


@pytest.fixture
def session(_viewing):
    """On the run's own scene, seen from its first photo."""
    studio = _viewing.studio
    studio.worker.cancel()
    until(lambda: not studio.worker.tasks)
    studio.history, studio.proposal, studio.view = type(studio.history)(), None, "After"
    _viewing.panel.said("")
    _viewing.panel.changed()
    _viewing.start = _viewing.draws(studio.scene)
    return _viewing
