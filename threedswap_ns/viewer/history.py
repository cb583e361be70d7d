"""Undo and redo."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.viewer.worker import Task

Edit = Callable[[Scene, Task], Scene]

MOST_BYTES = 2**30
_FEWEST_STEPS = 2


@dataclass(frozen=True, eq=False)
class Step:
    scene: PlainScene | None = None
    """None stands for the run's own scene, which training may still be changing."""
    edits: tuple[Edit, ...] = ()
    """During training, all that led here, to do again on its result."""
    key: object = None
    """A step replaces the one before it if they share a key."""


def _weight(steps: list[Step]) -> int:
    """In bytes, with what the scenes share counted once."""
    scenes = [step.scene for step in steps if step.scene is not None]
    tensors = [value for scene in scenes for value in vars(scene.surfels).values()]
    tensors += [scene.texture for scene in scenes if isinstance(scene, Scene)]
    coats = [scene.coat for scene in scenes if isinstance(scene, Scene) and scene.coat]
    tensors += [image for coat in coats for image in (coat.maps.layers, coat.maps.matte, coat.maps.coverage)]
    return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())


class History:
    """The run's own scene is always the first step. The oldest edits after it give way when memory is short."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._done: list[Step] = [Step()]
        self._undone: list[Step] = []
        self._most_bytes = most_bytes

    @property
    def current(self) -> Step:
        return self._done[-1]

    @property
    def can_undo(self) -> bool:
        return len(self._done) > 1

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def push(self, scene: PlainScene, edit: Edit | None = None, key: object = None) -> None:
        top = self.current
        merged = key is not None and key is top.key
        edits = () if edit is None else (*top.edits[: len(top.edits) - merged], edit)
        done = [*self._done[:-1], *([] if merged else [_shelved(top)]), Step(scene, edits, key)]
        while len(done) > 1 + _FEWEST_STEPS and _weight(done) > self._most_bytes:
            del done[1]
        self._done, self._undone = done, []

    def undo(self) -> None:
        if self.can_undo:
            self._undone.append(_shelved(self._done.pop()))

    def redo(self) -> None:
        if self.can_redo:
            self._done = [*self._done[:-1], _shelved(self.current), self._undone.pop()]


def _shelved(step: Step) -> Step:
    """Without the mipmap that a scene keeps once it has been drawn."""
    return step if step.scene is None else replace(step, scene=replace(step.scene))
