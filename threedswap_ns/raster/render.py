"""The rasteriser's public face: `render` draws `Surfels`. All tensors are float32 and on one device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.kernel import launch, on_cuda
from threedswap_ns.raster.lookup import Texture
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
        if isinstance(rows, slice):
            return Surfels(*(value[rows] for value in vars(self).values()))
        rows = (rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows).to(self.means.device)
        return Surfels(*(value.index_select(0, rows) for value in vars(self).values()))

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
    bundle_reach: float = at.BUNDLE_REACH
    """With zero, every hit reads the texture alone."""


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


@lru_cache(maxsize=4096)
def _intrinsics(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Float[Tensor, "1 4"]:
    """Kept, because a copy to a GPU waits for all the work before it."""
    return torch.tensor([values], dtype=dtype, device=device)


def pack_camera(camera: Camera) -> Float[Tensor, "16"]:
    """A camera as kernels read it."""
    intrinsics = _intrinsics((camera.fx, camera.fy, camera.cx, camera.cy), camera.viewmat.dtype, camera.viewmat.device)
    return torch.cat([camera.viewmat[:3], intrinsics]).flatten()


def _driver(tensor: Tensor) -> Any:
    return import_module("threedswap_ns.raster.cuda" if on_cuda(tensor) else "threedswap_ns.raster.cpu")


@dataclass(frozen=True, eq=False)
class Rasterization:
    """A picture with all that its gradient needs, for an optimiser that does without autograd."""

    outputs: RenderOutputs
    surfels: Surfels
    uv_maps: Float[Tensor, "m 8"]
    texture: Texture
    camera: Float[Tensor, "16"]
    harmonics: tuple[int, int]
    """How many coefficients the plain surfels use, and how many the bound ones."""
    records: Float[Tensor, "n record"]
    spans: Int[Tensor, "n span"]
    bins: tuple[Tensor, ...]

    def texel_gradients(self) -> Float[Tensor, "copies texels 4"]:
        """Zeros for `backward` to add to. Their sum is the gradient."""
        return self.records.new_zeros(_driver(self.records).texture_copies(), *self.texture.texels.shape)

    def backward(
        self, grad_planes: Float[Tensor, "planes h w"], grad_texels: Float[Tensor, "copies texels 4"] | None = None
    ) -> Float[Tensor, "n record"]:
        """The gradients of the records. The rows of surfels outside the picture hold nothing of meaning."""
        copies = self.records.new_empty(0, 0, TEXEL) if grad_texels is None else grad_texels
        return _driver(self.records).blend_backward(
            self.records, self.spans, self.texture, self.outputs.planes, self.bins, grad_planes, copies
        )


def rasterize(
    surfels: Surfels,
    camera: Camera,
    binding: TextureBinding | None = None,
    *,
    labels: Float[Tensor, "n"] | None = None,
    sh_degree: int = 3,
    faintest: float = 0.0,
) -> Rasterization:
    """As `render`, but outside autograd.

    Args:
        faintest: A CPU's `backward` may pass over hits that add less than this to their pixels.
    """
    surfels = Surfels(*(value.detach().contiguous() for value in vars(surfels).values()))
    means, packed = surfels.means, pack_camera(camera).to(surfels.means)
    uv_maps = means.new_empty(0, 8) if binding is None else binding.uv_maps.detach().flatten(1).contiguous()
    if labels is None:
        labels = means.new_zeros(len(means))
        labels[: len(uv_maps)] = 1
    count = min((sh_degree + 1) ** 2 - 1, surfels.features_rest.shape[1])
    texture, textured_count = Texture(means.new_empty(0, TEXEL), 0, 0.0), 0
    if binding:
        texture = Texture(binding.mipmap.texels.detach(), binding.mipmap.size, float(binding.bundle_reach))
        textured_count = count * binding.view_dependent
    records, spans = means.new_empty(len(means), at.RECORD), means.new_empty(len(means), at.SPAN, dtype=torch.int32)
    view = packed, camera.width, camera.height, texture.side, count, textured_count
    launch(project, len(means), *vars(surfels).values(), uv_maps, labels.contiguous(), *view, records, spans)
    planes = means.new_empty(at.PLANES, camera.height, camera.width)
    bins = _driver(means).blend(records, spans, texture, planes, faintest)
    return Rasterization(
        RenderOutputs(planes), surfels, uv_maps, texture, packed, (count, textured_count), records, spans, bins
    )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drawn: Rasterization, *inputs: Tensor | None) -> Tensor:
        """The inputs are the six of `Surfels`, the labels and the texels."""
        ctx.drawn = drawn
        return drawn.outputs.planes.detach()

    @staticmethod
    def backward(ctx: Any, grad_planes: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        drawn: Rasterization = ctx.drawn
        surfels, copies = drawn.surfels, drawn.texel_gradients() if ctx.needs_input_grad[-1] else None
        grads, results = drawn.backward(grad_planes.contiguous(), copies), [None] * 6
        if any(ctx.needs_input_grad[1:7]):
            results = [torch.zeros_like(value) for value in vars(surfels).values()]  # type: ignore[misc]
            shapes = surfels.means, surfels.quats, surfels.scales, surfels.features_rest
            view = drawn.uv_maps, drawn.camera, *drawn.harmonics, drawn.records, drawn.spans
            launch(project_backward, len(surfels), *shapes, *view, grads, *results)
        labels = grads[:, at.LABEL].where(drawn.spans[:, at.LEFT] != drawn.spans[:, at.RIGHT], 0)
        return None, *results, labels if ctx.needs_input_grad[7] else None, None if copies is None else copies.sum(0)


def render(
    surfels: Surfels,
    camera: Camera,
    binding: TextureBinding | None = None,
    *,
    labels: Float[Tensor, "n"] | None = None,
    sh_degree: int = 3,
) -> RenderOutputs:
    """Blend, front to back by the depth of their centres, the surfels that each pixel's ray hits.

    Args:
        labels: What the picture's mask blends. By default, one for the surfels that are bound to the texture.
        sh_degree: Harmonics above this degree are left out.
    """
    inputs = *vars(surfels).values(), labels, binding.mipmap.texels if binding else None
    tracked = torch.is_grad_enabled() and any(value is not None and value.requires_grad for value in inputs)
    drawn = rasterize(surfels, camera, binding, labels=labels, sh_degree=sh_degree)
    return RenderOutputs(_Differentiable.apply(drawn, *inputs)) if tracked else drawn.outputs
