"""Lay a photo of a material on the object."""

import threading
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.progress import Progress
from threedswap_ns.texture.material import grow_material, light_colors
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.preview import MaterialPreview
from threedswap_ns.texture.scene import Scene
from threedswap_ns.viewer.controls import Controls
from threedswap_ns.viewer.studio import Studio
from threedswap_ns.viewer.worker import Task

_REST = 0.35
"""Seconds that a slider must rest before the material is grown again."""


class Material:
    """One photo. A preview shows at once, then the grown material. With its slider moves it is one step to undo."""

    def __init__(self, studio: Studio, photo: Float[Tensor, "h w 3or4"]) -> None:
        self._studio, self._photo = studio, photo
        self._preview = MaterialPreview(studio.under_material(), photo)
        self._grown: tuple[object, Float[Tensor, "k 3"]] | None = None
        self.task: Task | None = None

    def _colors(self, scene: Scene, parameters: MaterialParameters) -> tuple[object, Float[Tensor, "k 3"] | None]:
        """What the unlit colours depend on, and those colours if they are at hand."""
        key, grown = (scene.surface, len(scene.texture), replace(parameters, shading=1.0, grooves=1.0)), self._grown
        return key, grown[1] if grown and grown[0] == key else None

    def lay(self, parameters: MaterialParameters) -> None:
        def edit(scene: Scene, progress: Progress) -> Scene:
            key, colors = self._colors(scene, parameters)
            if colors is None:
                colors = grow_material(scene, self._photo, parameters, progress)
                self._grown = key, colors
            return light_colors(scene, colors, parameters)

        scene, older, preview = self._studio.under_material(), self.task, None
        if self._colors(scene, parameters)[1] is None:
            if self._preview.scene.surface is not scene.surface:
                self._preview = MaterialPreview(scene, self._photo)
            preview = self._preview.laid(parameters)
        delay = _REST if preview and older else 0.0
        self.task = self._studio.edit(edit, "Material laid.", self._photo, material=True, preview=preview, delay=delay)
        if older:
            older.cancelled.set()


class MaterialTab:
    def __init__(self, controls: Controls) -> None:
        self._studio, self._lock = controls.studio, threading.Lock()
        self._material: Material | None = None
        self._laid: MaterialParameters | None = None
        controls.note("Any photo of a material will do. It need not tile.")
        upload = controls.upload("material", self.take, "It covers the whole object", edits=False)
        self.sliders = {
            "scale": controls.slider("Scale", 0.1, 4.0, 0.05, 1.0, "Larger makes the pattern larger"),
            "rotation": controls.slider("Rotation", -180, 180, 1, 0, "In degrees, anticlockwise"),
            "shading": controls.slider("Shading", 0.0, 1.0, 0.05, 1.0, "How much of the object's shading to keep"),
            "grooves": controls.slider(
                "Grooves", 0.0, 1.0, 0.05, 1.0, "How much fine carving to keep. Print may pass for it"
            ),
        }
        for slider in self.sliders.values():
            slider.on_update(controls.guarded(lambda _: self._follow_sliders()))
        self.handles = upload, *self.sliders.values()

    def _parameters(self) -> MaterialParameters:
        return MaterialParameters(**{name: slider.value for name, slider in self.sliders.items()})

    def take(self, photo: Float[Tensor, "h w 3or4"]) -> None:
        with self._lock:
            material, parameters = Material(self._studio, photo), self._parameters()
            material.lay(parameters)
            if self._material and self._material.task:
                self._material.task.cancelled.set()
            self._material, self._laid = material, parameters

    def _follow_sliders(self) -> None:
        """Moves that came while one was being drawn are answered together."""
        with self._lock:
            if self._material and (parameters := self._parameters()) != self._laid:
                self._material.lay(parameters)
                self._laid = parameters
