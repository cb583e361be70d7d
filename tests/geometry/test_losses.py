"""The fused losses against plain torch and its autograd."""

import pytest
import torch
import torch.nn.functional as F

from threedswap_ns.capture.photo import Photo
from threedswap_ns.geometry.losses import image_loss
from threedswap_ns.geometry.photometric import photometric
from threedswap_ns.geometry.regularisers import Weights, surface_losses
from threedswap_ns.raster import layout as at
from threedswap_ns.raster.camera import Camera
from threedswap_ns.raster.render import RenderOutputs


def plain_ssim(a, b):
    bell = (-(torch.arange(-5, 6.0, dtype=torch.float64) ** 2) / 4.5).softmax(0)

    def blur(image):
        return F.conv2d(image[:, None], (bell[:, None] * bell)[None, None], padding=5)

    ma, mb = blur(a), blur(b)
    spreads = (2 * (blur(a * b) - ma * mb) + 9e-4) / (blur(a * a + b * b) - ma**2 - mb**2 + 9e-4)
    return ((2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4) * spreads).mean()


@pytest.mark.parametrize("size", [(37, 53), (4, 3), (16, 32)])
def test_photometric_loss(size):
    torch.manual_seed(0)
    ours, photo, grad = torch.rand(3, *size), torch.rand(3, *size), torch.empty(3, *size)
    exact = ours.double().requires_grad_()
    error = exact - photo
    expected = 0.8 * error.abs().mean() + 0.2 * (1 - plain_ssim(exact, photo.double()))
    assert float(photometric(ours, photo, grad)) == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(grad.double(), torch.autograd.grad(expected, exact)[0], atol=1e-7, rtol=1e-3)


def random_planes(height, width):
    torch.manual_seed(0)
    planes = torch.rand(at.PLANES, height, width)
    alpha, depth = 0.8 + 0.2 * planes[at.ALPHA], 2 + 0.05 * planes[at.MOMENT]
    planes[at.ALPHA], planes[at.MOMENT], planes[at.MOMENT + 1] = (
        alpha,
        alpha * depth,
        alpha * depth**2 * (1.01 + 0.01 * planes[0]),
    )
    planes[at.NORMAL : at.NORMAL + 3] -= 0.5
    planes[at.MASK] = 0.2 * planes[at.MASK] + 0.8 * (torch.arange(width) < width // 2)
    return planes


@pytest.mark.parametrize("supplied", [False, True])
def test_surface_losses(supplied):
    height, width = 21, 35
    planes, photo = random_planes(height, width), 0.1 * torch.rand(3, height, width)
    camera, given = Camera(torch.eye(4), 40.0, 33.0, 15.0, 12.0, width, height), torch.randn(3, height, width)
    grad = torch.zeros_like(planes)
    terms = surface_losses(planes, camera, photo, given if supplied else None, Weights(1, 2, 3, 4), grad)

    p = planes.double().requires_grad_()
    alpha, normals, mask = p[at.ALPHA], p[at.NORMAL : at.NORMAL + 3], p[at.MASK]
    emphasis = 0.02 + 0.98 * mask.detach()
    down, across = torch.gradient(alpha / p[at.MOMENT])
    y, x = torch.meshgrid(torch.arange(height) + 0.5 - 12, torch.arange(width) + 0.5 - 15, indexing="ij")
    of_depth = torch.stack([-40 * across, -33 * down, x * across + y * down - alpha / p[at.MOMENT]])
    cosine = (F.normalize(given.double() if supplied else of_depth, dim=0) * normals).sum(0)
    rough = 0
    for axis in (1, 2):
        likeness = (1 - photo.diff(dim=axis).abs().sum(0) / 0.8) ** 8
        least = emphasis.unfold(axis - 1, 2, 1).amin(-1)
        rough = rough + (likeness * least * normals.diff(dim=axis).abs().sum(0)).sum()
    padded = F.pad(mask.detach(), (2,) * 4)
    around = torch.stack([padded[2 + dy : 2 + dy + height, 2 + dx : 2 + dx + width] for dy, dx in CROSS])
    spread = (alpha * p[at.MOMENT + 1] / p[at.MOMENT] ** 2 - 1 + 1e-6).sqrt()
    expected = {
        "normal": (emphasis * (alpha - cosine))[1:-1, 1:-1].sum(),
        "smoothness": 2 * rough,
        "distortion": 3 * (emphasis * spread * 0.04 / (spread + 0.04)).sum(),
        "outline": 4 * ((1 - mask)[around.amin(0) > 0.5].sum() + mask[around.amax(0) < 0.5].sum()),
    }
    for name, value in expected.items():
        assert float(terms[name]) == pytest.approx(value.item() / (width * height), rel=1e-3), name
    wanted = torch.autograd.grad(sum(expected.values()) / (width * height), p)[0]
    torch.testing.assert_close(grad.double(), wanted, atol=1e-5, rtol=2e-3)


CROSS = [(0, 0), (0, 2), (0, -2), (2, 0), (-2, 0)]


def test_ignored_pixels_give_no_colour_gradient():
    planes, usable = random_planes(20, 20), torch.full((1, 20, 20), 255, dtype=torch.uint8)
    usable[:, :8] = 0
    pixels = torch.randint(256, (4, 20, 20), dtype=torch.uint8)
    photo = Photo("", Camera(torch.eye(4), 20.0, 20.0, 10.0, 10.0, 20, 20), pixels, usable)
    _, grad = image_loss(RenderOutputs(planes), photo, Weights())
    assert not grad[:, :8].any() and grad[:3, 8:].all()
