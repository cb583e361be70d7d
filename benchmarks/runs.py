"""Train with default settings through `ns-train`, and measure the result."""

import itertools
import json
import re
import statistics
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nerfstudio.utils.eval_utils import eval_setup

from benchmarks.loading import load_run
from benchmarks.processes import run_command
from benchmarks.timing import Results, median_seconds
from threedswap_ns.capture.capture import Capture
from threedswap_ns.progress import silent
from threedswap_ns.texture.maps import read_material
from threedswap_ns.texture.material import lay_material
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.training.job import Job, Order
from threedswap_ns.training.options import ObjectOptions
from threedswap_ns.uv.binding import gutter_for
from threedswap_ns.uv.quality import report
from threedswap_ns.uv.sphere import unwrap_sphere


def trained(
    work: Path, name: str, method: str, capture: Path, *args: object, env: Mapping[str, str] | None = None
) -> tuple[Path, Results]:
    """A run's config.yml, with the time of each stage and the peak memory. A run already in `work` is used again."""
    folder = work / name / method / "0"
    record = folder / "benchmark.json"
    if not record.exists():
        place = "--output-dir", work, "--experiment-name", name, "--timestamp", "0"
        finished = run_command("ns-train", method, "--data", capture, *place, *args, env=env)
        starts = [
            (moment, found[1]) for moment, line in finished.lines if (found := re.match(r"\[ ?\d+:\d\d\] (\w+)", line))
        ]
        stages: Counter[str] = Counter()
        for (began, stage), (ended, _) in itertools.pairwise([(0.0, "start"), *starts, (finished.seconds, "")]):
            stages[f"{name}_stage_{stage.lower()}_s"] += ended - began  # type: ignore[assignment]
        pictured = {f"{name}_object_png_s": moment for moment, line in reversed(finished.lines) if "object.png" in line}
        record.write_text(json.dumps(finished.as_results(f"{name}_train") | stages | pictured))
    return folder / "config.yml", json.loads(record.read_text())


def first_material(capture: Path, box: tuple[str, float, float, float, float] | None, material: Path) -> float:
    """The seconds from `object.png` until the rough object wears a material, as it does in the viewer."""
    job = Job(Capture.read(capture, torch.device("cpu")), None, Order(object=ObjectOptions(box=box)))
    while (draft := job.draft) is None:
        job.step(silent)
    start = time.perf_counter()
    lay_material(draft(), read_material(material), MaterialParameters())
    return time.perf_counter() - start


def on_one_thread(work: Path, capture: Path, *args: object) -> Results:
    """Each stage's time on one thread and on two, and the serial share that Amdahl's law gives for them."""
    results: Results = {}
    for threads in "12":
        env = {"OMP_NUM_THREADS": threads, "NUMBA_NUM_THREADS": threads}
        results |= trained(work, f"threads_{threads}", "texture-gs", capture, *args, env=env)[1]
    return results | {"serial_share": 2 * float(results["threads_2_train_s"]) / float(results["threads_1_train_s"]) - 1}


def quality(name: str, config: Path) -> Results:
    """PSNR on the held-out photos, as `ns-eval` gives it, and the UV map's measures."""
    pipeline = eval_setup(config)[1]
    results: Results = {f"{name}_psnr": pipeline.get_average_eval_image_metrics()["psnr"]}
    scene = load_run(config).state.scene
    results[f"{name}_surfels"] = len(scene.surfels)
    if isinstance(scene, Scene):
        results |= {f"{name}_uv_{measure}": value for measure, value in report(scene.surface).items()}
    return results


def sphere_map(name: str, config: Path) -> Results:
    """The measures of Texture-GS's own map, learned on a run's mesh."""
    scene, start = load_run(config).state.textured(), time.perf_counter()
    surface, _ = unwrap_sphere(scene.surface, scene.texels.width, gutter_for(scene.surface), silent)
    measures = report(surface) | {"s": time.perf_counter() - start}
    return {f"{name}_sphere_{measure}": value for measure, value in measures.items()}


def frame_rate(config: Path) -> Results:
    """Through the Model, with all its outputs, on the held-out cameras. Plain is the same surfels, untextured."""
    pipeline: Any = eval_setup(config)[1]
    model, cameras = pipeline.model, pipeline.datamanager.eval_dataset.cameras

    def draw(scene: PlainScene, index: int) -> None:
        model.source = lambda: scene
        model.get_outputs_for_camera(cameras[index : index + 1])

    scenes = model.source(), model.source().plain()
    times = [median_seconds(*(partial(draw, scene, index) for scene in scenes)) for index in range(len(cameras))]
    textured, plain = (statistics.mean(column) for column in zip(*times, strict=True))
    return {"dtu_fps": 1 / textured, "dtu_plain_fps": 1 / plain, "textured_vs_plain": plain / textured}
