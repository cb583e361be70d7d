"""The CUDA kernels beside gsplat's plain 3DGS: `python -m benchmarks.gpu`. It does not need nerfstudio."""

import json
from dataclasses import replace

import torch

from benchmarks.globe import globe
from benchmarks.timing import Results, median_seconds
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import render


def beside_gsplat(count: int, width: int, height: int) -> tuple[float, float]:
    """Our frame rate over gsplat's: forward, then forward and backward."""
    from gsplat import rasterization

    surfels, binding, camera = globe(count, width, height, "cuda")
    texture = torch.rand(1024, 1024, 3, device="cuda", requires_grad=True)
    for value in vars(surfels).values():
        value.requires_grad_()
    thick = torch.cat([surfels.scales, surfels.scales[:, :1] - 4.6], 1).exp()
    harmonics = torch.cat([surfels.features_dc[:, None], surfels.features_rest], 1)
    gaussians = [
        v.detach().requires_grad_()
        for v in (surfels.means, surfels.quats, thick, surfels.opacities.sigmoid(), harmonics)
    ]
    intrinsics = torch.tensor([[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]], device="cuda")

    def theirs() -> torch.Tensor:
        return rasterization(*gaussians, camera.viewmat[None], intrinsics, width, height, sh_degree=3, packed=False)[0]

    def train_ours() -> None:
        render(surfels, camera, replace(binding, mipmap=Mipmap.of(texture))).rgb.sum().backward()

    with torch.no_grad():
        forward = median_seconds(theirs, lambda: render(surfels, camera, binding), repeats=50)
    both = median_seconds(lambda: theirs().sum().backward(), train_ours, repeats=50)
    return forward[0] / forward[1], both[0] / both[1]


def cuda_results() -> Results:
    small, large = beside_gsplat(100_000, 800, 600), beside_gsplat(1_000_000, 1920, 1080)
    names = "cuda_vs_gsplat", "cuda_backward_vs_gsplat", "cuda_vs_gsplat_1m", "cuda_backward_vs_gsplat_1m"
    return dict(zip(names, (*small, *large), strict=True))


if __name__ == "__main__":
    print(json.dumps(cuda_results(), indent=1))
