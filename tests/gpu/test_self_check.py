import sys

import pytest
import torch

from threedswap_ns.errors import UserError
from threedswap_ns.training import self_check

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="numba-cuda is installed only on Linux")
CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def gpu_gives(monkeypatch, tmp_path):
    """Sets what the GPU makes of the CPU's results."""
    expected = self_check.sample_step(CPU)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)

    def give(change, name="Model 1"):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
        monkeypatch.setattr(self_check, "sample_step", lambda device: expected if device == CPU else change(expected))

    return give


def broken(results):
    raise RuntimeError("No kernel image is available.\nMore lines.")


@pytest.mark.parametrize("factor", [0.9, torch.nan])
def test_a_gpu_that_disagrees_is_refused_every_time(gpu_gives, factor):
    gpu_gives(lambda results: results | {"surfels' gradient": factor * results["surfels' gradient"]})
    for _ in range(2):
        with pytest.raises(UserError, match=r"Model 1 disagree with the CPU's in the surfels' gradient\..*cpu"):
            self_check.check_kernels(GPU)


def test_a_pass_is_remembered_for_that_gpu_alone(gpu_gives):
    gpu_gives(lambda results: results)
    self_check.check_kernels(GPU)
    gpu_gives(broken)
    self_check.check_kernels(GPU)
    gpu_gives(broken, "Model 2")
    with pytest.raises(UserError, match=r"Model 2: No kernel image is available\. To run on the CPU"):
        self_check.check_kernels(GPU)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU")
@pytest.mark.parametrize("size", [(), (20_000, 333, 250)])
def test_every_kernel_agrees_with_the_cpu(size):
    assert not self_check.disagreements(self_check.sample_step(GPU, *size), self_check.sample_step(CPU, *size))
