"""How a material is laid. Commands take their options from here, so nothing heavy is imported."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from threedswap_ns.errors import UserError, check_range

ROUGHNESS = 0.8
"""Where nothing says otherwise."""


def is_color(material: PurePath) -> bool:
    return bool(re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", material.name))


@dataclass(kw_only=True)
class ShadingParameters:
    roughness: float | None = None
    """From 0, a mirror, to 1. By default the material's own map, or else 0.8. A reference's is inferred."""
    metallic: float | None = None
    """1 for a metal, and otherwise 0. By default the material's own map, or else 0. A reference's is inferred."""
    shading: float = 1.0
    """How much of the object's shading a material keeps, from 0 to 1."""
    grooves: float = 1.0
    """How much of its fine carving a material keeps, from 0 to 1."""
    light: Literal["estimate", "multiply"] = "estimate"
    """How a material is shaded: by the estimated light, or by Texture-GS's matte mask, which keeps dark paint."""


@dataclass(kw_only=True)
class MaterialParameters(ShadingParameters):
    scale: float = 1.0
    """Larger makes the material's pattern larger."""
    rotation: float = 0.0
    """Of the material, in degrees, anticlockwise."""

    def check(self) -> None:
        check_range("The material's scale", self.scale, 0.02, 50)
        check_range("The material's rotation", self.rotation, -360, 360)
        for name in ("roughness", "metallic", "shading", "grooves"):
            if (value := getattr(self, name)) is not None:
                check_range(f"`{name}`", value, 0, 1)
        if self.light not in ("estimate", "multiply"):
            raise UserError(f"`light` is {self.light!r}: make it estimate or multiply.")
        if self.light == "multiply" and (self.roughness, self.metallic) != (None, None):
            raise UserError("With `light` set to multiply a material is matte. Leave out `roughness` and `metallic`.")
