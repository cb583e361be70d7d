"""One short swap, and ways to break into it."""

from contextlib import contextmanager

import pytest
import torch

from tests.tools import load_run, psnr, train
from threedswap_ns.terminal.display import Display

STEPS = 100


def options(capture):
    return ["--pipeline.object.masks", capture / "masks", "--pipeline.key-views", 3, "--pipeline.editor", "exemplar"]


def swap(capture, output, *args):
    return train("3dswap-gs", capture, output, *options(capture), *args, steps=STEPS)


def saved(run):
    """The state in a run's only checkpoint."""
    (path,) = (run / "nerfstudio_models").iterdir()
    return torch.load(path, weights_only=True)["pipeline"]


def quality(folder):
    """The mean PSNR of the reconstruction, on its photos."""
    run = load_run(folder)
    photos = run.capture.photos
    return sum(psnr(run.scene.unedited().render(photo.camera).rgb, photo.rgb) for photo in photos) / len(photos)


@contextmanager
def watching(activity=None, fraction=0.0, action=None):
    """Lists what a run reports, and calls `action` once, when an activity that starts so reaches that fraction."""
    seen, waiting = [], [action]

    def report(self, doing, done):
        seen.append(doing)
        if activity and waiting and doing.startswith(activity) and done >= fraction:
            waiting.pop()()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Display, "__call__", report)
        yield seen
