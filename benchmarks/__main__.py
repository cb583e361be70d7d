"""Ours and the peers, side by side in one run. docs/benchmarks.md says what each figure is."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import torch
import tyro
from rich.console import Console
from rich.table import Table

from benchmarks import commands, gpu, release, rendering, runs, swaps, training_step
from benchmarks.diffusion_cost import edit_cost
from benchmarks.timing import Results
from benchmarks.viewer import time_viewer
from threedswap_ns.process import tune_process
from threedswap_ns.training.settings import Settings

Part = Literal[
    "render",
    "scaling",
    "step",
    "start-up",
    "diffusion",
    "dtu65",
    "bear",
    "garden",
    "stone_horse",
    "ablations",
    "release",
    "threads",
    "cuda",
]
_EDITS = {
    "bear": ("moss", (15, 125, 440, 360)),
    "garden": ("moss", (70, 210, 460, 450)),
    "stone_horse": ("rust", (100, 0, 420, 350)),
}
"""Each scene's reference, and a box round the object in its photo."""


def _box(name: str) -> tuple[object, ...]:
    return ("--pipeline.object.box", "frame_00001", *_EDITS[name][1]) if name in _EDITS else ()


@dataclass
class Benchmarks:
    data: Path
    """Holds scenes/, references/ and materials/."""
    json: Path
    opensplat: Path | None = None
    """OpenSplat's CPU build."""
    release: Path | None = None
    """A checkout of an earlier release, to train beside."""
    only: tuple[Part, ...] = get_args(Part)
    """All of them take about an hour and a half on two cores."""
    work: Path | None = None
    """Keeps the trained runs, which a later benchmark then uses again with their recorded times."""

    def _dtu(self, work: Path) -> Results:
        config, results = runs.trained(work, "dtu65", "texture-gs", self.data / "scenes/dtu65")
        return results | runs.quality("dtu65", config) | runs.frame_rate(config)

    def _swapped(self, work: Path, name: str) -> Results:
        capture, references = self.data / "scenes" / name, self.data / "references"
        material = _EDITS[name][0]
        config, results = runs.trained(work, name, "texture-gs", capture, *_box(name))
        reference = references / f"{name}_{material}.png"
        swap = "--load-dir", config.parent, "--pipeline.reference", reference, "--pipeline.editor", "exemplar"
        swapped, timed = runs.trained(work, f"{name}_swap", "3dswap-gs", capture, *swap)
        results |= timed | runs.quality(name, config) | runs.sphere_map(name, config)
        results |= swaps.fidelity(name, config, swapped, reference, references / f"{name}_mask.png")
        bricks = self.data / "materials/bricks.jpg"
        results |= commands.from_a_run(name, config, capture, bricks)
        return results | {f"{name}_{key}": value for key, value in time_viewer(config, bricks).items()}

    def _beside_release(self, work: Path) -> Results:
        if self.release is None:
            return {"train_vs_release": "unavailable: no --release"}
        results: Results = {}
        for name in ("bear", "garden", "dtu65"):
            edits = {"material": self.data / "materials/bricks.jpg"}
            if name in _EDITS:
                edits["reference"] = self.data / f"references/{name}_{_EDITS[name][0]}.png"
            results |= release.beside_release(self.release, work, self.data / "scenes" / name, _box(name), edits)
        box = "frame_00001", *_EDITS["bear"][1]
        rough = runs.first_material(self.data / "scenes/bear", box, self.data / "materials/bricks.jpg")
        return results | {"bear_first_material_s": rough, "train_vs_release": results["bear_train_vs_release"]}

    def _ablations(self, work: Path) -> Results:
        results: Results = {}
        few = "--pipeline.model.most-object-surfels", Settings.most_object_surfels // 20
        plain = "--pipeline.model.uv", "none"
        for scene, variant, options in (("dtu65", "plain", plain), ("dtu65", "few", few), ("bear", "plain", plain)):
            name = f"{scene}_{variant}"
            results |= runs.quality(
                name, runs.trained(work, name, "texture-gs", self.data / "scenes" / scene, *options)[0]
            )
        return results

    def run(self, work: Path) -> Results:
        parts: dict[str, Callable[[], Results]] = {
            "render": rendering.beside_mitsuba,
            "scaling": rendering.scaling,
            "step": lambda: training_step.beside_opensplat(self.data / "scenes/bear", self.opensplat),
            "start-up": commands.start_up,
            "diffusion": lambda: dict(edit_cost()),
            "dtu65": lambda: self._dtu(work),
            **{name: partial(self._swapped, work, name) for name in _EDITS},
            "ablations": lambda: self._ablations(work),
            "release": lambda: self._beside_release(work),
            "threads": lambda: runs.on_one_thread(work, self.data / "scenes/bear", *_box("bear")),
            "cuda": gpu.cuda_results if torch.cuda.is_available() else dict,
        }
        results: Results = {}
        for part in self.only:
            results |= parts[part]()
            self.json.write_text(json.dumps(results, indent=1))
        return results


def main() -> None:
    benchmarks = tyro.cli(Benchmarks, description=__doc__)
    benchmarks.data = benchmarks.data.resolve()
    tune_process()
    with tempfile.TemporaryDirectory() as temporary:
        results = benchmarks.run((benchmarks.work or Path(temporary)).resolve())
    table = Table("Measure", "Value")
    for name, value in results.items():
        table.add_row(name, f"{value:.4g}" if isinstance(value, float) else str(value))
    Console(markup=False).print(table)


if __name__ == "__main__":
    main()
