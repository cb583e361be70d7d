"""From what the user asked for to a `Swap`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from threedswap_ns.capture.capture import Capture
from threedswap_ns.capture.photo import Photo, Viewpoint
from threedswap_ns.editing.editor import Editor
from threedswap_ns.editing.exemplar.editor import ExemplarEditor, FinishedEditor, SurfaceEditor
from threedswap_ns.editing.generator import Generator
from threedswap_ns.editing.key_views import choose_key_views, draw_key_views
from threedswap_ns.editing.reference import Reference, edited_region
from threedswap_ns.editing.retouch import retouch
from threedswap_ns.progress import Progress
from threedswap_ns.texture.bake import View
from threedswap_ns.texture.limits import Work
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import lay_material
from threedswap_ns.texture.scene import Scene
from threedswap_ns.training.options import SwapOptions
from threedswap_ns.training.state import Source
from threedswap_ns.training.swap import Swap


@dataclass(frozen=True, eq=False)
class Request:
    """One source at most: with none, the generator invents a reference."""

    options: SwapOptions
    """Its files have been read, and are not read again."""
    reference: Reference | None = None
    material: Material | None = None
    retouched: Sequence[Photo] = ()
    view: str | None = None
    """Where to start when there is no reference. By default, the photo that sees the most."""
    generator: Generator | None = None
    """Without one, the exemplar editor does the work."""
    seed: int = 0
    source: Source | None = None

    @property
    def work(self) -> Work:
        if self.options.geometry_steps:
            return "fit"
        return self.material.work if self.material and not self.generator else "reference"

    def posed(self, capture: Capture) -> "Request":
        """With the poses that its photos have in that capture."""

        def moved(photo: Photo) -> Photo:
            return replace(photo, camera=capture.frame(photo.name).camera(capture.device))

        reference = self.reference and replace(self.reference, photo=moved(self.reference.photo))
        return replace(self, reference=reference, retouched=[moved(view) for view in self.retouched])

    def digest(self) -> str:
        """Of all that the rounds of edits depend on."""
        options, diffusion = self.options, self.generator and self.generator.config
        digest = hashlib.sha256(
            repr((options.prompt, options.key_views, options.parameters, self.view, self.seed, diffusion)).encode()
        )
        for image in (
            *(vars(self.material).values() if self.material else ()),
            self.reference.rgb if self.reference else None,
            *(view.pixels for view in self.retouched),
        ):
            if image is not None:
                digest.update(image.contiguous().cpu().numpy().data)
        return digest.hexdigest()


@torch.no_grad()
def plan_swap(scene: Scene, capture: Capture, request: Request, progress: Progress) -> Swap:
    progress("Choosing key views", 0)
    options, generator, region = request.options, request.generator, torch.ones_like(scene.texels.shares[:, 0])
    if request.retouched:
        result, region = retouch(scene, [View(view.camera, view.rgb) for view in request.retouched])
        return Swap(
            scene.without_harmonics(region),
            request.retouched,
            FinishedEditor(result),
            request.retouched[0].rgb,
            region,
            1,
        )
    first: Viewpoint | None = request.reference.photo if request.reference else None
    if request.view and not first:
        first = Viewpoint(request.view, capture.frame(request.view).camera(capture.device))
    keys = choose_key_views(scene, capture.viewpoints, first, options.key_views)
    editor: Editor | SurfaceEditor
    if request.reference:
        reference = request.reference.rgb
        region, painted = edited_region(scene, View(keys[0].camera, reference), request.reference.changed(scene))
        editor = ExemplarEditor(scene.without_harmonics(region), region, painted, request.seed, options)
    elif request.material is not None:
        editor = FinishedEditor(lay_material(scene, request.material, options.parameters, progress))
        reference = editor.result.render(keys[0].camera).rgb.clamp(0, 1)
    else:
        assert generator is not None
        reference = generator.candidates(draw_key_views(scene, keys[:1])[0], options.prompt, request.seed, progress)[0][
            0
        ]
    if generator:
        editor = generator.editor(options.prompt, request.seed)
    return Swap(
        scene.without_harmonics(region), keys, editor, reference, region, generator.config.rounds if generator else 1
    )
