"""One small capture and its runs, made once and shared. No test changes them."""

import logging
import os

import pytest

from tests.tools import command, load_run, train_arguments
from threedswap_ns.commands.demo_scene import write_demo_scene
from threedswap_ns.progress import log


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Let the tests see a GPU, as `make test-gpu` does.")


def pytest_configure(config):
    """Most tests expect the CPU's budgets and its exactly repeatable runs, in this process and in those they start."""
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.fixture
def said(caplog):
    """Gives what the core has said since it was last asked."""

    def take():
        text = caplog.text
        caplog.clear()
        return text

    log.addHandler(caplog.handler)
    with pytest.MonkeyPatch.context() as patch, caplog.at_level(logging.INFO, log.name):
        patch.setattr(log, "propagate", False)
        yield take
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """A white and blue jug on nothing, with a mossy reference.png of view_00."""
    folder = tmp_path_factory.mktemp("jug")
    write_demo_scene(folder, size=128, views=24)
    return folder


@pytest.fixture(scope="session")
def textured_run(capture, tmp_path_factory):
    output = tmp_path_factory.mktemp("textured")
    command("ns-train", *train_arguments("texture-gs", capture, output))
    return output / "run" / "texture-gs" / "0"


@pytest.fixture(scope="session")
def scene(textured_run):
    return load_run(textured_run).scene
