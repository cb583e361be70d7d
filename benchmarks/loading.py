"""Open a run to measure it."""

from pathlib import Path

from threedswap_ns.host import choose_device
from threedswap_ns.run.folder import find_checkpoint, read_run
from threedswap_ns.run.saved import SavedRun


def load_run(config: Path) -> SavedRun:
    return read_run(find_checkpoint(config), choose_device()).with_cameras()
