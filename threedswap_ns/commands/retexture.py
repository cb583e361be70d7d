"""`threedswap retexture`."""

from dataclasses import dataclass, fields
from pathlib import Path

from threedswap_ns.commands.base import OnRun
from threedswap_ns.errors import UserError
from threedswap_ns.texture.parameters import MaterialParameters


@dataclass(kw_only=True)
class Retexture(MaterialParameters, OnRun):
    """Give a finished run a texture that you edited, a material or another light, and save it as a new run."""

    output_dir: Path
    """The new run's folder. It loads like any other."""
    texture: Path | None = None
    """A square image in the layout that `threedswap export` writes, at any size."""
    material: Path | None = None
    """A folder or a zip of PBR maps; a photo of a material, tileable or not; or a colour such as "#ffd27d"."""
    environment: Path | None = None
    """An .hdr or .exr panorama to light the object by, in place of its own surroundings."""

    def main(self) -> None:
        from threedswap_ns.api import load
        from threedswap_ns.run.folder import check_vacant

        finish = {name: getattr(self, name) for name in ("roughness", "metallic", "environment")}
        refinishing = any(value is not None for value in finish.values())
        if (self.texture and self.material) or not (self.texture or self.material or refinishing):
            raise UserError("Give one of `texture` and `material`, or else `environment`, `roughness` or `metallic`.")
        self.check()
        check_vacant(self.output_dir)
        run = load(self.load_config, device=self.device)
        if self.material:
            options = {field.name: getattr(self, field.name) for field in fields(MaterialParameters)}
            run = run.with_material(self.material, **options | finish)
        else:
            run = run.with_texture(self.texture) if self.texture else run
            run = run.with_finish(**finish) if refinishing else run
        print(f"Wrote {run.save(self.output_dir)}")
