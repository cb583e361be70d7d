"""Which photos are held out."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from threedswap_ns.capture.options import CaptureOptions
from threedswap_ns.errors import UserError, check_range


def _held_out(paths: Sequence[Path], options: CaptureOptions) -> set[Path]:
    if options.eval_mode == "interval":
        check_range("The interval between held-out photos", options.eval_interval, 1)
        return set(paths[:: options.eval_interval])
    if options.eval_mode == "filename":
        if stray := next((path for path in paths if "train" not in path.name and "eval" not in path.name), None):
            raise UserError(f"The split is by file name, but {stray.name} has neither train nor eval in its name.")
        return {path for path in paths if "train" not in path.name}
    check_range("The fraction of photos to train on", options.train_split_fraction, 0, 1)
    rows = np.linspace(0, len(paths) - 1, math.ceil(len(paths) * options.train_split_fraction), dtype=int)
    return set(paths) - {paths[row] for row in rows}


def split(paths: Sequence[Path], given: Mapping[str, set[Path]], options: CaptureOptions) -> dict[str, set[Path]]:
    """The photos of train, val and test. `given` is those that the capture itself names."""
    if given:
        val, test = (given.get(a) or given.get(b) or set() for a, b in (("val", "test"), ("test", "val")))
        return {"train": given.get("train") or set(paths) - val - test, "val": val, "test": test}
    if options.eval_mode == "all":
        return {name: set(paths) for name in ("train", "val", "test")}
    held_out = _held_out(paths, options)
    return {"train": set(paths) - held_out, "val": held_out, "test": held_out}
