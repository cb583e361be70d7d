"""What a reference is a copy of, and what it changed."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.masks import dilate, erode, ramp, without_specks
from threedswap_ns.images import same_shape
from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.bake import View, visibility
from threedswap_ns.texture.scene import PlainScene, Scene

_MATCH_SIDE = 96
_LEAST_MATCH, _RIVAL = 0.4, 0.97
"""The cosine of their edges from which a photo is a match, and the share of the best that leaves it in doubt."""
_LEAST_FLOOR, _MOST_FLOOR, _MOST_RINGING = 0.012, 0.06, 0.15
"""A change is noise up to a floor between the first two, plus up to the third times the contrast of a nearby edge."""
_NOISE_FACTOR = 4
"""How far above the lower quartile of the differences those are set."""
_SPECK = 2e-4
"""The share of a picture under which a change, or a hole in one, is dropped."""
_DECISIVE = 0.15, 0.3
"""The cosines between which what the reference shows of a texel comes to decide whether it was painted."""
_BORDER = 0.45, 0.55
"""The painted share of its surroundings between which an unseen texel joins the edit."""
_NOTICED = np.array([0.8, 1, 0.5], np.float32)
"""The weights of red, green and blue. JPEG keeps blue least well."""
_EMPTY = 0.01
"""A render has alpha if this share of its pixels are less opaque than this."""
_WHOLE = 0.85
"""A reference that changes this much of the object that it shows is taken to mean all of the object."""
_BLUR = 1.5
"""In pixels. Differences finer than this may come from saving the file."""
_STRONG_EDGES, _UNEDITED = 0.8, 0.25
"""Quantiles: of the edges whose ringing is measured, and of the differences that are taken to be no edit."""
_FLAT = 0.01
"""Added to a contrast before dividing by it, so that noise is no edge."""
_RINGING_BLOCK = np.ones((9, 9), np.uint8)
"""How far from an edge JPEG rings."""
_SLIP, _NOTHING = 3, 1e-3
"""Pixels inside the outline that may be left unpainted, and the painted share of the object that is no edit."""
_RIM = 0.6
"""At an edit's rim, a pixel counts if its own difference is this much of the blurred one."""
_SPILL, _STRONG_CHANGE, _POCKET = 0.25, 0.75, 0.05
"""A change under the first times that quantile of them all is spill, but for pockets of the third within the rest."""
_FAINT, _OUTLINE = 0.05, 0.4
"""An object on a plain ground begins at the second times its typical contrast, of those over the first."""


def _edges(image: Float[Tensor, "h w 3"], alpha: Float[Tensor, "h w"] | None) -> Float[Tensor, "n"]:
    """Directions of edges in a thumbnail. They outlast resizing, recompression and a change of tone."""
    grey = (image.mean(-1) if alpha is None else alpha).cpu()[None, None]
    small = F.interpolate(grey, (_MATCH_SIDE, _MATCH_SIDE), mode="bilinear", antialias=True)[0, 0]
    slopes = torch.stack(torch.gradient(small))
    return (slopes / (slopes.norm(dim=0) + _FLAT)).flatten()


def find_view(reference: Float[Tensor, "h w 3"], photos: Mapping[str, UInt8[Tensor, "y x 3or4"]]) -> str:
    """The name of the photo that `reference` is a copy of."""
    plain = _edges(reference, None)
    # Where the whole object is repainted on nothing, only its outline is left to go by.
    contrast = (reference - reference[0, 0]).abs().mean(-1)
    # Well above the ringing that resizing and JPEG leave round an outline.
    outline = _edges(reference, (contrast > _OUTLINE * contrast[contrast > _FAINT].median()).float())
    scores, on_object = {}, {}
    for name, photo in photos.items():
        rgb, alpha = photo[..., :3] / 255, photo[..., 3] / 255 if photo.shape[2] == 4 else None
        if same_shape(rgb.shape[:2], reference.shape[:2]):
            edges = _edges(rgb, None)
            scores[name] = float(F.cosine_similarity(plain, edges, dim=0))
            if alpha is not None:
                # The reference may still have a backdrop that the photo has lost.
                on_object[name] = float(F.cosine_similarity(plain * (edges != 0), edges, dim=0))
                scores[name] = max(scores[name], float(F.cosine_similarity(outline, _edges(rgb, alpha), dim=0)))
    best, *others = sorted(scores, key=lambda name: -scores[name]) or [""]
    if max(scores.get(best, 0), on_object.get(best, 0)) < _LEAST_MATCH:
        raise UserError(
            "The reference is not an edited copy of any photo. If it shows a material, give it as `material`; "
            "otherwise name its photo with `reference_view`."
        )
    if rivals := [name for name in others if scores[name] > _RIVAL * scores[best]]:
        names = ", ".join([best, *rivals[:3]])
        raise UserError(f"The reference matches several photos ({names}). Name its photo with `reference_view`.")
    return best


def changed_pixels(before: Float[Tensor, "h w 3"], after: Float[Tensor, "h w 3"]) -> Float[Tensor, "h w"]:
    """One where `after` was edited. The noise of saving it again, or of resizing it, is not an edit."""
    signed = (after - before).contiguous().cpu().numpy() * _NOTICED
    sharp, soft = np.abs(signed).max(-1), np.abs(cv2.GaussianBlur(signed, (0, 0), _BLUR)).max(-1)
    # That noise is greatest at the picture's own edges.
    edges = cv2.morphologyEx(before.contiguous().cpu().numpy(), cv2.MORPH_GRADIENT, _RINGING_BLOCK).max(-1)
    ringing = np.quantile((soft / (edges + _FLAT))[edges >= np.quantile(edges, _STRONG_EDGES)], _UNEDITED)
    noise = min(_MOST_FLOOR, _LEAST_FLOOR + _NOISE_FACTOR * float(np.quantile(soft, _UNEDITED)))
    floor = noise + min(_MOST_RINGING, _NOISE_FACTOR * float(ringing)) * edges
    # Blurring spreads an edit past its edge, so that edge is found in the sharp difference.
    core = cv2.morphologyEx((soft > floor).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    changed = (cv2.erode(core, np.ones((7, 7), np.uint8)) > 0) | ((core > 0) & (sharp > np.maximum(floor, _RIM * soft)))
    changed = cv2.morphologyEx(changed.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0
    parts = cv2.connectedComponents(changed.astype(np.uint8))[1]
    changed &= np.isin(parts, parts[soft > 2 * floor])
    return without_specks(torch.from_numpy(changed), _SPECK * changed.size).to(before)


def photo_of(scene: PlainScene, name: str, camera: Camera) -> Photo:
    """A render as a photo. An outline against empty space identifies it after all within that is repainted."""
    drawn = scene.render(camera)
    alpha = [drawn.alpha[..., None]] if (drawn.alpha < _EMPTY).float().mean() > _EMPTY else []
    return Photo(name, camera, to_bytes(torch.cat([drawn.rgb, *alpha], -1)))


@dataclass(frozen=True, eq=False)
class Reference:
    photo: Photo
    """What it is a copy of."""
    rgb: Float[Tensor, "h w 3"]
    exact: bool = True
    """False if the photo is only a render that stands in for the one that was edited."""

    @staticmethod
    def over(photo: Photo, image: Float[Tensor, "h w 3or4"], exact: bool = True) -> "Reference":
        """From a premultiplied image of the photo's size. Where it is transparent, it shows the photo."""
        image = image.to(photo.camera.viewmat.device)
        if image.shape[2] == 4:
            behind = photo.alpha[..., None].clamp(min=1e-3) if photo.has_alpha else 1
            image = image[..., :3] + photo.rgb * (1 - image[..., 3:] / behind).clamp(min=0)
        reference = Reference(photo, image, exact)
        changed = reference.changed()
        if not changed.any():
            raise UserError(
                f"The reference is the same as the photo {photo.name}. Paint the new look on the object first."
            )
        if photo.has_alpha and not (changed * (photo.alpha > 0.5)).any():
            raise UserError(f"The reference differs from {photo.name} only in the background. Paint on the object.")
        return reference

    def changed(self, scene: PlainScene | None = None) -> Float[Tensor, "h w"]:
        """The pixels that are neither the photo's nor, after an earlier edit, the scene's."""
        changed = changed_pixels(self.photo.rgb, self.rgb)
        if isinstance(scene, Scene) and scene.edited:
            changed *= changed_pixels(scene.render(self.photo.camera).rgb.clamp(0, 1), self.rgb)
        return changed

    def subject(self, scene: PlainScene | None = None) -> Float[Tensor, "h w"]:
        """What was `changed`, without the faint light that a new material casts round it."""
        changed = self.changed(scene)
        if not changed.any():
            return changed
        signed = (self.rgb - self.photo.rgb).contiguous().cpu().numpy()
        strength = torch.from_numpy(np.abs(cv2.medianBlur(signed, 5)).max(-1)).to(changed) * changed
        strong = strength > _SPILL * strength[changed > 0].quantile(_STRONG_CHANGE)
        closed = erode(dilate(strong, _SLIP), _SLIP - 1)
        return changed * without_specks(closed, _POCKET * float(strong.sum()))


def edited_region(
    scene: Scene, reference: View, changed: Float[Tensor, "h w"]
) -> tuple[Float[Tensor, "k"], Float[Tensor, "k"]]:
    """For each texel, how much the edit applies, and whether its pixel of the reference was changed.

    Where the reference cannot see, the nearest that it can see decides.
    """
    texels = scene.texels
    cosines = visibility(scene, reference.camera, texels.positions, texels.normals)
    painted = reference.at(changed[..., None], texels.positions)[:, 0]
    # An outline is rarely painted to the last pixel, so what is left there says nothing.
    inner = reference.at(erode(scene.render(reference.camera).mask, _SLIP)[..., None], texels.positions)[:, 0] > 0.5
    sure = ramp(cosines, *_DECISIVE) * torch.maximum(inner.float(), painted)
    share = float((painted * sure).sum() / sure.sum().clamp(min=1e-6))
    if share < _NOTHING:
        raise UserError(
            "The reference changes nothing on the object. Paint on the object, or choose another with `box`."
        )
    if share >= _WHOLE:
        return torch.ones_like(painted), painted
    guess = ramp(texels.from_vertices(texels.spread(painted[:, None], sure))[:, 0], *_BORDER)
    return guess.lerp(painted, sure), painted
