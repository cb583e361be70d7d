"""3DSwapping's loop: edit the key views, fit the texture to them, and repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.capture.photo import Photo, Viewpoint, to_bytes
from threedswap_ns.editing.editor import Editor
from threedswap_ns.editing.exemplar.editor import SurfaceEditor
from threedswap_ns.editing.key_views import draw_key_views
from threedswap_ns.errors import UserError
from threedswap_ns.images import write_image
from threedswap_ns.progress import Progress
from threedswap_ns.texture.bake import Blend, View, match_view, project, trust_in
from threedswap_ns.texture.scene import Scene
from threedswap_ns.uv.texels import in_pieces

_REFERENCE_FAVOUR = 1.5
"""What the reference shows is the user's own work, so it counts as if it faced the surface this much better."""
_LEAST_CHANGE = 2 / 255


class Swap:
    """Pass each photo from `edited_views` to `fit` before taking the next."""

    def __init__(
        self,
        scene: Scene,
        keys: Sequence[Viewpoint],
        editor: Editor | SurfaceEditor,
        reference: Float[Tensor, "h w 3"],
        region: Float[Tensor, "k"],
        rounds: int,
    ) -> None:
        """`reference` is an edited copy of the first key view, and `region` is how much each texel may change."""
        self.start = self.scene = scene
        self.keys, self.editor, self.reference, self.region, self.rounds = keys, editor, reference, region, rounds
        self.round, self._fitted = 0, 0
        self.views: list[Photo] = []
        """Those of the latest round."""
        self._blend: Blend | None = None

    @property
    def finished(self) -> bool:
        return self.round >= self.rounds

    @property
    def fraction(self) -> float:
        return (self.round + self._fitted / len(self.keys)) / self.rounds

    def _edit(self, progress: Progress) -> list[Float[Tensor, "h w 3"]]:
        """An editor that works on the surface has the texture already, and its views need no blending."""
        if isinstance(self.editor, SurfaceEditor):
            self.scene = self.editor.edit(View(self.keys[0].camera, self.reference), progress)
            return [self.scene.render(key.camera).rgb.clamp(0, 1) for key in self.keys]
        self._blend = Blend(self.scene, sharp=True)
        return self.editor.edit(self.reference, draw_key_views(self.scene, self.keys, self.region), progress)

    def edited_views(self, progress: Progress, folder: Path | None = None) -> Iterator[Photo]:
        """Round by round, spreading outward from the reference. Each round's views are saved under `folder`."""
        while not self.finished:
            images = self._edit(progress)
            for key, image in zip(self.keys, images, strict=True):
                if not image.isfinite().all():
                    raise UserError("The editor's pictures are not finite. Set `diffusion.precision` to float32.")
                if folder:
                    write_image(image, folder / f"round_{self.round + 1}" / f"{key.name}.png")
            yield from (
                Photo(key.name, key.camera, to_bytes(image)) for key, image in zip(self.keys, images, strict=True)
            )

    @torch.no_grad()
    def fit(self, view: Photo) -> Float[Tensor, ""]:
        """Take an edited view into the texture, and return the mean error that is left in that view."""
        self.views, self._fitted = [*self.views[: self._fitted], view], self._fitted + 1
        last, error = self._fitted == len(self.keys), self.region.new_zeros(())
        if self._blend:
            self._take(self._blend, View(view.camera, view.rgb), last)
            error = (self.scene.render(view.camera).rgb - view.rgb).abs().mean()
        if last:
            rows = (scene.texture.flatten(0, 1) for scene in (self.scene, self.start))
            if not in_pieces(lambda new, old: ((new - old).abs() >= _LEAST_CHANGE).any(1), *rows).any():
                raise UserError(
                    "The edit changed nothing. Check that the reference or material differs from the object."
                )
            self.round, self._fitted = self.round + 1, 0
        return error

    def _take(self, blend: Blend, view: View, last: bool) -> None:
        texels = self.scene.texels
        blend.add(view, favour=_REFERENCE_FAVOUR if self._fitted == 1 else 1.0)
        shown = self.region if last else self.region * blend.known
        before = texels.from_image((self.start if last else blend.scene).texture)
        self.scene = replace(self.scene, texture=texels.to_image(before.lerp(blend.colors(), shown[:, None])))
        if last:
            reference = View(self.keys[0].camera, self.reference)
            self.scene = match_view(self.scene, reference, trust_in(project(self.scene, reference)[1]) * self.region)
