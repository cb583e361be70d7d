"""How large a texture may be, and whether work on it fits in the memory."""

from typing import Literal

from threedswap_ns.errors import UserError
from threedswap_ns.host import memory_size

LARGEST_TEXTURE = 8192
Work = Literal["material", "maps", "reference", "fit"]

_BASE_BYTES = 1.3e9
"""The libraries and a scene of the default size."""
_TEXEL_BYTES: dict[Work, int] = {"material": 110, "maps": 160, "reference": 375, "fit": 230}
"""At the peak of each kind of work, for each texel of the square, with four threads or more.

Each is the growth of a process's peak between two sizes. Every thread up to four adds 21 to the last two.
"""
_NAMES: dict[Work, str] = {
    "material": "A material on",
    "maps": "A material on",
    "reference": "A swap on",
    "fit": "Fitting",
}


def check_memory(side: int, work: Work) -> None:
    need, have = _BASE_BYTES + _TEXEL_BYTES[work] * side**2, memory_size()
    if need > have:
        raise UserError(
            f"{_NAMES[work]} a texture of {side}×{side} needs about {need / 1e9:.1f} GB, and there are "
            f"{have / 1e9:.1f}. Use a run with a smaller `texture_size`."
        )
