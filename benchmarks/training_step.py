"""A whole training step from a capture's sparse points, beside OpenSplat's CPU build."""

import itertools
import statistics
from pathlib import Path

import torch

from benchmarks.processes import run_command
from benchmarks.timing import Results, median_seconds
from threedswap_ns.capture.capture import Capture
from threedswap_ns.geometry.fit import GROW_UNTIL, GeometryFit
from threedswap_ns.geometry.seeds import surfels_at
from threedswap_ns.training.images import TrainingImages

_STEPS = 24


def beside_opensplat(capture: Path, binary: Path | None) -> Results:
    """Ours is a step from late in the schedule: full size, all harmonics, every loss, and the optimiser."""
    data = Capture.read(capture, torch.device("cpu"))
    photos, cloud, images = data.photos, data.sparse_points(), TrainingImages(data, 0)
    assert cloud is not None
    surfels = surfels_at(*cloud, 1e-4, 3)
    fit = GeometryFit(surfels, torch.zeros(len(surfels)), [p.camera for p in photos], 10**6, len(surfels))
    steps = itertools.count(int(GROW_UNTIL * fit.steps) + 1)

    def step() -> None:
        number = next(steps)
        fit.step(images.next(number), number)

    seconds = median_seconds(step, repeats=_STEPS)[0]
    if binary is None:
        return {"step_ms": 1e3 * seconds, "step_vs_opensplat": "unavailable: no --opensplat"}
    lines = run_command(binary.resolve(), capture, "--cpu", "--num-iters", _STEPS + 3, "--num-downscales", 0).lines
    moments = [moment for moment, line in lines if line.startswith("Step ")][2:]
    theirs = statistics.median(later - earlier for earlier, later in itertools.pairwise(moments))
    return {"step_ms": 1e3 * seconds, "opensplat_step_ms": 1e3 * theirs, "step_vs_opensplat": theirs / seconds}
