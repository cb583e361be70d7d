"""Which device a run uses."""

import importlib.util

import torch

from threedswap_ns.errors import UserError
from threedswap_ns.training.self_check import check_kernels


def has_gpu() -> bool:
    return torch.cuda.is_available()


def choose_device(asked: str | torch.device | None = None) -> torch.device:
    """By default a GPU, if there is one and its kernels can be compiled."""
    compiler = importlib.util.find_spec("numba_cuda") is not None
    if asked is None:
        asked = "cuda" if compiler and has_gpu() else "cpu"
    kind = str(asked).partition(":")[0]
    if kind != "cpu" and not (kind == "cuda" and has_gpu()):
        raise UserError(f"There are no kernels here for {asked}. Set `device` to cpu.")
    if kind == "cuda" and not compiler:
        extra = f"cu{(torch.version.cuda or '12').split('.')[0]}"
        raise UserError(
            f'The CUDA kernels need an extra. In the threedswap-ns folder, run pip install ".[{extra}]". '
            "Or set `device` to cpu."
        )
    if kind == "cuda":
        check_kernels(torch.device(asked))
    return torch.device(asked)
