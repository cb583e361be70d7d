"""The flaws of a hand-held capture, planted in exact pictures."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from tests.shapes import cameras, lumpy, scene_of, waves
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.geometry.calibration import Calibration
from threedswap_ns.geometry.exposure import measure_gains
from threedswap_ns.geometry.fit import GeometryFit
from threedswap_ns.geometry.frames import make_surfels
from threedswap_ns.geometry.poses import focus


@pytest.fixture(scope="module")
def scene():
    return scene_of(lumpy(0), lambda points, _: 0.15 + 0.4 * waves(points) + 0.2 * waves(points * 5))


def photos_of(scene, views, change=lambda index, rgb: rgb):
    return [Photo(str(i), camera, to_bytes(change(i, scene.render(camera).rgb))) for i, camera in enumerate(views)]


def test_exposure_and_white_balance_are_measured(scene):
    logs = 0.12 * torch.randn(30, 3, generator=torch.Generator().manual_seed(1))
    logs -= logs.mean(0)
    photos = photos_of(scene, cameras(30), lambda index, rgb: rgb * logs[index].exp())
    assert (measure_gains(scene.surfels, photos).log() - logs).abs().mean() < 0.015


def test_a_tone_that_follows_the_pose_is_left_to_the_scene(scene):
    views = cameras(30)
    photos = photos_of(scene, views, lambda index, rgb: rgb * (1 + 0.06 * views[index].position[0]))
    assert measure_gains(scene.surfels, photos).log().abs().max() < 0.02


def test_a_tone_that_a_camera_s_meter_would_choose_is_left_to_the_scene(scene):
    """Nearer views are fuller, so they are darkened. Their distances have no order, and noise is on top."""
    random = torch.Generator().manual_seed(2)
    zooms, noise = (0.25 * torch.randn(60, generator=random)).exp(), 0.1 * torch.randn(60, generator=random)
    views = [replace(c, fx=c.fx * zoom, fy=c.fy * zoom) for c, zoom in zip(cameras(60), zooms.tolist(), strict=True)]
    metered = -0.3 * torch.stack([scene.render(camera).rgb.mean() for camera in views]).log()
    metered, noise = metered - metered.mean(), noise - noise.mean()
    photos = photos_of(scene, views, lambda index, rgb: rgb * (metered + noise)[index].exp())
    left = measure_gains(scene.surfels, photos).log()[:, 1] - noise
    assert metered.std() > 0.08 and left.std() < 0.4 * metered.std()


def test_a_turned_pose_comes_back(scene):
    photos, turn = photos_of(scene, cameras(4, size=240)), torch.eye(4)
    turn[:3, :3] = torch.from_numpy(Rotation.from_rotvec([0.2, -0.3, 0.3], degrees=True).as_matrix())
    true = photos[0].camera
    photos[0] = loose = replace(photos[0], camera=replace(true, viewmat=turn @ true.viewmat))
    calibration, points = Calibration(photos), scene.surfels.means

    def miss():
        return (calibration.camera(loose).project(points)[0] - true.project(points)[0]).norm(dim=-1).mean()

    assert miss() > 1.5
    for _ in range(20):
        calibration.compare(scene.render(calibration.camera(loose)), calibration.posed(loose))
    assert miss() < 0.2


def test_a_photo_that_was_not_trained_on_gets_the_error_that_the_others_share(scene):
    true = photos_of(scene, cameras(5, size=240))
    *photos, unseen = (replace(photo, camera=replace(photo.camera, cx=photo.camera.cx + 1)) for photo in true)
    calibration, points = Calibration(photos), scene.surfels.means
    for photo in photos * 15:
        calibration.compare(scene.render(calibration.camera(photo)), calibration.posed(photo))
    assert (calibration.camera(unseen).project(points)[0] - true[-1].camera.project(points)[0]).abs().mean() < 0.15


def test_what_passes_by_and_a_shaken_photo_count_for_little(scene):
    photos = photos_of(scene, cameras(4, size=240))
    sharp, picture = photos[0], scene.render(photos[0].camera)
    assert Calibration(photos).compare(picture, sharp) is None

    crossed = sharp.pixels.clone()
    crossed[:, 40:200, 90:130] = torch.tensor([220, 30, 200], dtype=torch.uint8)[:, None, None]
    trust = Calibration(photos).compare(picture, replace(sharp, pixels=crossed))
    assert trust[40:200, 90:130].max() < 0.1 and trust[:, 150:].min() == 1

    shaken = F.avg_pool2d(sharp.pixels.float(), (1, 11), 1, (0, 5)).byte()
    assert Calibration(photos).compare(picture, replace(sharp, pixels=shaken)).max() < 0.3


def test_a_floater_that_one_photo_wants_is_dropped(scene):
    views = [camera for camera in cameras(60, size=48) if camera.position[2] > 0.5][:20]
    spot = views[0].position.lerp(focus(views), 0.1)[None]
    floater = make_surfels(spot, views[0].rotation.T[None], torch.full((1, 2), 0.03), 0.9, torch.ones(1, 3), 1)
    plain = scene.plain()
    hazy = replace(plain, surfels=plain.surfels.join(floater), labels=F.pad(plain.labels, (0, 1)))
    fit, photos = GeometryFit(hazy.surfels, hazy.labels, views, 800, len(hazy.labels)), photos_of(hazy, views)
    for step in range(19):
        fit.step(photos[step], step)
    assert fit.surfels.opacities[fit.labels == 0].sigmoid() > 0.8
    fit.step(photos[19], 19)
    assert fit.labels.all()
