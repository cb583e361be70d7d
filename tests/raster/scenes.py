"""Random scenes, and their comparison with the oracle."""

import torch
import torch.nn.functional as F

from tests.raster.oracle import oracle
from threedswap_ns.raster import layout
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import Surfels, TextureBinding, render


def random_scene(seed, *, count=120, width=67, height=45, degree=3, texture_size=64, device="cpu"):
    """Surfels of every size all round an off-centre camera with non-square pixels. A fifth are nearly edge-on."""
    torch.manual_seed(seed)
    eye = F.normalize(torch.randn(3), dim=0) * 2
    viewmat = Camera.look_at(eye, torch.zeros(3), focal=1, width=1, height=1).viewmat
    camera = Camera(viewmat.to(device), 0.9 * width, 0.7 * width, 0.41 * width, 0.58 * height, width, height)
    means = torch.randn(count, 3) * torch.where(torch.rand(count, 1) < 0.8, 0.5, 2.0)
    means[0], means[1] = eye * 1.2, eye * 0.9 + 0.05
    normals = F.normalize(torch.randn(count, 3), dim=-1)
    visibility = F.normalize(means - eye, dim=-1)
    grazing = normals - visibility * (
        (normals * visibility).sum(-1, keepdim=True) - 0.002 - 0.02 * torch.rand(count, 1)
    )
    normals[::5] = F.normalize(grazing, dim=-1)[::5]
    quats = torch.stack([1 + normals[:, 2], -normals[:, 1], normals[:, 0], torch.zeros(count)], -1)
    quats[1::5] = torch.randn_like(quats[1::5])
    scales = torch.rand(count, 2) * 4 - 4.8
    scales[1] = -2
    values = [means, quats, scales, torch.randn(count) * 3 + 1, torch.randn(count, 3)]
    values.append(torch.randn(count, (degree + 1) ** 2 - 1, 3) * 0.2)
    uv_maps = torch.randn(count // 2, 2, 4) * torch.rand(count // 2, 1, 1) * 1.5
    uv_maps[..., 3] = torch.rand(count // 2, 2) - (uv_maps[..., :3] * means[: count // 2, None]).sum(-1)
    surfels = Surfels(*(value.to(device).requires_grad_() for value in values))
    texture, labels = torch.rand(texture_size, texture_size, 3), torch.rand(count)
    return surfels, camera, uv_maps.to(device), texture.to(device).requires_grad_(), labels.to(device).requires_grad_()


def assert_matches_oracle(seed, reach=layout.BUNDLE_REACH, **options):
    surfels, camera, uv_maps, texture, labels = random_scene(seed, **options)
    planes = render(surfels, camera, TextureBinding(uv_maps, Mipmap.of(texture), True, reach), labels=labels).planes
    twin = random_scene(seed, **{**options, "device": "cpu"})
    expected, margin = oracle(*twin, reach)
    # Where a hit sits on a threshold, single precision may rightly fall on the other side.
    clear = margin > 2e-4
    assert clear.float().mean() > 0.9 and expected[layout.ALPHA].max() > 0.5
    torch.testing.assert_close(planes.cpu().double()[:, clear], expected[:, clear], atol=2e-4, rtol=2e-4)

    weights = torch.randn(layout.SUMS, *clear.shape) * clear
    names = [*vars(surfels), "texture", "labels"]
    ours = torch.autograd.grad(
        (planes[: layout.SUMS].cpu() * weights).sum(), [*vars(surfels).values(), texture, labels]
    )
    inputs = [*vars(twin[0]).values(), *twin[3:]]
    wanted = torch.autograd.grad((expected[: layout.SUMS] * weights).sum(), inputs, materialize_grads=True)
    for name, got, want in zip(names, ours, wanted, strict=True):
        if want.numel():
            tolerance = 2e-4 * float(want.abs().max())
            torch.testing.assert_close(
                got.cpu(), want, atol=tolerance, rtol=2e-3, msg=lambda text, name=name: f"{name}: {text}"
            )
