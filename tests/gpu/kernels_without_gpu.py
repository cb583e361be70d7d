"""Run by test_kernels.py in processes of their own, because Numba chooses the simulator when it is imported."""

import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import torch

from tests.raster.scenes import assert_matches_oracle, random_scene
from tests.shapes import ball, cameras, scene_of, waves
from threedswap_ns.training.self_check import sample_step

TINY = torch.device("cpu"), 30, 19, 7


def simulate(path):
    assert_matches_oracle(1, 8, count=90, width=19, height=10, texture_size=32)
    torch.save(sample_step(*TINY), path)


def compile_kernels():
    """Compile each kernel for the arguments that a real step gives it, instead of launching it."""
    import numba.cuda.dispatcher

    from threedswap_ns.export.outputs import model_outputs
    from threedswap_ns.raster import cuda as driver
    from threedswap_ns.raster import cuda_compile, cuda_launch, kernel, pixels, render
    from threedswap_ns.texture.material import refinish

    numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    compiled, plain = set(), scene_of(ball(2), waves, texel=0.1)
    gold = refinish(replace(plain, normals=plain.texture, shading=plain.own_light.shading), 0.3, 1)

    def compile_instead(function, blocks, threads, *args, body=None):
        values, name = [], (body or function).__name__
        kinds = cuda_launch.flatten((args,) if body else args, values)
        if (name, kinds) not in compiled:
            compiled.add((name, kinds))
            ptx = cuda_compile.to_ptx(function, name, kinds, (9, 0))
            parameters = re.findall(r"\.param \.(\w+)", re.search(r"\.entry [^)]*", ptx)[0])
            assert parameters == ["u64" if isinstance(value, int) else "f32" for value in values], name
            assert (cuda_compile.ENTRY + name).encode() in cuda_compile.to_cubin(ptx, (9, 0))
            print(name, "double" if ".f64" in ptx else "single")
        for arg in args:
            if isinstance(arg, torch.Tensor) and not arg.is_floating_point():
                arg.fill_(1)  # No kernel has run, so the counts are whatever was in memory.

    cuda_launch.run = driver.run = compile_instead
    kernel.on_cuda = pixels.on_cuda = render.on_cuda = lambda tensor: True
    sample_step(*TINY)
    surfels, camera, *_ = random_scene(0)
    render.render(surfels, camera).rgb.sum().backward()
    dict(model_outputs(gold, cameras(1, 16)[0], torch.zeros(3)))
    gold.coat.sheen(torch.rand(4, 2), torch.rand(4, 3), torch.eye(3))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
