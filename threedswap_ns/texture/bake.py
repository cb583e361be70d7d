"""From pictures of the object to its texture."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.geometry.masks import erode, ramp
from threedswap_ns.geometry.poses import look_up
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import rasterize, render
from threedswap_ns.texture.scene import Scene

WELL_SEEN = 0.5
"""The cosine above which a view is sharp enough to keep and to copy from."""
_MARGIN = 16
"""Pixels round the object's centres that its surfels can reach."""
_CLEAR = 0.6, 0.95
"""The object's share of a pixel, from where the pixel begins to count for a texel to where it counts in full."""
_SLANT = 0.3
"""The cosine under which the slack in depth stops growing, and from which a texel counts as known."""
_GRAZING = 0.03
"""The cosine under which a view says nothing."""
_MEAN_POWER, _BEST_POWER = 4, 24
"""Of the cosines that weigh the views: in their mean, and where the best view is to win."""
_TONE_REACH = 3
"""Edges of the mesh over which the mean's tones replace the best view's."""
_OVER_RELAXATION, _DAMPING = 1.5, 0.075
"""A texel moves by the first times its share of the residual, over its coverage in pixels plus the second."""
_ENLARGED, _FAINTEST = 3, 0.05
"""How much larger a residual goes back, and the least share of a pixel for which a hit takes part in that."""
_WHOLE = 0.7, 0.95
"""As `_CLEAR`, for a pixel's residual."""
_TRUSTED = 0.3, 0.9
"""Of a good cosine: from where a view begins to be matched to where it is matched in full."""
_DEPTH_SLACK = 3.0
"""Pixels' widths by which a texel may lie behind the rendered depth, seen square on, and still count as seen."""


@dataclass(frozen=True, eq=False)
class View:
    """A picture of the scene that the texture should explain."""

    camera: Camera
    rgb: Float[Tensor, "h w 3"]

    def at(self, image: Float[Tensor, "h w c"], points: Float[Tensor, "k 3"]) -> Float[Tensor, "k c"]:
        """An image of this view's size, where the points land in it."""
        return look_up(self.camera, image.permute(2, 0, 1), points, "bilinear")[0]


def visibility(
    scene: Scene, camera: Camera, points: Float[Tensor, "k 3"], normals: Float[Tensor, "k 3"]
) -> Float[Tensor, "k"]:
    """The cosine at which a camera sees each point of the surface. Zero where it is hidden or mixed with background."""
    camera = camera.cropped(*camera.box_round(scene.bound.means, _MARGIN))
    picture = render(scene.surfels.detach(), camera, labels=scene.labels, sh_degree=0)
    clear = ramp(erode(picture.mask, 1), *_CLEAR)
    found, depths, inside = look_up(camera, torch.stack([picture.depth, clear]), points)
    cosines = torch.einsum("kc,kc->k", F.normalize(camera.position - points, dim=-1), normals).clamp(min=0)
    slack = _DEPTH_SLACK * depths / min(camera.fx, camera.fy) / cosines.clamp(min=_SLANT)
    return cosines * found[:, 1] * (inside & ((depths - found[:, 0]).abs() < slack))


def vertex_visibility(scene: Scene, camera: Camera) -> Float[Tensor, "v"]:
    points, normals = (torch.from_numpy(v).to(scene.texture) for v in (scene.surface.vertices, scene.surface.normals))
    return visibility(scene, camera, points, normals)


def project(scene: Scene, view: View) -> tuple[Float[Tensor, "k 3"], Float[Tensor, "k"]]:
    """The colour that a view shows at each texel, and its `visibility` of it."""
    texels = scene.texels
    return view.at(view.rgb, texels.positions), visibility(scene, view.camera, texels.positions, texels.normals)


class Blend:
    """Colours for the texels from any number of views.

    Photos agree, so their mean is best. Edited views do not, and their mean is a blur: with `sharp`, the best view of
    each texel gives the detail, and the mean gives only the broad tones.
    """

    def __init__(self, scene: Scene, *, sharp: bool) -> None:
        self.scene, self._powers = scene, (_MEAN_POWER, _BEST_POWER)[: 1 + sharp]
        self._sums = scene.texture.new_zeros(len(self._powers), len(scene.texels.places), 4)

    def add(self, view: View, favour: Float[Tensor, "k"] | float = 1.0) -> None:
        colors, cosines = project(self.scene, view)
        values, merit = F.pad(colors, (0, 1), value=1), (cosines * favour)[:, None]
        for total, power in zip(self._sums, self._powers, strict=True):
            total.addcmul_(values, merit.clamp(min=_GRAZING) ** power * (merit > _GRAZING))

    @property
    def known(self) -> Float[Tensor, "k"]:
        return (self._sums[0, :, 3] / _SLANT**_MEAN_POWER).clamp(max=1)

    def colors(self) -> Float[Tensor, "k 3"]:
        """Texels that no view sees are filled from their neighbours on the surface."""
        texels, known = self.scene.texels, self.known
        mean, *best = self._sums[..., :3] / self._sums[..., 3:].clamp(min=1e-37)
        if best:
            mean = best[0] + texels.from_vertices(texels.spread(mean - best[0], known, reach=_TONE_REACH))
        return texels.from_vertices(texels.spread(mean, known)).lerp(mean, known[:, None]).clamp_(0, 1)


def match_view(
    scene: Scene, view: View, trust: Float[Tensor, "k"], rounds: int = 5, leeway: Float[Tensor, "k 1"] | float = 1.0
) -> Scene:
    """The scene with its trusted texels corrected, by `leeway` at most, until it renders as the view does.

    With the geometry fixed a picture is linear in the texture, so sending the residual back through the rasteriser
    again and again solves for it. That also undoes the blur of the look-ups, so the view lands as sharp as it was
    drawn. The residual goes back enlarged, or it would miss the texels that lie between two pixels' rays.
    """
    left, top, right, bottom = box = view.camera.box_round(scene.bound.means, _MARGIN)
    camera, wanted, texels = view.camera.cropped(*box), view.rgb[top:bottom, left:right], scene.texels
    large, binding = camera.resized(_ENLARGED * camera.width, _ENLARGED * camera.height), scene.binding
    drawn = rasterize(scene.bound, large, binding, sh_degree=0, faintest=_FAINTEST)
    grad, copies = torch.zeros_like(drawn.outputs.planes[: at.SUMS]), drawn.texel_gradients()

    def send_back(image: Float[Tensor, "h w 3"]) -> Float[Tensor, "k 3"]:
        grad[:3] = F.interpolate(image.permute(2, 0, 1)[None] / _ENLARGED**2, grad.shape[1:], mode="bilinear")[0]
        drawn.backward(grad, copies)
        return texels.from_image(binding.mipmap.take_gradient(copies).view_as(scene.texture))

    whole = ramp(scene.render(camera).mask, *_WHOLE)[..., None].expand_as(wanted)
    # A texel that the view barely touches should barely move.
    colors, rates = texels.from_image(scene.texture), _OVER_RELAXATION * trust[:, None] / (send_back(whole) + _DAMPING)
    low, high = (colors - leeway).clamp(0, 1), (colors + leeway).clamp(0, 1)
    for _ in range(rounds):
        colors = (colors + rates * send_back(whole * (wanted - scene.render(camera).rgb))).clamp(low, high)
        scene = replace(scene, texture=texels.to_image(colors))
    return scene


def trust_in(cosines: Float[Tensor, "k"], good: float = WELL_SEEN) -> Float[Tensor, "k"]:
    """How far to match a view, from its `visibility`. At a grazing angle, a pixel would smear over many texels."""
    return ramp(cosines / good, *_TRUSTED) ** 2
