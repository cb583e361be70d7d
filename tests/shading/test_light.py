"""Find a light that is known."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.shading.truth import SUN
from tests.shapes import ball, lumpy, pair, scene_of, waves
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.frames import make_surfels
from threedswap_ns.images import to_linear, to_srgb, write_image
from threedswap_ns.shading.coat import COLOR
from threedswap_ns.shading.directions import in_panorama, spread_evenly
from threedswap_ns.shading.sky import read_sky
from threedswap_ns.shading.transport import Receiver
from threedswap_ns.texture.layers import layers_of


def spots(points):
    return torch.where(waves(points)[:, :1] > 0.75, 0.08, 0.7).expand(-1, 3)


def sunlit(normals):
    return torch.tensor([0.22, 0.25, 0.3]) + (normals @ SUN).clamp(min=0)[:, None] * torch.tensor([0.95, 0.88, 0.78])


def in_a_room(scene):
    """Grey, with a red wall toward +x."""
    ways = spread_evenly(3000)
    across = F.normalize(torch.linalg.cross(ways, torch.tensor([[0.1, 0.2, 1.0]])), dim=1)
    frames = torch.stack([across, torch.linalg.cross(ways, across), ways], -1)
    colors = torch.where(ways[:, :1] > 0.9, torch.tensor([0.9, 0.1, 0.1]), 0.55)
    walls = make_surfels(20 * ways, frames, torch.full((3000, 2), 1.2), 0.98, colors, 1)
    return replace(scene, surfels=scene.surfels.join(walls), labels=F.pad(scene.labels, (0, 3000)))


def test_the_sun_and_its_colour_are_found_and_the_markings_are_albedo():
    scene = scene_of(lumpy(0), lambda points, normals: to_srgb(spots(points) * sunlit(normals)))
    sky, points = scene.own_light.sky, scene.texels.positions
    assert F.normalize(sky.sun_colors.mean(1) @ sky.sun_directions, dim=0) @ SUN > 0.99
    red, _, blue = sky.sun_colors.sum(0)
    assert red > 1.1 * blue
    errors = (to_linear(layers_of(scene)[:, COLOR] / 255) / spots(points)).log()
    assert (errors - errors.median()).abs().median() < 0.06


def test_paint_that_absorbs_a_channel_leaves_the_shading_as_deep_as_it_is():
    scene = scene_of(ball(), lambda points, normals: to_srgb(torch.tensor([0.7, 0.45, 0]) * sunlit(normals)))
    errors = (scene.own_light.captured[:, 1] / sunlit(Receiver(scene.surface).normals)[:, 1]).log()
    assert errors.std() < 0.05


def test_the_surroundings_are_reflected_and_without_them_a_neutral_studio_is():
    scene = scene_of(ball(), lambda points, normals: to_srgb(0.6 * sunlit(normals)))
    red, green, _ = in_panorama(in_a_room(scene).own_light.sky.radiance, torch.eye(3)[0])
    assert red > 10 * green
    studio = scene.own_light.sky.radiance
    assert studio.std(-1).max() < 1e-4 and studio.max() > 10 * studio.min()


def test_a_dapple_stays_light_and_a_pale_label_does_not():
    dapple, label = F.normalize(torch.tensor([[-0.5, 0.3, 0.8], [0.1, 0.7, 0.7]]), dim=1)

    def paint(points, normals):
        warm = (-((points - dapple).norm(dim=1, keepdim=True) / 0.16).square()).exp() * torch.tensor([0.9, 0.75, 0.55])
        pale = ((points - label).norm(dim=1, keepdim=True) < 0.16) * torch.tensor([2.0, 1.9, 1.7])
        return to_srgb(0.25 * sunlit(normals) * (1 + warm + pale))

    scene = in_a_room(scene_of(ball(), paint))
    receiver = Receiver(scene.surface)
    gains = (scene.own_light.captured[:, :3] / sunlit(receiver.normals)).mean(1)
    at_dapple, at_label = (gains / gains.median())[torch.cdist(torch.stack([dapple, label]), receiver.points).argmin(1)]
    assert at_dapple > 1.3 and at_label < 1.1


def test_one_part_shades_another():
    receiver = Receiver(pair())
    inner = (receiver.points.norm(dim=1) < 0.31) & (receiver.normals[:, 0] > 0.9)
    assert receiver.sunlit(torch.eye(3)[0])[inner].max() == 0
    assert receiver.sunlit(F.normalize(torch.tensor([1.0, 0, 2]), dim=0))[inner].mean() > 0.7


def test_an_environment_that_cannot_be_used_is_refused(tmp_path):
    write_image(torch.rand(32, 32, 3), tmp_path / "square.png")
    write_image(torch.zeros(16, 32, 3), tmp_path / "black.png")
    (tmp_path / "cut.hdr").write_bytes(b"#?RADIANCE")
    for name, cause in (
        ("square.png", "not a panorama"),
        ("black.png", "is black"),
        ("cut.hdr", "damaged"),
        ("no.exr", "No such"),
    ):
        with pytest.raises(UserError, match=cause):
            read_sky(tmp_path / name)
