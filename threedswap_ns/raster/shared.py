"""What the CPU's launcher and CUDA's have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

INLINED: list[Callable[..., Any]] = []
"""Every function that kernels may call, in its scalar form."""


def kernel_arguments(args: tuple[Any, ...], as_array: Callable[[Tensor], Any]) -> tuple[Any, ...]:
    """Tensors become arrays over the same memory, and floats stay in single precision."""
    return tuple(
        as_array(arg.detach()) if isinstance(arg, Tensor) else np.float32(arg) if isinstance(arg, float) else arg
        for arg in args
    )
