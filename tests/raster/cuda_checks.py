"""Run by test_cuda.py in processes of their own, because Numba chooses the simulator when it is imported."""

import sys
from types import SimpleNamespace

import torch

from tests.raster.scenes import assert_matches_oracle, random_scene


def training_step():
    """Every kernel of a run, once."""
    from threedswap_ns.capture.photo import Photo
    from threedswap_ns.geometry.descent import descend
    from threedswap_ns.geometry.fit import RATES, fresh_state
    from threedswap_ns.geometry.losses import image_loss
    from threedswap_ns.geometry.regularisers import Weights
    from threedswap_ns.raster.kernel import launch
    from threedswap_ns.raster.mipmap import Mipmap
    from threedswap_ns.raster.render import TextureBinding, pack_camera, rasterize, render
    from threedswap_ns.texture.fit import _rms_step
    from threedswap_ns.uv.fuse import SUMS, _integrate
    from threedswap_ns.uv.refine import _add_view

    surfels, camera, uv_maps, texture, _ = random_scene(0, count=20, width=9, height=7, texture_size=32)
    photo = Photo("", camera, torch.randint(256, (4, 7, 9), dtype=torch.uint8))
    render(surfels, camera, TextureBinding(uv_maps, Mipmap.of(texture))).rgb.sum().backward()
    colors, mipmap, volume = texture.detach().view(-1, 3), Mipmap.of(texture.detach()), torch.zeros(4, 4, 4, SUMS)
    drawn = rasterize(surfels, camera, TextureBinding(uv_maps, mipmap))
    terms, grad = image_loss(drawn.outputs, photo, Weights(0.1, 0.1, 0.1, 0.1))
    copies, state = drawn.texel_gradients(), fresh_state(20, colors)
    descend(drawn, drawn.backward(grad, copies), state, RATES, 20)
    launch(_rms_step, len(colors), colors, mipmap.take_gradient(copies), torch.zeros(len(colors), 2), 0.01, 1e-6)
    launch(_integrate, 16, volume, drawn.outputs.planes, pack_camera(camera), -torch.ones(3) / 2, 0.3, 0.5)
    sums, points = torch.zeros(20, 5), drawn.surfels.means
    view = photo.alpha.contiguous(), drawn.outputs.depth, pack_camera(camera), 1.0, 1.0
    launch(_add_view, 20, sums, points, (camera.position - points) / 2, torch.zeros(20), *view)
    return [sum(terms.values()), surfels.means.grad, texture.grad, state[:, :3], points, colors, volume, sums]


def simulate(path):
    assert_matches_oracle(1, 8, count=90, width=13, height=10, texture_size=32)
    torch.save(training_step(), path)


def on_gpu():
    """For `make test-gpu`, which needs not even pytest."""
    for seed, (width, height, degree, size) in enumerate(
        [(67, 45, 3, 64), (33, 70, 2, 37), (5, 3, 0, 2), (97, 31, 1, 96)]
    ):
        assert_matches_oracle(seed, width=width, height=height, degree=degree, texture_size=size, device="cuda")
    assert_matches_oracle(4, count=900, device="cuda")
    print("The CUDA kernels match the oracle.")


def compile_to_ptx():
    """Compile each kernel for the arguments that a real step gives it, instead of launching it."""
    import numba
    import numba.cuda.dispatcher
    from numba import cuda

    from threedswap_ns.export.outputs import model_outputs
    from threedswap_ns.raster import cuda as driver
    from threedswap_ns.raster import cuda_launch, kernel, pixels, render, shared
    from threedswap_ns.texture.scene import Scene

    numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
    compiled = set()

    def compile_instead(dispatcher, blocks, threads, *args, as_tuple=False):
        cuda_launch.register_device_functions()
        if dispatcher not in compiled:
            compiled.add(dispatcher)
            arrays = shared.kernel_arguments(args, torch.Tensor.numpy)
            types = tuple(map(dispatcher.typeof_pyval, (arrays,) if as_tuple else arrays))
            ptx, _ = cuda.compile_ptx(dispatcher.py_func, types, fastmath=True, cc=(9, 0))
            name = next(
                (cell.cell_contents.__name__ for cell in dispatcher.py_func.__closure__ or ()), dispatcher.__name__
            )
            print(name, "double" if ".f64" in ptx else "single")
        for arg in args:
            if isinstance(arg, torch.Tensor) and arg.dtype == torch.int64:
                arg.zero_()  # No kernel has run, so the counts are whatever was in memory.

    cuda_launch.run = driver.run = compile_instead
    kernel.on_cuda = pixels.on_cuda = render.on_cuda = lambda tensor: True
    training_step()
    surfels, camera, uv_maps, texture, labels = random_scene(0)
    scene = Scene(surfels, labels, None, uv_maps, texture, normals=texture.detach())
    model_outputs(scene, camera, torch.zeros(3))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
