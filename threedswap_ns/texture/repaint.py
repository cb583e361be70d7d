"""Take back a texture that was edited in another program."""

from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.images import over, resized
from threedswap_ns.texture.limits import LARGEST_TEXTURE
from threedswap_ns.texture.scene import Scene

_REPAINTED = 0.05
"""A texel that changed by more than this no longer has the photos' view-dependent colour."""


def apply_texture(scene: Scene, image: Float[Tensor, "h w 3or4"]) -> Scene:
    """Where `image` is transparent, the scene's own texture shows."""
    height, width, _ = image.shape
    if height != width or not 2 <= width <= LARGEST_TEXTURE:
        raise UserError(
            f"The texture is {width}×{height}. It must be square and at most {LARGEST_TEXTURE} wide, "
            "like the exported one. Pass a photo of a material as the material."
        )
    texture = over(image.to(scene.texture), resized(scene.texture, width)).contiguous()
    change = scene.texels.from_image((resized(texture, len(scene.texture)) - scene.texture).abs()).amax(1)
    return replace(scene.without_harmonics((change > _REPAINTED).float()), texture=texture)
