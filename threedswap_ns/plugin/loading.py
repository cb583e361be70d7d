"""Which file a run's options are being loaded from.

nerfstudio reads config.yml's text and parses that, then looks for the checkpoint where the options say that the run
was made. It has no hook that is given the file's path, so the path is read from the frame of the function that has it.
"""

import inspect
from pathlib import Path
from typing import Any, NamedTuple


class Loading(NamedTuple):
    path: Path | None
    """None when the caller is none of nerfstudio's commands."""
    typed: Any = None
    """For `ns-train --load-config`, the options of its command line, which it is about to drop."""


def being_loaded() -> Loading | None:
    """None unless YAML is being parsed: options are also copied and pickled."""
    frame, parsing = inspect.currentframe(), False
    while frame is not None:
        parsing |= frame.f_globals.get("__name__") == "yaml.constructor"
        if parsing and "nerfstudio" in Path(frame.f_code.co_filename).parts:
            values, name = frame.f_locals, frame.f_code.co_name
            if name == "eval_setup":
                return Loading(values["config_path"].resolve())
            if name == "main" and getattr(values.get("config"), "load_config", None):
                return Loading(values["config"].load_config.resolve(), values["config"])
        frame = frame.f_back
    return Loading(None) if parsing else None
