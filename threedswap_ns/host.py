"""The machine: its devices and its memory."""

import importlib.util
import sys
from pathlib import Path

import psutil
import torch

from threedswap_ns.errors import UserError


def choose_device(asked: str | torch.device | None = None) -> torch.device:
    """By default a GPU, if there is one and its kernels can be compiled."""
    compiler = importlib.util.find_spec("numba_cuda") is not None
    if asked is None:
        return torch.device("cuda" if compiler and torch.cuda.is_available() else "cpu")
    kind = str(asked).partition(":")[0]
    if kind != "cpu" and not (kind == "cuda" and torch.cuda.is_available()):
        raise UserError(f"There are no kernels here for {asked}. Set `device` to cpu.")
    if kind == "cuda" and not compiler:
        extra = f"cu{(torch.version.cuda or '12').split('.')[0]}"
        raise UserError(
            f'The CUDA kernels need an extra. In the threedswap-ns folder, run pip install ".[{extra}]". '
            "Or set `device` to cpu."
        )
    return torch.device(asked)


def memory_size() -> int:
    """In bytes: the machine's, or its container's if that is less."""
    cap = Path("/sys/fs/cgroup/memory.max")
    limit = cap.read_text().strip() if cap.exists() else "max"
    return min(psutil.virtual_memory().total, sys.maxsize if limit == "max" else int(limit))
