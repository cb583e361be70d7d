"""How a material is laid. Commands take their options from here, so nothing heavy is imported."""

from dataclasses import dataclass
from typing import Literal

from threedswap_ns.errors import UserError, check_range


@dataclass(kw_only=True)
class ShadingParameters:
    shading: float = 1.0
    """How much of the object's shading a material keeps, from 0 to 1."""
    grooves: float = 1.0
    """How much of its fine carving a material keeps. Make it 0 if print or pen lines are taken for grooves."""
    light: Literal["estimate", "multiply"] = "estimate"
    """How a material is shaded: by the estimated light, or by Texture-GS's mask, which also keeps dark paint."""


@dataclass(kw_only=True)
class MaterialParameters(ShadingParameters):
    scale: float = 1.0
    """Larger makes the material's pattern larger."""
    rotation: float = 0.0
    """Of the material, in degrees, anticlockwise."""

    def check(self) -> None:
        check_range("The material's scale", self.scale, 0.02, 50)
        check_range("The material's rotation", self.rotation, -360, 360)
        check_range("`shading`", self.shading, 0, 1)
        check_range("`grooves`", self.grooves, 0, 1)
        if self.light not in ("estimate", "multiply"):
            raise UserError(f"`light` is {self.light!r}: make it estimate or multiply.")
