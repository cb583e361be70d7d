"""From the photos to a swap, beside an earlier release on the same machine."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import runs
from benchmarks.loading import held_out_psnr
from benchmarks.processes import run_command
from benchmarks.timing import Results


def _timed(
    work: Path, name: str, capture: Path, options: Sequence[object], edits: dict[str, Path], env: dict[str, str]
) -> Results:
    config, results = runs.trained(work, name, "texture-gs", capture, *options, env=env)
    if reference := edits.get("reference"):
        swap = "--load-dir", config.parent, "--pipeline.reference", reference
        results |= runs.trained(work, f"{name}_swap", "3dswap-gs", capture, *swap, env=env)[1]
    lay = "--load-config", config, "--material", edits["material"], "--output-dir", work / f"{name}_retextured"
    results |= run_command("threedswap", "retexture", *lay, env=env).as_results(f"{name}_retexture")
    return results | held_out_psnr(name, config)


def beside_release(
    release: Path, work: Path, capture: Path, options: Sequence[object], edits: dict[str, Path]
) -> Results:
    """`release` is a checkout. `edits` has a `material`, and may have a `reference`."""
    name, old = capture.name, f"{capture.name}_release"
    results = _timed(work, old, capture, options, edits, {"PYTHONPATH": str(release.resolve())})
    results |= _timed(work, name, capture, options, edits, {})
    for ratio, ours, theirs in (
        ("train", "train_s", "train_s"),
        ("object_png", "object_png_s", "train_s"),
        ("swap", "swap_train_s", "swap_train_s"),
        ("retexture", "retexture_s", "retexture_s"),
    ):
        if f"{name}_{ours}" in results:
            results[f"{name}_{ratio}_vs_release"] = float(results[f"{old}_{theirs}"]) / float(results[f"{name}_{ours}"])
    return results
