"""Re-texture captured 3D objects: Texture-GS and 3DSwapping, from Python or through nerfstudio."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from threedswap_ns.errors import UserError

if TYPE_CHECKING:
    from threedswap_ns.api import Camera, DiffusionConfig, Run, load, reconstruct

__all__ = ["Camera", "DiffusionConfig", "Run", "UserError", "load", "reconstruct"]


def __getattr__(name: str) -> Any:
    """Every nerfstudio command imports this package, so the API is imported only when it is used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("threedswap_ns.api"), name)
