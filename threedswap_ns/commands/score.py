"""`threedswap score`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from threedswap_ns.commands.base import OnRun
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.errors import UserError, check_range

if TYPE_CHECKING:
    from threedswap_ns.run.saved import SavedRun
    from threedswap_ns.scoring.report import Target


@dataclass(kw_only=True)
class Score(OnRun):
    """Measure a swap against its reference or material. Writes JSON, and a contact sheet beside it."""

    output: Path
    """A .json file."""
    reference: Path | None = None
    """An edited photo to compare with. By default, the run's own reference or material."""
    reference_view: str | None = None
    """That photo's file stem. By default it is found by matching."""
    material: Path | None = None
    """A material to compare with."""
    views: int = 12
    """How many of the capture's cameras to draw from, spread round the object."""
    clip: str = DiffusionConfig.clip
    """open_clip's ARCHITECTURE/TAG, hf-hub:ID, or a folder."""
    dinov2: str = "facebook/dinov2-small"
    """Hub id or folder."""
    alexnet: Path | None = None
    """torchvision's weights for AlexNet, which by default are downloaded."""
    vgg: Path | None = None
    """The same for VGG-16."""

    def _target(self, run: SavedRun) -> tuple[str | None, Target | None]:
        from threedswap_ns.texture.bake import View
        from threedswap_ns.texture.maps import read_material
        from threedswap_ns.training.sources import material_source, read_reference
        from threedswap_ns.training.state import Source

        capture, source = run.capture, run.state.source
        if self.reference or self.material:
            source = Source("reference" if self.reference else "material", str(self.reference or self.material))
        if source is None:
            return None, None
        if source.kind == "material" and source.pixels is None:
            source = material_source(Path(source.path), read_material(Path(source.path)))
        kept = None if source.pixels is None else source.pixels.permute(1, 2, 0).to(capture.device) / 255
        if source.kind == "material":
            return source.path, kept
        if kept is not None and source.view:
            return source.path, View(capture.frame(source.view).camera(capture.device), kept)
        edited = read_reference(capture, Path(source.path), self.reference_view or source.view, run.state.scene)
        return source.path, View(edited.photo.camera, edited.rgb)

    def main(self) -> None:
        if self.output.suffix.lower() != ".json":
            raise UserError(f"{self.output} is not a .json file. Give --output one.")
        if self.reference and self.material:
            raise UserError("Give only one of --reference and --material.")
        check_range("--views", self.views, 1, 200)

        from threedswap_ns.geometry.poses import spread_out
        from threedswap_ns.images import write_sheet
        from threedswap_ns.run.folder import find_checkpoint, read_run
        from threedswap_ns.scoring.networks import load_clip, load_dinov2, load_lpips
        from threedswap_ns.scoring.report import Scoring
        from threedswap_ns.training.device import choose_device
        from threedswap_ns.writing import write_files

        device = choose_device(self.device)
        run = read_run(find_checkpoint(self.load_config), device).with_cameras()
        scene, (path, target) = run.state.textured(), self._target(run)
        cameras = {photo.name: photo.camera for photo in spread_out(run.capture.viewpoints, self.views)}
        scoring, sheet = Scoring(scene, cameras, target), self.output.with_name(f"{self.output.stem}_views.png")
        rows = scoring.pictures()
        write_sheet([picture for row in rows for picture in row], sheet, columns=len(rows[0]), side=256)
        report = scoring.report(
            {
                "clip": partial(load_clip, self.clip, device),
                "lpips_alex": partial(load_lpips, "alex", self.alexnet, device),
                "lpips_vgg": partial(load_lpips, "vgg", self.vgg, device),
                "dinov2": partial(load_dinov2, self.dinov2, device),
            }
        )
        about = {"source": path, "models": {"clip": self.clip, "dinov2": self.dinov2}}
        write_files({self.output: (json.dumps(about | report, indent=2) + "\n").encode()})
        for name, entry in report["scores"].items():
            print(f"{name:18} " + ", ".join(f"{key}: {value}" for key, value in entry.items()))
        print(f"Wrote {self.output} and {sheet}")
