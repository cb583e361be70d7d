"""The scene that the panel edits. It starts from snapshots of the run's, so training and the panel cannot collide."""

from functools import lru_cache
from typing import Any, cast

from threedswap_ns.capture.capture import Capture
from threedswap_ns.errors import UserError
from threedswap_ns.texture.preview import checker, highlighted
from threedswap_ns.texture.scene import PlainScene, Scene
from threedswap_ns.viewer.history import Edit, History
from threedswap_ns.viewer.subject import Subject
from threedswap_ns.viewer.worker import Listener, Task, Worker

AFTER, BEFORE, CHECKER, OBJECT = VIEWS = "After", "Before", "UV checker", "Object"


@lru_cache(1)
def _seen_as(scene: PlainScene, view: str) -> PlainScene:
    if view == OBJECT:
        return highlighted(scene)
    if not isinstance(scene, Scene):
        return scene
    return scene.wearing(checker(scene.texture.device)) if view == CHECKER else scene.unedited()


class Studio:
    def __init__(self, subject: Subject, listener: Listener, *, training: bool) -> None:
        self.subject, self.training = subject, training
        self.history, self.worker = History(), Worker(listener)
        self.view = AFTER
        self.proposal: PlainScene | None = None
        """A new choice of object, on show until it is taken or dropped."""
        self._drafted = self._leaving = False
        """Whether the history's scenes come from the job's rough object, and whether leaving it has been tried."""
        self.wanted = False
        """Set by whatever would be lost if the viewer closed."""

    @property
    def capture(self) -> Capture:
        return self.subject.capture

    @property
    def scene(self) -> PlainScene:
        return self.history.current.scene or self.subject.scene()

    @property
    def has_texture(self) -> bool:
        edited = self.history.current.scene
        return isinstance(edited, Scene) and not self._drafted if edited else self.subject.textured

    @property
    def takes_material(self) -> bool:
        return self.has_texture or self._drafted or self.subject.draft is not None

    def shown(self) -> PlainScene:
        """What the viewer draws."""
        if self.view != AFTER:
            return _seen_as(self.scene, self.view)
        previews = [preview for task in self.worker.tasks if (preview := task.preview)]
        return previews[-1] if previews else self.proposal or self.scene

    def textured(self) -> Scene:
        if not self.has_texture:
            raise UserError("The object has no texture" + (" yet. Wait for training." if self.training else "."))
        return cast(Scene, self.scene)

    def under_material(self) -> Scene:
        """A material does not depend on the UV layout, so a rough object will do until there is a better one."""
        if self._drafted and isinstance(edited := self.history.current.scene, Scene):
            return edited
        return draft() if (draft := self.subject.draft) else self.textured()

    def submit(self, task: Task) -> Task:
        """For a task whose result is to be seen."""
        self.wanted, self.view = True, AFTER
        return self.worker.submit(task)

    def edit(self, edit: Edit, message: str, key: object = None, *, material: bool = False, **options: Any) -> Task:
        """Make an edit in the background, as one step of the history. `options` are the `Task`'s."""

        def work(task: Task) -> str:
            drafted, scene = not self.has_texture, self.under_material() if material else self.textured()
            self.history.push(edit(scene, task), edit if self.training else None, key)
            self.proposal, self._drafted = None, drafted
            return message

        return self.submit(Task(work, **options))

    def travel(self, *, back: bool) -> None:
        def work(_: Task) -> str:
            (self.history.undo if back else self.history.redo)()
            self.proposal = None
            return "Undone." if back else "Redone."

        self.submit(Task(work))

    def warm_up(self) -> None:
        """Work out what every edit needs, before the first is asked for."""
        if not self.training and isinstance(scene := self.scene, Scene):
            self.worker.submit(Task(lambda _: self._prepare(scene)))

    @staticmethod
    def _prepare(scene: Scene) -> None:
        _ = scene.texels.normals, scene.texels.smooth_normals, scene.texels.width, scene.grooves, scene.own_light

    def _edit_again(self, task: Task) -> int:
        """On the run's scene as it now is. Until that is done, and if it is not, the edited copy stays."""
        edits, scene, history = self.history.current.edits, self.subject.scene(), History()
        for done, edit in enumerate(edits):
            task("Making your edits on the trained scene", done / len(edits))
            assert isinstance(scene, Scene)
            scene = edit(scene, task)
            history.push(scene, edit if self.training else None)
        self.history, self._drafted, self._leaving = history, False, False
        return len(edits)

    def leave_draft(self) -> None:
        """Once training has made the real texture, move the materials on to that."""

        def work(task: Task) -> str:
            self._edit_again(task)
            return "The object has its own texture now, and takes any edit."

        if self._drafted and self.subject.textured and not self._leaving:
            self._leaving = True
            self.worker.submit(Task(work, long=True))

    def end_training(self) -> None:
        def work(task: Task) -> str:
            self.training = False
            edited = self._edit_again(task)
            return "Training has ended." + (" Your edits are now on its result: save them." if edited else "")

        self.worker.submit(Task(work, long=True))
