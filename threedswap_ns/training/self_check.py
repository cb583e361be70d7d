"""Before a GPU is first trusted, every kernel runs on a small scene there and on the CPU, and the two must agree."""

import torch
from torch import Tensor

from threedswap_ns.capture.photo import Photo
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.comparison import Comparison
from threedswap_ns.geometry.descent import VALUES, descend
from threedswap_ns.geometry.fit import RATES, fresh_state
from threedswap_ns.geometry.losses import image_loss
from threedswap_ns.geometry.regularisers import Weights
from threedswap_ns.progress import log
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import Surfels, TextureBinding, rasterize
from threedswap_ns.raster.shared import package_digest
from threedswap_ns.texture.fit import step_texture
from threedswap_ns.uv.fuse import SUMS, integrate
from threedswap_ns.uv.refine import add_view

_TOLERANCE = 0.02
"""Of a result's norm. A hit on a threshold may rightly fall either side of it, and a fault is off by far more."""
_TEXTURE_SIDE, _VOXELS = 32, 4


def sample_step(device: torch.device, count: int = 300, width: int = 53, height: int = 37) -> dict[str, Tensor]:
    """What the kernels of a reconstruction make of random surfels, of which half have a texture."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return (torch.rand(shape, generator=generator) - 0.5).to(device)

    camera = Camera.look_at(
        torch.tensor([2.0, 0.3, 0.5]), torch.zeros(3), focal=1.5 * width, width=width, height=height
    )
    camera, shapes = camera.to(device), (random(count, 3), random(count, 4), random(count, 2) - 2.5)
    surfels = Surfels(*shapes, 6 * random(count) + 2, random(count, 3), random(count, 15, 3) / 4)
    uv_maps, texture = random(count // 2, 2, 4) / 2, random(_TEXTURE_SIDE, _TEXTURE_SIDE, 3) + 0.5
    uv_maps[..., 3] += 0.5
    photo, mipmap = Photo("", camera, (255 * (random(4, height, width) + 0.5)).byte().cpu()), Mipmap.of(texture)

    drawn = rasterize(surfels, camera, TextureBinding(uv_maps, mipmap))
    terms, grad = image_loss(drawn.outputs, photo, Weights(0.1, 0.1, 0.1, 0.1))
    comparison = Comparison.of(drawn.outputs, photo, texture.new_ones(3))
    copies, state, before = drawn.texel_gradients(), fresh_state(count, texture), surfels.means.clone()
    descend(drawn, drawn.backward(grad, copies), state, RATES, count)
    squares = texture.new_zeros(_TEXTURE_SIDE**2, 2)
    step_texture(texture, mipmap.take_gradient(copies), squares, 0.01, 1e-6)
    volume, sums = texture.new_zeros(_VOXELS, _VOXELS, _VOXELS, SUMS), texture.new_zeros(count, 5)
    integrate(volume, drawn.outputs.planes, camera, texture.new_full((3,), -0.5), 0.3, 0.5)
    view = photo.alpha, drawn.outputs.depth, camera, 1.0, 1.0
    add_view(sums, before, (camera.position - before) / 2, texture.new_zeros(count), *view)
    results = {
        "picture": drawn.outputs.rgb,
        "normals": drawn.outputs.normals,
        "depth": drawn.outputs.depth,
        "loss": torch.stack(list(terms.values())),
        "loss's gradient": grad,
        "comparison": comparison.planes,
        "pose": comparison.misalignment(torch.ones_like(comparison.planes[0]), 2.0),
        "surfels' gradient": state[:, :VALUES],
        "surfels' means": surfels.means,
        "texture's gradient": squares[:, 0].sqrt(),
        "texture": texture,
        "fused volume": volume,
        "carving": sums,
    }
    return {name: value.cpu() for name, value in results.items()}


def disagreements(found: dict[str, Tensor], expected: dict[str, Tensor]) -> list[str]:
    return [name for name, value in expected.items() if not (found[name] - value).norm() < _TOLERANCE * value.norm()]


def check_kernels(device: torch.device) -> None:
    """A pass is remembered for this code, compiler and kind of GPU."""
    from threedswap_ns.raster.cuda_compile import cache_file, keep

    name = torch.cuda.get_device_name(device)
    passed = cache_file("checked", package_digest(), name)
    if passed.exists():
        return
    log.info(f"Checking the kernels on the {name} against the CPU's. This happens once.")
    expected, advice = sample_step(torch.device("cpu")), "To run on the CPU, set `device` to cpu."
    try:
        wrong = disagreements(sample_step(device), expected)
    except Exception as error:  # The compiler, the linker and the driver each have errors of their own.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"The kernels do not run on the {name}: {cause.rstrip('.')}. {advice}") from error
    if wrong:
        raise UserError(f"The kernels on the {name} disagree with the CPU's in the {', '.join(wrong)}. {advice}")
    keep(passed, name.encode())
