"""Run the commands that users type, and read what they write."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

from threedswap_ns.images import over, read_image
from threedswap_ns.run.folder import find_checkpoint, read_run, save_as_new_run

BIN = Path(sys.executable).parent


def command(name, *args, cwd=None, check=True, env=None):
    """Run an installed command with no terminal. Both of its streams are in `.stdout`."""
    result = subprocess.run(
        [BIN / name, *map(str, args)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def train_arguments(method, capture, output, *args, steps=400):
    """The run goes to `output`/run/`method`/0."""
    fixed = ["--output-dir", output, "--experiment-name", "run", "--timestamp", "0", "--vis", "tensorboard"]
    given = [*["--data", capture] * bool(capture), *["--max-num-iterations", steps] * bool(steps)]
    return [method, *map(str, [*given, *fixed, *args])]


def ns_train(method, *args):
    """In this process, which saves its start-up."""
    import tyro
    from nerfstudio.scripts.train import main
    from nerfstudio.utils import writer

    from threedswap_ns.plugin import methods

    # nerfstudio would go on writing to every earlier run's logs.
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()
    default = {"texture-gs": methods.texture_gs, "3dswap-gs": methods.swap_gs}[method].config
    arguments = [str(word) for word in args]
    main(tyro.cli(tyro.conf.FlagConversionOff[type(default)], default=copy.deepcopy(default), args=arguments))


def train(method, capture, output, *args, steps=400):
    """Returns the run's folder."""
    ns_train(*train_arguments(method, capture, output, *args, steps=steps))
    return Path(output) / "run" / method / "0"


class load_run:
    """A saved run, as the core reads it."""

    def __init__(self, folder):
        self.saved = read_run(find_checkpoint(folder), torch.device("cpu")).with_cameras()
        self.state, self.capture = self.saved.state, self.saved.capture
        self.scene, self.cameras = self.state.scene, self.capture.cameras

    def save(self, scene, folder, **settings):
        state = replace(self.state, scene=scene, source=None, settings=replace(self.state.settings, **settings))
        return save_as_new_run(replace(self.saved, state=state), folder)


def picture(path):
    return over(read_image(path, "picture"), 0.0)


def psnr(a, b):
    return float(-10 * (a - b).square().mean().log10())
