"""However a run is stopped, --load-dir carries on from where it was."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
from nerfstudio.utils.eval_utils import eval_setup

from tests.captures.tools import files_of
from tests.safety.tools import STEPS, options, quality, saved, swap, watching
from tests.tools import BIN, load_run, ns_train, psnr, train_arguments
from threedswap_ns.commands.main import main

CTRL_C, KILL = (partial(signal.raise_signal, number) for number in (signal.SIGINT, signal.SIGTERM))


def assert_as_good(run, unbroken):
    assert quality(run) == pytest.approx(quality(unbroken), abs=0.3)
    scene = saved(run)["scene"]
    assert psnr(scene["texture"], scene["captured"]) < 20


def test_the_same_seed_gives_the_same_result(floor, unbroken, tmp_path):
    again, first = saved(swap(floor, tmp_path))["scene"], saved(unbroken)["scene"]
    assert torch.equal(again["texture"], first["texture"])
    torch.testing.assert_close(again["surfels"], first["surfels"], rtol=0, atol=0)


def test_stopping_in_every_stage(floor, unbroken, tmp_path):
    run, load, steps = tmp_path / "run/3dswap-gs/0", [], []
    for activity, fraction, stop in [
        ("Geometry", 0.45, CTRL_C),
        ("Baking", 0, KILL),
        ("Texture", 0.75, CTRL_C),
        ("Finding the light", 0, CTRL_C),
        ("Swap: fitting", 0, CTRL_C),
    ]:
        with watching(activity, fraction, stop), pytest.raises(SystemExit, match=r"^Stopped.* --load-dir .*_models"):
            swap(floor, tmp_path, *load)
        load = ["--load-dir", run / "nerfstudio_models"]
        steps.append((saved(run)["fitting"] or {}).get("step"))
    assert steps[0] >= 0.45 * STEPS and steps[:3] == sorted(steps[:3]) and steps[3:] == [STEPS, None]
    with watching() as seen:
        swap(floor, tmp_path, *load)
    assert not any(activity.startswith(("Geometry", "Texture")) for activity in seen)
    assert_as_good(run, unbroken)
    with pytest.raises(SystemExit, match="is finished"):
        swap(floor, tmp_path, *load)


def test_kill_9_and_then_a_full_disk(floor, unbroken, tmp_path):
    arguments = train_arguments("3dswap-gs", floor, tmp_path, *options(floor), "--steps-per-save", 1, steps=STEPS)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([BIN / "ns-train", *arguments], text=True, env=environment, **pipes) as process:
        next(line for line in process.stdout if "Texture: fitting" in line)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    killed = tmp_path / "run/3dswap-gs/0"
    before, limits = files_of(killed), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))

    full = tmp_path / "full/run/3dswap-gs/0"
    try:
        with watching("Texture", 0.85, fill_the_disk), pytest.raises(SystemExit, match=r"Cannot write .* --load-dir"):
            swap(floor, tmp_path / "full", "--load-dir", killed, "--steps-per-save", 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved(full)["fitting"]["step"] > 0.7 * STEPS
    assert not list(full.glob(".*"))
    assert_as_good(swap(floor, tmp_path / "last", "--load-dir", full), unbroken)
    assert files_of(killed) == before


def test_a_stopped_swap_is_not_passed_off_as_done_and_goes_on_as_advised(floor, unbroken, tmp_path):
    with watching("Swap: fitting", 0, CTRL_C), pytest.raises(SystemExit, match="Stopped"):
        swap(floor, tmp_path)
    run = shutil.move(tmp_path / "run/3dswap-gs/0", tmp_path / "moved")
    for suffix in ("png", "glb", "ply"):
        with pytest.raises(SystemExit, match="stopped before its swap was finished") as stop:
            main(["export", "--load-config", str(run), "--output", str(tmp_path / f"a.{suffix}")])
    pipeline = eval_setup(run / "config.yml", test_mode="inference")[1]
    for draw in (
        lambda: pipeline.model.means,
        lambda: pipeline.model.get_outputs(pipeline.datamanager.train_dataset.cameras[:1]),
    ):
        with pytest.raises(SystemExit, match="stopped before its swap was finished"):
            draw()
    ns_train(*stop.value.code.partition("ns-train ")[2].split())
    assert torch.equal(load_run(run).state.textured().texture, load_run(unbroken).scene.texture)
    assert not list((tmp_path / "run").rglob("*.*"))


def test_closing_the_terminal_saves_the_run(floor, tmp_path):
    arguments = train_arguments("texture-gs", floor, tmp_path, *options(floor)[:2], "--steps-per-save", 0, steps=10**6)
    terminal, line = pty.openpty()
    # As a shell's child is: in a session of its own, whose terminal this is.
    in_terminal = f"import os, sys; os.login_tty({line}); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen(
        [sys.executable, "-c", in_terminal, BIN / "ns-train", *arguments], pass_fds=[line]
    ) as process:
        os.close(line)
        shown = b""
        while b"Geometry: fitting" not in shown:
            shown += os.read(terminal, 4096)
        os.close(terminal)
    assert process.returncode > 0 and load_run(tmp_path / "run/texture-gs/0").state.fitting["steps"] == 10**6


def test_a_finished_round_of_edits_is_kept(floor, unbroken, tmp_path):
    from tests.miniature.networks import write_random

    write_random(models := tmp_path / "models")
    settings = {"model": models, "controlnet": models / "controlnet", "clip": models / "clip", "rounds": 2}
    settings |= {"diffusion-steps": 3, "clip-steps": 1, "tuning-steps": 1}
    diffusion = [word for name, value in settings.items() for word in (f"--pipeline.diffusion.{name}", value)]
    arguments = [*diffusion, "--pipeline.editor", "diffusion", "--pipeline.material", floor / "masks/view_01.png"]
    whole = swap(floor, tmp_path / "whole", *arguments, "--load-dir", unbroken)
    with watching("Swap: fitting round 2", 0, CTRL_C), pytest.raises(SystemExit):
        swap(floor, tmp_path / "stopped", *arguments, "--load-dir", unbroken)
    with watching() as seen:
        resumed = swap(floor, tmp_path / "resumed", *arguments, "--load-dir", tmp_path / "stopped/run/3dswap-gs/0")
    assert not any("round 1" in activity or "Tuning" in activity for activity in seen)
    assert torch.equal(saved(resumed)["scene"]["texture"], saved(whole)["scene"]["texture"])
