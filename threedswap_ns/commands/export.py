"""`threedswap export`."""

from dataclasses import dataclass
from pathlib import Path

from threedswap_ns.commands.base import OnRun


@dataclass(kw_only=True)
class Export(OnRun):
    """Write a run's texture, its object as a mesh, its scene as splats, or its light."""

    output: Path
    """FILE.png for the texture, with its layout and maps beside it; FILE.glb for the mesh; FILE.ply for 3DGS splats;
    FILE.hdr for the light."""
    unlit: bool = False
    """Give the mesh the texture, which holds the light already, in place of maps to be lit."""
    overwrite: bool = False
    """Replace files that are there already."""

    def main(self) -> None:
        from threedswap_ns.api import load
        from threedswap_ns.export.files import export_kind

        export_kind(self.output.name)
        for path in load(self.load_config, device=self.device).export(
            self.output, overwrite=self.overwrite, unlit=self.unlit
        ):
            print(f"Wrote {path}")
