from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.raster.scenes import assert_matches_oracle, random_scene
from tests.tools import command
from threedswap_ns.raster import layout
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import Surfels, TextureBinding, rasterize, render

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("seed", "width", "height", "degree", "texture_size"),
    [
        (0, 67, 45, 3, 64),
        (1, 33, 70, 2, 37),
        (2, 64, 64, 1, 128),
        (3, 5, 3, 0, 2),
        (4, 97, 31, 3, 96),
        (5, 50, 50, 3, 256),
    ],
)
def test_values_and_gradients_match_the_oracle(device, seed, width, height, degree, texture_size):
    assert_matches_oracle(seed, width=width, height=height, degree=degree, texture_size=texture_size, device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reach", [0, 20])
def test_they_match_with_no_hits_bundled_and_with_most(device, reach):
    assert_matches_oracle(8, reach, device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_they_match_with_long_lists_of_surfels(device):
    assert_matches_oracle(4, count=900, device=device)


def test_they_match_in_the_narrow_lanes_of_a_processor_without_avx512():
    check = (
        "from tests.raster.scenes import assert_matches_oracle as check; from threedswap_ns.raster.lanes import WIDTH;"
        "check(0); check(4, 20, width=97, height=31); print(WIDTH)"
    )
    done = command("python", "-c", check, cwd=Path(__file__).parents[2], env={"NUMBA_CPU_NAME": "generic"})
    assert done.stdout.split()[-1] == "8"


@pytest.mark.parametrize("seed", range(3))
def test_a_picture_is_linear_in_the_texture(seed):
    surfels, camera, uv_maps, first, _ = random_scene(seed)
    second = torch.rand_like(first)
    a, b, mixed = (
        render(surfels, camera, TextureBinding(uv_maps, Mipmap.of(t))).rgb
        for t in (first, second, first.lerp(second, 0.3))
    )
    assert (a - b).abs().max() > 0.05
    torch.testing.assert_close(mixed, a.lerp(b, 0.3))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_rows_and_a_crop_change_nothing(device, seed):
    surfels, camera, *_ = random_scene(seed, device=device)
    whole = render(surfels, camera).planes
    torch.testing.assert_close(render(surfels[torch.randperm(len(surfels))], camera).planes, whole)
    crop = render(surfels, camera.cropped(9, 6, 50, 41)).rgb
    torch.testing.assert_close(crop, whole[:3, 6:41, 9:50].permute(1, 2, 0), atol=5e-3, rtol=0)


def test_gradients_are_the_same_every_time():
    def gradients():
        surfels, camera, uv_maps, texture, _ = random_scene(0, count=3000, width=200, height=150)
        loss = render(surfels, camera, TextureBinding(uv_maps, Mipmap.of(texture))).rgb.square().sum()
        return torch.autograd.grad(loss, [surfels.means, texture])

    assert all(torch.equal(a, b) for a, b in zip(gradients(), gradients(), strict=True))


@pytest.mark.parametrize("device", DEVICES)
def test_no_surfels_give_an_empty_picture(device):
    surfels, camera, *_ = random_scene(0, device=device)
    assert not render(surfels[:0], camera).planes.any()


@pytest.mark.parametrize("field", ["means", "quats", "scales", "opacities"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_diverged_surfel_is_left_out(device, field):
    surfels, camera, *_ = random_scene(0, device=device)
    value = getattr(surfels, field).detach().clone()
    value[:30] = torch.nan
    torch.testing.assert_close(
        render(replace(surfels, **{field: value}), camera).planes, render(surfels[30:], camera).planes
    )


@pytest.mark.parametrize("device", DEVICES)
def test_threads_may_render_at_once(device):
    surfels, camera, *_ = random_scene(0, count=2000, device=device)
    expected = render(surfels, camera).planes
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(got, expected) for got in pool.map(lambda _: render(surfels, camera).planes, range(16)))


def test_skipping_faint_hits_gives_no_gradient_to_what_a_pixel_never_showed():
    """Two dense layers and a faint one close the left of the picture. The right shows the wall behind."""
    opacities = torch.tensor([0.99, 0.5, 0.4, 0.9]).logit()
    means = torch.tensor([[0, 0, 1.0], [0, 0, 1.1], [0, 0, 1.2], [0, 0, 9.0]]) - torch.tensor([[0.5, 0, 0]])
    scales = torch.tensor([[1.0, 9], [1, 9], [1, 9], [99, 99]]).log()
    flat = torch.tensor([[1.0, 0, 0, 0]]).repeat(4, 1)
    surfels = Surfels(means, flat, scales, opacities, torch.zeros(4, 3), torch.zeros(4, 0, 3))
    camera, labels = Camera(torch.eye(4), 8.0, 8.0, 8.0, 2.0, 16, 4), torch.tensor([0, 0, 0, 1.0])
    drawn = rasterize(surfels, camera, labels=labels, faintest=0.005)
    closed = drawn.outputs.mask == 0
    assert closed.any() and not closed.all()
    grad = torch.zeros(layout.SUMS, 4, 16)
    grad[layout.MASK] = closed
    assert drawn.backward(grad)[3, layout.LABEL] == 0
