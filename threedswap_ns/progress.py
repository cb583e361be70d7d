"""How long work tells its caller where it stands."""

import logging
from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with what is being done and the fraction of it that is finished. It may raise to cancel the work."""

log = logging.getLogger("threedswap_ns")
"""For what was decided on the user's behalf, and for warnings. Options are named as in a `UserError`."""


def silent(activity: str, fraction: float) -> None:
    """A `Progress` that shows nothing."""
