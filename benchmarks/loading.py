"""Open a run to measure it."""

import math
import statistics
from pathlib import Path

from benchmarks.timing import Results
from threedswap_ns.run.folder import find_checkpoint, read_run
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.training.device import choose_device


def load_run(config: Path) -> SavedRun:
    return read_run(find_checkpoint(config), choose_device()).with_cameras()


def held_out_psnr(name: str, config: Path) -> Results:
    """Over the whole photos, and where the run's object is."""
    run, scores = load_run(config), []
    for photo in run.reopened().capture.held_out:
        picture = run.state.shown().unedited().render(photo.camera)
        errors = (picture.rgb.clamp(0, 1) - photo.rgb).square()
        scores.append([-10 * math.log10(part.mean()) for part in (errors, errors[picture.mask > 0.5])])
    whole, on_object = map(statistics.mean, zip(*scores, strict=True))
    return {f"{name}_photos_psnr": whole, f"{name}_object_psnr": on_object}
