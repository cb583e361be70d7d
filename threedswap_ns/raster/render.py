"""The rasteriser's public face: `render` draws `Surfels`. All tensors are float32 and on one device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import launch, on_cuda
from threedswap_ns.raster.memory import TEXEL
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.project import project, project_backward


@dataclass(frozen=True, eq=False)
class Surfels:
    """Flat Gaussians, in the form that is optimised."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    """(w, x, y, z), of any length. The rotation's columns are the two axes and the normal."""
    scales: Float[Tensor, "n 2"]
    """Logarithms of the standard deviations."""
    opacities: Float[Tensor, "n"]
    """Logits."""
    features_dc: Float[Tensor, "n 3"]
    """Spherical harmonics of degree 0. A textured surfel has its texel instead."""
    features_rest: Float[Tensor, "n k 3"]

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Tensor | slice) -> Surfels:
        return Surfels(*(value[rows] for value in vars(self).values()))

    @property
    def sh_degree(self) -> int:
        return round((self.features_rest.shape[1] + 1) ** 0.5) - 1

    def to(self, device: torch.device) -> Surfels:
        return Surfels(*(value.to(device) for value in vars(self).values()))

    def clone(self) -> Surfels:
        return Surfels(*(value.detach().clone() for value in vars(self).values()))

    def detach(self) -> Surfels:
        return Surfels(*(value.detach() for value in vars(self).values()))

    def join(self, other: Surfels) -> Surfels:
        return Surfels(*(torch.cat(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def only(self, shown: Bool[Tensor, "n"]) -> Surfels:
        """The same rows, with the others invisible."""
        return replace(self, opacities=torch.where(shown, self.opacities, -torch.inf))


@dataclass(frozen=True, eq=False)
class TextureBinding:
    """A texture, and how the first m surfels are bound to it."""

    uv_maps: Float[Tensor, "m 2 4"]
    """For each, the affine map from a hit's world position to (u, v): its Jacobian, then its offset.

    (0, 0) is the texture's top left corner and (1, 1) its bottom right. The maps get no gradient.
    """
    mipmap: Mipmap
    view_dependent: bool = True
    """Whether these surfels add their harmonics to the texel."""


@dataclass(frozen=True, eq=False)
class RenderOutputs:
    """Everything seen from one camera. Gradients flow through all but `depth` and `uv`."""

    planes: Float[Tensor, "planes h w"]

    @property
    def rgb(self) -> Float[Tensor, "h w 3"]:
        """On black, and not clamped."""
        return self.planes[at.COLOR : at.COLOR + 3].permute(1, 2, 0)

    @property
    def normals(self) -> Float[Tensor, "h w 3"]:
        """In the camera's frame and turned toward it. A blend, so shorter than one."""
        return self.planes[at.NORMAL : at.NORMAL + 3].permute(1, 2, 0)

    @property
    def alpha(self) -> Float[Tensor, "h w"]:
        return self.planes[at.ALPHA]

    @property
    def mask(self) -> Float[Tensor, "h w"]:
        """The blend of the surfels' labels."""
        return self.planes[at.MASK]

    @property
    def depth(self) -> Float[Tensor, "h w"]:
        """That of the median hit, along the camera's axis. Zero where there is no hit."""
        return self.planes[at.MEDIAN].detach()

    @property
    def uv(self) -> Float[Tensor, "h w 2"]:
        """That of the last textured hit up to the median. Zero where there is none."""
        return self.planes[at.UV : at.UV + 2].detach().permute(1, 2, 0)


def pack_camera(camera: Camera) -> Float[Tensor, "16"]:
    """A camera as kernels read it."""
    intrinsics = camera.viewmat.new_tensor([camera.fx, camera.fy, camera.cx, camera.cy])
    return torch.cat([camera.viewmat[:3].flatten(), intrinsics])


def _driver(tensor: Tensor) -> Any:
    return import_module("threedswap_ns.raster.cuda" if on_cuda(tensor) else "threedswap_ns.raster.cpu")


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Tensor, settings: tuple[int, ...], uv_maps: Tensor, *inputs: Tensor) -> Tensor:
        *surfels, labels, _, texels = (value.contiguous() for value in inputs)
        means, (width, height, *_) = surfels[0], settings
        records, spans = means.new_empty(len(means), at.RECORD), means.new_empty(len(means), at.SPAN, dtype=torch.int32)
        launch(project, len(means), *surfels, uv_maps, labels, camera, *settings, records, spans)
        image = means.new_empty(at.PLANES, height, width)
        kept = _driver(means).blend(records, spans, texels, image, exact=any(ctx.needs_input_grad))
        ctx.settings = settings
        ctx.save_for_backward(camera, uv_maps, records, spans, texels, image, *surfels, *kept)
        return image

    @staticmethod
    def backward(ctx: Any, grad_image: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        camera, uv_maps, records, spans, texels, image, *others = ctx.saved_tensors
        surfels, kept = others[:6], others[6:]
        grads, grad_texels = _driver(records).blend_backward(
            records, spans, texels, image, kept, grad_image.contiguous(), ctx.needs_input_grad[-1]
        )
        results: list[Tensor | None] = [None] * len(surfels)
        if any(ctx.needs_input_grad[3:9]):
            results = [torch.zeros_like(value) for value in surfels]
            means, quats, scales, _, _, rest = surfels
            view = (uv_maps, camera, *ctx.settings[3:], records, spans)
            launch(project_backward, len(means), means, quats, scales, rest, *view, grads, *results)
        return None, None, None, *results, grads[:, at.LABEL], grads[:, at.ABSGRAD], grad_texels


def render(
    surfels: Surfels,
    camera: Camera,
    binding: TextureBinding | None = None,
    *,
    labels: Float[Tensor, "n"] | None = None,
    sh_degree: int = 3,
    absgrad: Float[Tensor, "n"] | None = None,
) -> RenderOutputs:
    """Blend, front to back by the depth of their centres, the surfels that each pixel's ray hits.

    When no input requires a gradient, a CPU shares one look-up in the texture among hits that land close together.

    Args:
        labels: What the picture's mask blends. By default, one for the surfels that are bound to the texture.
        sh_degree: Harmonics above this degree are left out.
        absgrad: Its gradient receives, for each surfel, the sum over pixels of the size of the gradient of its centre
            on the screen. Densification looks for large ones.
    """
    means = surfels.means
    uv_maps = means.new_empty(0, 8) if binding is None else binding.uv_maps.detach().flatten(1).contiguous()
    if labels is None:
        labels = means.new_zeros(len(means))
        labels[: len(uv_maps)] = 1
    count = min((sh_degree + 1) ** 2 - 1, surfels.features_rest.shape[1])
    size, textured_count = (binding.mipmap.size, count * binding.view_dependent) if binding else (0, 0)
    texels = binding.mipmap.texels if binding else means.new_empty(0, TEXEL)
    settings = (camera.width, camera.height, size, count, textured_count)
    probe = means.new_empty(0) if absgrad is None else absgrad
    return RenderOutputs(
        _Render.apply(pack_camera(camera).to(means), settings, uv_maps, *vars(surfels).values(), labels, probe, texels)
    )
