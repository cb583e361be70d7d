"""All that a run holds, but its capture."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.errors import UnfinishedError, UserError
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.training.options import ObjectOptions
from threedswap_ns.training.plan import Done
from threedswap_ns.training.settings import Settings


@dataclass(frozen=True, eq=False)
class Source:
    """What the newest edit was made from, to score it against."""

    kind: Literal["reference", "material"]
    path: str
    view: str | None = None
    pixels: UInt8[Tensor, "3 h w"] | None = None
    """A reference has no lens distortion here. Without them, the file at `path` is read."""


@dataclass(frozen=True, eq=False)
class UnfinishedSwap:
    digest: str
    rounds: int = 0
    """Those that are finished."""
    texture: Float[Tensor, "size size 3"] | None = None
    """After them."""
    token: Float[Tensor, "length width"] | None = None


@dataclass(frozen=True, eq=False)
class RunState:
    scene: PlainScene
    """While a swap is unfinished, the one from before it."""
    settings: Settings
    object: ObjectOptions = field(default_factory=ObjectOptions)
    object_digest: str = ""
    masks: Mapping[str, int] = field(default_factory=dict)
    fitting: Mapping[str, Any] | None = None
    """What an unfinished `Reconstruction` goes on from."""
    swap: UnfinishedSwap | None = None
    source: Source | None = None

    @property
    def finished(self) -> bool:
        return self.fitting is None and self.swap is None

    @property
    def done(self) -> Done:
        textured = isinstance(self.scene, Scene)
        return Done(
            settings=self.settings,
            fitted=self.fitting is None,
            textured=textured,
            object_chosen=textured or self.fitting is None or self.fitting["object_chosen"],
            object=self.object_digest,
            masks=self.masks,
            edited=isinstance(self.scene, Scene) and self.scene.edited,
            swap=self.swap.digest if self.swap else None,
            swap_rounds=self.swap.rounds if self.swap else 0,
        )

    def shown(self) -> PlainScene:
        """The scene, unless it would pass for a swap that never happened."""
        if self.swap:
            raise UnfinishedError("The run stopped before its swap was finished.")
        return self.scene

    def textured(self) -> Scene:
        scene = self.shown()
        if self.fitting is not None:
            raise UnfinishedError("The run stopped before its texture was finished.")
        if not isinstance(scene, Scene):
            raise UserError("The run has plain surfels and no texture. Train on from it, with `uv` set to atlas.")
        return scene
