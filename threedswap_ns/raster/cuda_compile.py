"""Compile a kernel for a GPU with numba-cuda, once: the result is kept on disk."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from numba import cuda, types

from threedswap_ns.errors import UserError
from threedswap_ns.raster.shared import INLINED, announce_compiling, source_digest
from threedswap_ns.writing import write_files

ENTRY = "threedswap"
"""Begins the name of every kernel's entry point."""
_registered: set[Callable[..., Any]] = set()


def _register_device_functions() -> None:
    """Let CUDA kernels call the scalar form of every shared function that has been imported."""
    from numba.cuda.extending import overload

    def implemented_by(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function

    for function in set(INLINED) - _registered:
        overload(function, jit_options={"fastmath": True}, strict=False, target="cuda")(implemented_by(function))
        _registered.add(function)


def _numba_type(kind: Any) -> Any:
    """Of an argument, from what `cuda_launch.flatten` says of it."""
    if isinstance(kind, str):
        return getattr(types, kind)
    if kind and isinstance(kind[0], torch.dtype):
        dtype, dimensions, contiguous = kind
        return types.Array(getattr(types, str(dtype).removeprefix("torch.")), dimensions, "C" if contiguous else "A")
    return types.Tuple([_numba_type(each) for each in kind])


def to_ptx(kernel: Callable[..., None], name: str, kinds: tuple[Any, ...], capability: tuple[int, int]) -> str:
    # numba-cuda 0.30 looks this name up as it loads its compiler, and NumPy 2.5 has dropped it.
    vars(np).setdefault("row_stack", np.vstack)
    _register_device_functions()
    ptx, _ = cuda.compile_ptx(kernel, tuple(map(_numba_type, kinds)), fastmath=True, cc=capability)
    return ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], ENTRY + name)


def to_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """A driver can do this too, but not if it is older than the compiler."""
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


@cache
def _tools() -> str:
    return f"{version('numba')} {version('numba-cuda')} {torch.version.cuda}"


def cache_file(*key: object) -> Path:
    """Where to keep what depends on the key, and on the compiler."""
    digest = hashlib.sha256(repr((_tools(), key)).encode()).hexdigest()
    return platformdirs.user_cache_path("threedswap-ns") / "cuda" / digest[:32]


def keep(path: Path, content: bytes) -> None:
    """A cache that cannot be written costs only time."""
    with suppress(UserError):
        write_files({path: content})


def cubin_for(
    kernel: Callable[..., None], body: Callable[..., None], kinds: tuple[Any, ...], capability: tuple[int, int]
) -> bytes:
    """`kernel` is `body`, or a wrapper of it."""
    path = cache_file(source_digest(body, cuda=True), body.__qualname__, kinds, capability)
    with suppress(OSError):
        return path.read_bytes()
    announce_compiling()
    cubin = to_cubin(to_ptx(kernel, body.__name__, kinds, capability), capability)
    keep(path, cubin)
    return cubin
