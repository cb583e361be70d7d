"""What the CPU's launcher and CUDA's have in common."""

import hashlib
import inspect
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from threedswap_ns.progress import log

INLINED: list[Callable[..., Any]] = []
"""Every function that kernels may call, in its scalar form."""


def kernel_arguments(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tensors on the host become arrays over the same memory, and floats stay in single precision."""
    return tuple(
        arg.detach().numpy() if isinstance(arg, Tensor) else np.float32(arg) if isinstance(arg, float) else arg
        for arg in args
    )


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


@cache
def source_digest(body: Callable[..., None], *, cuda: bool) -> str:
    """Of all that a kernel may call on that device: its own file, and this folder's."""
    unused = "camera", "render", "cpu" if cuda else "cuda"
    shared = (path for path in Path(__file__).parent.glob("*.py") if not path.name.startswith(unused))
    return _digest([*shared, Path(inspect.getfile(body))])


def package_digest() -> str:
    return _digest(Path(__file__).parents[1].rglob("*.py"))


@cache
def announce_compiling() -> None:
    log.info("Compiling kernels. This happens once, and the result is cached.")
