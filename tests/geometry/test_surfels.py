import numpy as np
import torch

from tests.raster.scenes import random_scene
from tests.shapes import ball, bowl, cameras, scene_of, waves
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.geometry.densify import refine, split
from threedswap_ns.geometry.frames import to_frames
from threedswap_ns.geometry.poses import angles_between, far_apart, focus, outward
from threedswap_ns.geometry.seeds import sky, triangulated, visual_hull
from threedswap_ns.geometry.stereo import confirmed, match
from threedswap_ns.raster.camera import Camera
from threedswap_ns.uv.mesh import Mesh


def test_a_split_keeps_the_mean_and_the_spread():
    parent = random_scene(0)[0].detach()[5:6]
    halves, rows = split(parent, torch.tensor([True]))

    def covariance(surfels):
        axes, offsets = to_frames(surfels.quats)[..., :2] * surfels.scales.exp()[:, None], surfels.means - parent.means
        return (axes @ axes.mT + offsets[:, :, None] * offsets[:, None]).mean(0)

    assert rows.tolist() == [0, 0]
    torch.testing.assert_close(halves.means.mean(0), parent.means[0])
    torch.testing.assert_close(covariance(halves), covariance(parent))


def test_refining_splits_the_neediest_up_to_the_budget():
    surfels = random_scene(0)[0].detach()
    _, rows = refine(surfels, torch.arange(120.0), torch.arange(120) >= 20, budget=110)
    assert rows.bincount().tolist() == [0] * 20 + [1] * 90 + [2] * 10


def test_a_cropped_photo_keeps_its_object_and_any_floater_where_they_were():
    scene, camera = scene_of(ball(), waves), cameras(1)[0].cropped(-100, -60, 300, 260)
    picture = scene.render(camera)
    photo = Photo("", camera, to_bytes(torch.cat([picture.rgb, picture.alpha[..., None]], -1)))
    tight = photo.round_object(torch.zeros(1, 3), 2)
    assert tight.pixels.numel() < photo.pixels.numel() / 3 and tight.pixels.sum() == photo.pixels.sum()
    assert (scene.render(tight.camera).alpha - tight.alpha).abs().max() < 0.01
    floater = camera.unproject(torch.full((320, 400), 3.0))[300, 20][None]
    wide = photo.round_object(floater, 2).camera
    x, y = wide.project(floater)[0][0]
    assert 0 < x < wide.width < 400 and 0 < y < wide.height < 320


def test_views_are_ordered_by_pose_and_not_by_index():
    turns = torch.tensor([0.0, 3.0, 0.5, 2.0, 1.2])
    eyes = torch.stack([turns.cos(), turns.sin(), 0 * turns], -1) * 3 + 1
    ring = [Camera.look_at(eye, torch.ones(3), focal=1, width=1, height=1) for eye in eyes]
    torch.testing.assert_close(focus(ring), torch.ones(3), atol=0.02, rtol=0)
    angles = angles_between(ring, torch.ones(3))
    assert far_apart(angles, 2) == [0, 1]
    assert outward(angles, range(5)) == [0, 2, 4, 3, 1]


def test_seeds_without_sparse_points_lie_on_the_object():
    scene = scene_of(ball(), lambda points, _: waves(points * 1.5) * waves(points.flip(-1) * 2.3).roll(1, -1) + 0.2)
    pictures = [(camera, scene.render(camera)) for camera in cameras(40, size=200)]
    photos = [Photo("", c, to_bytes(torch.cat([p.rgb, p.alpha[..., None]], -1))) for c, p in pictures]
    for points, _ in (triangulated(confirmed(match(photos, 192)), torch.empty(0, 3), 1000), visual_hull(photos)):
        assert len(points) > 100
        assert (points.norm(dim=-1) - 1).abs().median() < 0.08


def test_a_hollow_that_no_outline_shows_gets_no_lid():
    outer = bowl()
    cup = Mesh(
        np.concatenate([outer.vertices, 0.93 * outer.vertices]),
        np.concatenate([outer.faces, outer.faces[:, ::-1] + len(outer.vertices)]),
    )
    scene = scene_of(cup, lambda points, _: 0.2 * waves(points * 1.5) * waves(points.flip(-1) * 2.3).roll(1, -1) + 0.1)
    pictures = [(camera, scene.render(camera)) for camera in cameras(60, size=128)]
    points, _ = visual_hull([Photo("", c, to_bytes(torch.cat([p.rgb, p.alpha[..., None]], -1))) for c, p in pictures])
    central = points[points[:, :2].norm(dim=-1) < 0.6]
    assert (central[:, 2] > -0.2).sum() < 0.02 * (central[:, 2] < -0.6).sum()


def test_ignored_pixels_give_no_seeds():
    scene = scene_of(ball(), lambda points, _: waves(points * 1.5) * waves(points.flip(-1) * 2.3).roll(1, -1) + 0.2)
    hidden = torch.zeros(1, 64, 64, dtype=torch.uint8)
    photos = [Photo("", camera, to_bytes(scene.render(camera).rgb), hidden) for camera in cameras(20, size=64)]
    assert len(triangulated(confirmed(match(photos, 192)), torch.empty(0, 3), 1000)[0]) == 0


def test_a_far_sky_seeds_nothing_between_the_cameras():
    scene = scene_of(ball(), lambda points, _: waves(points * 1.5) * waves(points.flip(-1) * 2.3).roll(1, -1) + 0.2)
    photos = []
    for camera in cameras(40, size=96):
        picture, behind = scene.render(camera), waves(2 * torch.nn.functional.normalize(camera.rays(), dim=-1))
        photos.append(Photo("", camera, to_bytes(picture.rgb + (1 - picture.alpha[..., None]) * behind)))

    def in_the_air(views):
        radii = triangulated(views, torch.empty(0, 3), 4000)[0].norm(dim=-1)
        return ((radii > 1.4) & (radii < 3)).float().mean()

    matches = match(photos, 96)
    assert in_the_air(confirmed(matches)) < 0.01 < in_the_air(matches)
    points, colors = sky(confirmed(matches), 500)
    assert len(points) > 100 and points.norm(dim=-1).min() > 300
    assert (colors - waves(2 * torch.nn.functional.normalize(points, dim=-1))).abs().median() < 0.05
