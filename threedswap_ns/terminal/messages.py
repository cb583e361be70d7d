"""The core's messages with a command's own flags in them, and the ending of a command with one line."""

import logging
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from threedswap_ns.errors import UnfinishedError, UserError
from threedswap_ns.progress import log
from threedswap_ns.terminal.display import console

Flags = Callable[[str], str | None]
"""What a user types for an option that the core names, or None if this command has no such option."""

_TRAINING = {
    "data": "--data",
    "device": "--machine.device-type",
    "steps": "--max-num-iterations",
    "output": "--timestamp or --output-dir",
    "load_checkpoint": "--load-checkpoint",
    "most_pixels": "--pipeline.datamanager.most-pixels",
    "photo_scale": "--pipeline.datamanager.camera-res-scale-factor",
}
_GROUPS = {
    "pipeline.model": "uv sh_degree surfels_per_pixel most_surfels most_object_surfels texture_size",
    "pipeline.object": "box text masks backdrop segmenter detector",
    "pipeline": "load_splat reference reference_view material roughness metallic shading grooves light prompt "
    "edited_views editor key_views geometry_steps diffusion",
}
_OUT_OF_MEMORY = "The run is out of memory. Lower `most_pixels`, `most_surfels` or `texture_size`."


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def training_flags(name: str) -> str | None:
    """Those of ns-train."""
    group = next((group for group, names in _GROUPS.items() if name.partition(".")[0] in names.split()), None)
    return as_flag(f"{group}.{name}") if group else _TRAINING.get(name)


def spelled(message: str, flags: Flags) -> str:
    return re.sub(r"`([a-z_.]+)`", lambda name: flags(name[1]) or name[0], message)


class _Printer(logging.Handler):
    def __init__(self, flags: Flags) -> None:
        super().__init__()
        self._flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        console.print("Warning: " * (record.levelno >= logging.WARNING) + spelled(record.getMessage(), self._flags))


def show_log(flags: Flags = training_flags) -> None:
    """Print what the core has to say from now on."""
    log.handlers, log.propagate = [_Printer(flags)], False
    log.setLevel(logging.INFO)


def how_to_go_on(run: Path) -> str:
    config, folder = (shlex.quote(str(path)) for path in (run / "config.yml", run))
    return f"Go on with: ns-train 3dswap-gs --load-config {config} --load-dir {folder}"


@contextmanager
def refusing(
    flags: Flags = training_flags, afterword: Callable[[], str] = str, run: Path | None = None
) -> Iterator[None]:
    """`afterword` gives what to add to the line, and `run` is the folder of the run that the command reads."""
    try:
        yield
    except (UserError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, UserError):
            message = str(error)
        elif isinstance(error, OSError) and error.strerror:
            where = f": {error.filename}" if error.filename else ""
            message = f"{error.strerror}{where}. Check the path, its permissions and the room on its disk."
        elif isinstance(error, MemoryError) or any(sign in str(error) for sign in ("allocate memory", "out of memory")):
            message = _OUT_OF_MEMORY
        else:
            raise
        advice = how_to_go_on(run) if run and isinstance(error, UnfinishedError) else afterword()
        sys.exit(f"Error: {spelled(message, flags)} {advice}".rstrip())
