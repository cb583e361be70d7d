"""What a user may ask of a run. Commands take their options from here, so nothing heavy is imported."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from threedswap_ns.editing.diffusion.config import DiffusionConfig
from threedswap_ns.errors import UserError, check_range
from threedswap_ns.texture.parameters import MaterialParameters, ShadingParameters

Uv = Literal["atlas", "sphere", "none"]
Backdrop = Literal["auto", "keep", "remove"]
EditorName = Literal["auto", "diffusion", "exemplar"]


@dataclass(kw_only=True)
class ObjectOptions:
    """Which part of the scene gets the texture. By default: the photos' alpha, else what the reference changed, else
    what the cameras look at."""

    box: tuple[str, float, float, float, float] | None = None
    """A photo's file stem, then the left, top, right and bottom of a box round the object, in that photo's pixels."""
    text: str | None = None
    """Words for the object, such as 'a stone bear'."""
    masks: Path | None = None
    """A folder of masks, white on the object, named like the photos. Some of the photos are enough."""
    backdrop: Backdrop = "auto"
    """auto removes one that does not turn with the object, as behind a turntable, and a plain white or black one."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """Hub id or folder of SAM 2.1."""
    detector: str = "google/owlvit-base-patch32"
    """Hub id or folder of the OWL-ViT or OWLv2 detector that reads the words."""

    def check(self) -> None:
        if sum(way is not None for way in (self.box, self.text, self.masks)) > 1:
            raise UserError("Give only one of `box`, `text` and `masks`.")
        if self.backdrop not in ("auto", "keep", "remove"):
            raise UserError(f"`backdrop` is {self.backdrop!r}: make it auto, keep or remove.")


@dataclass(kw_only=True)
class SwapOptions(ShadingParameters):
    reference: Path | None = None
    """An edited copy of one photo. With no other source, it is reference.png in the capture's folder."""
    reference_view: str | None = None
    """That photo's file stem. By default it is found by matching."""
    material: Path | None = None
    """A folder or a zip of PBR maps; a photo of a material, tileable or not; or a colour such as "#ffd27d"."""
    material_scale: float = MaterialParameters.scale
    """Larger makes the material's pattern larger."""
    material_rotation: float = MaterialParameters.rotation
    """In degrees, anticlockwise."""
    prompt: str = ""
    """Words for the new look. Alone they need the diffusion editor. With an image, they describe it."""
    edited_views: Path | None = None
    """A folder of a run's edited views that you have retouched, to fit again."""
    editor: EditorName = "auto"
    """auto is diffusion when there is a prompt and a GPU, and otherwise exemplar."""
    key_views: int = 12
    """The most views that are edited."""
    geometry_steps: int = 0
    """Steps after the last round in which the object's surfels may follow the edit, held near the surface."""
    diffusion: DiffusionConfig = field(default_factory=DiffusionConfig)

    @property
    def parameters(self) -> MaterialParameters:
        shading = {name: getattr(self, name) for name in ShadingParameters.__annotations__}
        return MaterialParameters(scale=self.material_scale, rotation=self.material_rotation, **shading)

    def editor_on(self, device_type: str) -> EditorName:
        if self.editor != "auto":
            return self.editor
        return "diffusion" if self.prompt.strip() and device_type == "cuda" else "exemplar"

    def check(self) -> None:
        if sum(source is not None for source in (self.reference, self.material, self.edited_views)) > 1:
            raise UserError("Give only one of `reference`, `material` and `edited_views`.")
        if self.editor not in ("auto", "diffusion", "exemplar"):
            raise UserError(f"`editor` is {self.editor!r}: make it auto, diffusion or exemplar.")
        check_range("`key_views`", self.key_views, 1)
        check_range("`geometry_steps`", self.geometry_steps, 0)
        self.parameters.check()
