"""The CUDA kernels beside gsplat's plain 3DGS, and a whole job: `python -m benchmarks.gpu`."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
import tyro

from benchmarks.globe import globe
from benchmarks.timing import Results, median_seconds
from benchmarks.whole_job import whole_job
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import render
from threedswap_ns.training.device import choose_device
from threedswap_ns.training.options import ObjectOptions


def beside_gsplat(count: int, width: int, height: int) -> dict[str, list[float]]:
    """gsplat's seconds and ours: for a frame, and for a frame with its gradients."""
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
    return {"cuda": forward, "cuda_backward": both}


def cuda_results() -> Results:
    results: Results = {}
    for size, scene in (("", (100_000, 800, 600)), ("_1m", (1_000_000, 1920, 1080))):
        for name, (theirs, ours) in beside_gsplat(*scene).items():
            results |= {f"{name}{size}_ms": 1000 * ours, f"{name}_vs_gsplat{size}": theirs / ours}
    return results


def main(
    data: Path | None = None, segmenter: str = ObjectOptions.segmenter, devices: tuple[str, ...] = ("cuda",)
) -> None:
    """Time the kernels and, with `data`, which holds scenes/ and references/, a whole job on each device."""
    choose_device("cuda")
    print(json.dumps(cuda_results(), indent=1))
    with tempfile.TemporaryDirectory() as work:
        for device in devices if data else ():
            assert data
            print(json.dumps(whole_job(data.resolve(), Path(work), segmenter, device), indent=1))


if __name__ == "__main__":
    tyro.cli(main)
