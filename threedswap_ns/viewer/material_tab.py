"""Lay a material on the object."""

import threading
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.progress import Progress
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import grow_material, light_material
from threedswap_ns.texture.parameters import ROUGHNESS, MaterialParameters
from threedswap_ns.texture.preview import MaterialPreview
from threedswap_ns.texture.scene import Scene
from threedswap_ns.viewer.controls import Controls
from threedswap_ns.viewer.studio import Studio
from threedswap_ns.viewer.uploads import read_material_upload
from threedswap_ns.viewer.worker import Task

_REST = 0.35
"""Seconds that a slider must rest before the material is laid again."""


class LiveMaterial:
    """A preview shows at once, then the grown material. With its slider moves it is one step to undo."""

    def __init__(self, studio: Studio, material: Material) -> None:
        self._studio, self._material = studio, material
        self._preview = MaterialPreview(studio.under_material(), material)
        self._grown: tuple[object, Float[Tensor, "k 3or9"]] | None = None
        self._latest: Scene | None = None
        self.task: Task | None = None

    def _kept(self, scene: Scene, parameters: MaterialParameters) -> tuple[object, Float[Tensor, "k 3or9"] | None]:
        """What the grown material depends on, and that material if it is at hand."""
        key, grown = (scene.surface, len(scene.texture), parameters.scale, parameters.rotation), self._grown
        return key, grown[1] if grown and grown[0] == key else None

    def _at_once(self, parameters: MaterialParameters) -> Scene:
        """The shine, and how much shading to keep, are worked out for each frame."""
        scene, latest = self._studio.under_material(), self._latest
        if latest and latest.coat and self._kept(scene, parameters)[1] is not None:
            live = {name: getattr(parameters, name) for name in ("roughness", "metallic", "shading")}
            return replace(latest, coat=replace(latest.coat, **live))
        if self._preview.scene.surface is not scene.surface:
            self._preview = MaterialPreview(scene, self._material)
        return self._preview.laid(parameters)

    def lay(self, parameters: MaterialParameters) -> None:
        def edit(scene: Scene, progress: Progress) -> Scene:
            key, grown = self._kept(scene, parameters)
            grown = grow_material(scene, self._material, parameters, progress) if grown is None else grown
            self._latest, self._grown = light_material(scene, grown, parameters), (key, grown)
            return self._latest

        older, preview = self.task, self._at_once(parameters)
        self.task = self._studio.edit(
            edit, "Material laid.", self._material, material=True, preview=preview, delay=_REST if older else 0.0
        )
        if older:
            older.cancelled.set()


class MaterialTab:
    def __init__(self, controls: Controls) -> None:
        self._studio, self._lock = controls.studio, threading.RLock()
        self._material: LiveMaterial | None = None
        self._laid: MaterialParameters | None = None
        self._mapped: dict[str, float] = {}
        """Where the sliders stand while they leave a material's own maps as they are."""
        controls.note("A zip of PBR maps, any photo of a material, or a colour. A photo need not tile.")
        upload = controls.upload(
            "material",
            self.take,
            "It covers the whole object",
            edits=False,
            read=read_material_upload,
            kinds="image/*,.zip",
        )
        color = controls.gui.add_rgb("Plain colour", (255, 210, 125))
        cover = controls.button(
            "Cover in this colour", lambda _: self.take(Material.plain([c / 255 for c in color.value])), edits=False
        )
        self.sliders = {
            "roughness": controls.slider("Roughness", 0.0, 1.0, 0.01, ROUGHNESS, "0 is a mirror, and 1 is chalk"),
            "metallic": controls.slider("Metallic", 0.0, 1.0, 0.01, 0.0, "1 for a metal, and 0 for anything else"),
            "scale": controls.slider("Scale", 0.1, 4.0, 0.05, 1.0, "Larger makes the pattern larger"),
            "rotation": controls.slider("Rotation", -180, 180, 1, 0, "In degrees, anticlockwise"),
            "shading": controls.slider("Shading", 0.0, 1.0, 0.05, 1.0, "How much of the object's shading to keep"),
            "grooves": controls.slider("Grooves", 0.0, 1.0, 0.05, 1.0, "How much fine carving to keep"),
        }
        for slider in self.sliders.values():
            slider.on_update(controls.guarded(lambda _: self._follow_sliders()))
        self.handles = upload, cover, *self.sliders.values()

    def _parameters(self) -> MaterialParameters:
        values = {name: slider.value for name, slider in self.sliders.items()}
        return MaterialParameters(**{name: value for name, value in values.items() if value != self._mapped.get(name)})

    def take(self, material: Material) -> None:
        live = LiveMaterial(self._studio, material)
        with self._lock:
            older, self._material = self._material, None
            means = [] if material.maps is None else material.maps[..., 2:4].mean((0, 1)).tolist()
            self._mapped = {name: round(mean, 2) for name, mean in zip(("roughness", "metallic"), means, strict=False)}
            for name, value in self._mapped.items():
                self.sliders[name].value = value
            self._material, self._laid = live, self._parameters()
            live.lay(self._laid)
            if older and older.task:
                older.task.cancelled.set()

    def _follow_sliders(self) -> None:
        """Moves that came while one was being drawn are answered together."""
        with self._lock:
            if self._material and (parameters := self._parameters()) != self._laid:
                self._material.lay(parameters)
                self._laid = parameters
