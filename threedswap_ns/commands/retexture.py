"""`threedswap retexture`."""

from dataclasses import dataclass, fields
from pathlib import Path

from threedswap_ns.commands.base import OnRun
from threedswap_ns.errors import UserError
from threedswap_ns.texture.parameters import MaterialParameters


@dataclass(kw_only=True)
class Retexture(MaterialParameters, OnRun):
    """Give a finished run a texture that you edited, or a material, and save it as a new run."""

    output_dir: Path
    """The new run's folder. It loads like any other."""
    texture: Path | None = None
    """A square image in the layout that `threedswap export` writes, at any size."""
    material: Path | None = None
    """A photo of a material, tileable or not."""

    def main(self) -> None:
        from threedswap_ns.api import load
        from threedswap_ns.run.folder import check_vacant

        if (self.texture is None) == (self.material is None):
            raise UserError("Give one of `texture` and `material`.")
        check_vacant(self.output_dir)
        run = load(self.load_config, device=self.device)
        if self.texture:
            run = run.with_texture(self.texture)
        elif self.material:
            run = run.with_material(
                self.material, **{f.name: getattr(self, f.name) for f in fields(MaterialParameters)}
            )
        print(f"Wrote {run.save(self.output_dir)}")
