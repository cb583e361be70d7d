"""The CUDA kernels, without a GPU. With one, raster/test_render.py runs them for real."""

import sys
from pathlib import Path

import pytest
import torch

from tests.gpu.kernels_without_gpu import TINY
from tests.tools import command
from threedswap_ns.training.self_check import sample_step


def check(*args, simulator):
    options = {"cwd": Path(__file__).parents[2], "env": {"NUMBA_ENABLE_CUDASIM": str(int(simulator))}}
    return command("python", "-m", "tests.gpu.kernels_without_gpu", *args, **options).stdout


def test_the_simulator_matches_the_oracle_and_a_step_on_the_cpu(tmp_path):
    check("simulate", tmp_path / "step.pt", simulator=True)
    for simulated, native in zip(torch.load(tmp_path / "step.pt").values(), sample_step(*TINY).values(), strict=True):
        assert native.abs().max() > 0
        torch.testing.assert_close(simulated, native, rtol=2e-3, atol=2e-3 * float(native.abs().max()))


@pytest.mark.skipif(sys.platform != "linux", reason="numba-cuda is installed only on Linux")
def test_every_kernel_compiles_to_single_precision_ptx():
    lines = [line.split() for line in check("compile_kernels", simulator=False).splitlines()]
    precisions = {words[0]: words[1] for words in lines if words[1:2] in (["single"], ["double"])}
    assert {"project", "project_backward", "blend_kernel", "blend_backward_kernel", "_descend", "shade_pixel"} <= set(
        precisions
    )
    assert set(precisions.values()) == {"single"}, precisions
