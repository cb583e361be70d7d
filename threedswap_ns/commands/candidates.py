"""`threedswap candidates`."""

from dataclasses import dataclass, field
from pathlib import Path

from threedswap_ns.commands.base import OnRun
from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.errors import UserError


@dataclass(kw_only=True)
class Candidates(OnRun):
    """Generate references from words, best first, with a contact sheet. Pass one as --pipeline.reference."""

    prompt: str
    """The object as it should look, such as 'a moss-covered bear'."""
    output_dir: Path
    count: int = 8
    view: str | None = None
    """The file stem of the photo to edit. By default, the one that shows the most of the object."""
    seed: int = 0
    overwrite: bool = False
    """Replace the candidates that are in the folder already."""
    diffusion: DiffusionConfig = field(default_factory=DiffusionConfig)

    def main(self) -> None:
        from threedswap_ns.editing.generator import Generator
        from threedswap_ns.editing.key_views import choose_key_views, draw_key_views
        from threedswap_ns.images import write_image, write_sheet
        from threedswap_ns.run.folder import find_checkpoint, read_run
        from threedswap_ns.terminal.display import Display
        from threedswap_ns.training.device import choose_device
        from threedswap_ns.training.sources import photo_or_render

        if not self.overwrite and any(self.output_dir.glob("candidate_*.png")):
            raise UserError(
                f"{self.output_dir} holds candidates. Choose another `output`, or replace them with `overwrite`."
            )
        run = read_run(find_checkpoint(self.load_config), choose_device(self.device)).with_cameras()
        scene, capture = run.state.textured(), run.capture
        frame = capture.frame(self.view or choose_key_views(scene, capture.viewpoints, None, 1)[0].name)
        photo = photo_or_render(capture, frame, scene)
        generator, view = Generator(self.diffusion, capture.device), draw_key_views(scene, [photo])[0]
        with Display() as progress:
            ranked = generator.candidates(view, self.prompt, self.seed, progress, self.count)
        for rank, (image, _) in enumerate(ranked, 1):
            # A reference is an edited copy of the raw photo, lens distortion and all.
            edited = photo.rgb.lerp(image, (4 * view.mask[..., None]).clamp(max=1))
            edited = edited.minimum(photo.alpha[..., None]) if photo.has_alpha else edited
            write_image(frame.as_shown(edited), self.output_dir / f"candidate_{rank}.png")
        captioned = [(f"{rank}: CLIP {score:.3f}", image) for rank, (image, score) in enumerate(ranked, 1)]
        write_sheet(captioned, self.output_dir / "candidates.png")
        print(f"Look at {self.output_dir / 'candidates.png'}, then give ns-train 3dswap-gs your choice, such as:")
        print(f"--pipeline.reference {self.output_dir / 'candidate_1.png'} --pipeline.reference-view {photo.name}")
