"""The light on one object."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.shading.sky import Sky
from threedswap_ns.shading.transport import AMBIENT, BOUNCE, CREASE, SUN, Receiver, sunlight, transport
from threedswap_ns.uv.mesh import Mesh

_WELL_LIT, _GAMMA = 0.7, 2.2
"""The quantile of the light at which `shading` is one, and the power that sRGB nearly is."""


@dataclass(frozen=True, eq=False)
class Light:
    """On the host."""

    sky: Sky
    transport: Float[Tensor, "v columns"]
    """As `transport` lays it out."""
    captured: Float[Tensor, "v 6"]
    """The radiance that a white surface had in the photos, and then the albedo to take where they were burnt out."""
    plain: float
    """One if the object is of one material, so that dark lines on it are carving. Zero if it is painted."""

    @property
    def shading(self) -> Float[Tensor, "v 3"]:
        """The grey factor by which the photos' light scales an sRGB colour, one where it is fairly well lit."""
        brightness = self.captured[:, :3].mean(1, keepdim=True)
        return ((brightness / brightness.quantile(_WELL_LIT)) ** (1 / _GAMMA)).repeat(1, 3)

    def scaled(self, factor: float) -> Light:
        """With that much more light on a material."""
        columns = self.transport.clone()
        for first in (AMBIENT, BOUNCE):
            columns[:, first : first + 3] *= factor
        return replace(self, sky=self.sky.scaled(factor), transport=columns)

    def under(self, sky: Sky, mesh: Mesh) -> Light:
        """With another sky, which is made as bright on the object as the photos' light, to suit their exposure."""
        receiver = Receiver(mesh)
        columns = torch.cat([transport(receiver, sky)[:, :CREASE], self.transport[:, CREASE:]], 1)
        new = columns[:, AMBIENT : AMBIENT + 3] + sunlight(sky, receiver.normals, columns[:, SUN:CREASE])
        return replace(self, sky=sky, transport=columns).scaled(float(self.captured[:, :3].mean() / new.mean()))
