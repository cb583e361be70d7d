"""What the subcommands that read a run share."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(kw_only=True)
class OnDevice:
    device: str | None = None
    """cpu or cuda. By default a GPU, if there is one and the extra for it is installed."""


@dataclass(kw_only=True)
class OnRun(OnDevice):
    load_config: Path
    """The run's folder, or its config.yml."""
