"""`threedswap demo`."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from threedswap_ns.commands.base import OnDevice


@dataclass(kw_only=True)
class Demo(OnDevice):
    """Make a small scene, reconstruct it, swap its texture, and write a before/after picture and a turntable video."""

    output_dir: Path = Path("demo")
    """Each demo adds a run here."""
    steps: int = 1200
    """Of the reconstruction."""

    def main(self) -> None:
        import shlex
        import shutil

        from threedswap_ns.capture.capture import Capture
        from threedswap_ns.commands.demo_scene import write_demo_scene
        from threedswap_ns.export.turntable import write_turntable
        from threedswap_ns.run.folder import save_as_new_run
        from threedswap_ns.run.saved import SavedRun
        from threedswap_ns.terminal.display import Display
        from threedswap_ns.training.device import choose_device
        from threedswap_ns.training.job import Job, Order
        from threedswap_ns.training.options import SwapOptions

        print("Making the scene")
        write_demo_scene(data := self.output_dir / "jug")
        folder = self.output_dir / "runs/jug/3dswap-gs" / datetime.now().strftime("%Y-%m-%d_%H%M%S")
        order = Order(settings={"steps": self.steps}, swap=SwapOptions())
        job = Job(Capture.read(data, choose_device(self.device)), None, order, folder)
        with Display() as progress:
            state = job.run(progress)
        config, scene = save_as_new_run(SavedRun(state, job.capture), folder), state.textured()
        picture, video = self.output_dir / "before_after.png", self.output_dir / "turntable.mp4"
        shutil.copy(folder / picture.name, picture)
        write_turntable([scene.unedited(), scene], job.capture.cameras[0].resized(512, 512), video)
        print(f"Wrote {picture} and {video}. To look round it:")
        print(f"ns-viewer --load-config {shlex.quote(str(config))}")
