"""The sizes of a reconstruction. Those that a user leaves out are the loaded run's, or else suit the device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from threedswap_ns.errors import UserError, check_range
from threedswap_ns.texture.limits import LARGEST_TEXTURE
from threedswap_ns.training.options import Uv

MOST_SURFELS, MOST_PIXELS = 20_000_000, 36_000_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/options.md says what each is. The defaults are a CPU's."""

    steps: int = 4500
    most_pixels: int = 520_000
    photo_scale: float = 1.0
    uv: Uv = "atlas"
    sh_degree: int = 3
    surfels_per_pixel: float = 0.75
    most_surfels: int = 200_000
    most_object_surfels: int = 60_000
    texture_size: int | None = None
    load_splat: str | None = None
    """The name of the file that the run started from."""


_ON_CUDA = Settings(
    steps=30_000, most_pixels=2_100_000, surfels_per_pixel=2.0, most_surfels=1_500_000, most_object_surfels=150_000
)
_RANGES: dict[str, tuple[float, ...]] = {
    "steps": (10,),
    "most_pixels": (1024, MOST_PIXELS),
    "photo_scale": (0.001, 1),
    "sh_degree": (0, 3),
    "surfels_per_pixel": (0.001,),
    "most_surfels": (100, MOST_SURFELS),
    "most_object_surfels": (100, MOST_SURFELS),
    "texture_size": (64, LARGEST_TEXTURE),
}


def settle(asked: Mapping[str, Any], loaded: Settings | None, device_type: str) -> Settings:
    """`asked` has `Settings`' names. A value of None is one that was left out."""
    given = {name: value for name, value in asked.items() if value is not None}
    for name in given.keys() & _RANGES:
        check_range(f"`{name}`", given[name], *_RANGES[name])
    if given.get("uv", "atlas") not in get_args(Uv):
        raise UserError(f"`uv` is {given['uv']!r}: make it atlas, sphere or none.")
    return replace(loaded or (_ON_CUDA if device_type == "cuda" else Settings()), **given)
