"""The error that users see as one line, without a traceback."""

import math


class UserError(Exception):
    """Something the user can put right. The message is one line that gives the cause and the remedy.

    It names an option as Python does, in backticks: `reference_view`. A command shows its own flag in that place.
    """


class UnfinishedError(UserError):
    """A run was stopped before it had what is asked of it."""


def check_range(name: str, value: float | None, low: float, high: float = math.inf) -> None:
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        raise UserError(
            f"{name} is {value}: make it " + (f"{low} or more." if high == math.inf else f"from {low} to {high}.")
        )
