"""What a capture's files say, whatever their layout."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from struct import error as StructError
from typing import Any

import numpy as np
from jaxtyping import Float

from threedswap_ns.errors import UserError

_MALFORMED = OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError, StructError

Points = tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"]]
"""Positions, and colours from 0 to 255."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One photo as the capture lists it."""

    path: Path
    """It may not exist."""
    pose: Float[np.ndarray, "3 4"]
    """Camera to world, with x right, y up and z backward."""
    intrinsics: Mapping[str, Any]
    """By their names in transforms.json. Any may be absent."""
    mask: Path | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    source: Path
    """The file or folder that was read."""
    entries: list[Entry]
    splits: Mapping[str, set[Path]] = field(default_factory=dict)
    """Those of train, val and test that the capture itself names."""
    applied: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    """From the coordinates that the cameras were solved in to those of the poses."""
    points: Callable[[], Points] | None = None
    """Reads the sparse points, in the coordinates of the poses."""
    orientation: str | None = None
    """How the capture asks to be turned upright."""
    posed_twice: Sequence[Path] = ()
    """Photos that it lists with different poses. `entries` has the last."""


@contextmanager
def reading(what: object, remedy: str = "Mend it, or process the capture again") -> Iterator[None]:
    """Name the file or frame in whatever a parser raises about it."""
    try:
        yield
    except _MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {what}: {cause}. {remedy}.") from error
