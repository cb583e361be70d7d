"""What the viewer is showing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from threedswap_ns.capture.capture import Capture
from threedswap_ns.run.saved import SavedRun
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.training.job import Job
from threedswap_ns.training.options import ObjectOptions, SwapOptions
from threedswap_ns.training.state import RunState


@dataclass(frozen=True, eq=False)
class Subject:
    run: SavedRun
    job: Job | None
    """The one that is training the run, whose scene is then newer."""
    swap_options: SwapOptions
    object_options: ObjectOptions

    @cached_property
    def _saved_scene(self) -> PlainScene:
        state = self.run.state
        return state.scene.snapshot() if state.fitting else state.scene

    def scene(self) -> PlainScene:
        """The run's own. Nothing changes it afterwards."""
        return self.job.scene() if self.job else self._saved_scene

    @property
    def capture(self) -> Capture:
        """A job refines its poses."""
        return self.job.capture if self.job else self.run.capture

    @property
    def textured(self) -> bool:
        return self.job.textured if self.job else isinstance(self.run.state.scene, Scene)

    @property
    def draft(self) -> Callable[[], Scene] | None:
        return self.job.draft if self.job else None

    def with_scene(self, scene: PlainScene) -> RunState:
        """A finished run that has this scene."""
        state, own = replace(self.run.state, scene=scene, fitting=None, swap=None, source=None), self.scene()
        other_object = isinstance(scene, Scene) and isinstance(own, Scene) and scene.uv_maps is not own.uv_maps
        return replace(state, object=ObjectOptions(), object_digest="clicks") if other_object else state
