"""What an editor that works on pictures takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.progress import Progress
from threedswap_ns.raster.camera import Camera


@dataclass(frozen=True, eq=False)
class KeyView:
    """The scene as it stands, drawn from the camera of one photo."""

    name: str
    camera: Camera
    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w"]
    """Along the camera's axis, and zero where there is nothing."""
    mask: Float[Tensor, "h w"]
    """How much of each pixel shows the object."""
    neighbour: int
    """The nearest of the views that come before this one. The first view names itself."""


class Editor(Protocol):
    """Carries a reference's look to other views."""

    def edit(
        self, reference: Float[Tensor, "h w 3"], views: Sequence[KeyView], progress: Progress
    ) -> list[Float[Tensor, "h w 3"]]:
        """Edit `views`, which spread outward from the first. `reference` is an edited copy of that first view.

        It is called once a round, with views that show the earlier rounds' work. Only their object changes.
        """
        ...
