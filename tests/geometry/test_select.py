"""Following an object round a capture, with a segmenter that knows only colours."""

from dataclasses import replace

import numpy as np
import torch

from tests.shapes import ball, cameras
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.geometry.frames import make_surfels, principal_frames
from threedswap_ns.geometry.lift import label_surfels
from threedswap_ns.geometry.select import follow, seed_in_box, seed_in_focus
from threedswap_ns.geometry.turntable import track
from threedswap_ns.geometry.whole import joined_parts
from threedswap_ns.progress import silent
from threedswap_ns.raster.render import render


class ByColor:
    """Its one answer is the red. Asked for several, it offers the blue, the red and both, and is surest of both."""

    def look(self, image):
        red, blue = image[..., 0] > 0.5, image[..., 2] > 0.5
        several = torch.stack([blue, red, red | blue]), torch.tensor([0.8, 0.8, 0.9])
        return lambda prompt: several if prompt.several else (red[None], torch.tensor([0.8]))


def snowman():
    """A red ball with a small blue one on top."""
    normals = torch.from_numpy(np.tile(ball().vertices, (2, 1))).float()
    red = torch.arange(len(normals)) < len(normals) // 2
    radii = torch.where(red, 0.7, 0.3)[:, None]
    frames, _ = principal_frames(torch.eye(3) - normals[:, :, None] * normals[:, None])
    colors = torch.stack([red, red & ~red, ~red], -1).float()
    surfels = make_surfels(
        normals * radii + ~red[:, None] * torch.tensor([0, 0, 1.0]), frames, 0.05 * radii.repeat(1, 2), 0.98, colors, 0
    )
    photos = [Photo(str(i), c, to_bytes(render(surfels, c).rgb)) for i, c in enumerate(cameras(24, size=96))]
    return surfels, red, photos


def test_one_view_of_the_object_labels_all_of_it_and_nothing_else():
    surfels, red, photos = snowman()
    first = min(photos, key=lambda photo: abs(photo.camera.position[2] - 1))
    object_masks = follow(ByColor(), photos, (first, (first.rgb[..., 0] > 0.5).float()), surfels, silent)
    labels = label_surfels(surfels, object_masks)
    assert labels[red].mean() > 0.98 and labels[~red].mean() < 0.03


def test_a_box_asks_for_one_answer():
    _, _, photos = snowman()
    photo = min(photos, key=lambda photo: abs(photo.camera.position[2]))
    red = photo.rgb[..., 0] > 0.5
    spots = red.nonzero().flip(1).float()
    assert torch.equal(seed_in_box(ByColor(), photo, torch.cat([spots.amin(0), spots.amax(0) + 1]))[1] > 0, red)


def test_the_focus_is_not_a_region_that_runs_off_the_frame():
    _, _, photos = snowman()
    blue_behind = [replace(p, pixels=torch.cat([p.pixels[:2], 255 - p.pixels[:1]])) for p in photos]
    photo, mask = seed_in_focus(ByColor(), blue_behind)
    assert torch.equal(mask > 0, photo.rgb[..., 0] > 0.5)


def test_the_default_object_takes_in_what_is_joined_to_it():
    surfels, _, photos = snowman()
    first = min(photos, key=lambda photo: abs(photo.camera.position[2] - 1))
    seed = first, (first.rgb[..., 0] > 0.5).float()
    assert label_surfels(surfels, follow(ByColor(), photos, seed, surfels, silent, whole=True)).mean() > 0.96


def test_from_its_head_the_whole_is_found_without_the_floor():
    surfels, red, _ = snowman()
    ticks = torch.linspace(-1.5, 1.5, 60)
    spots = torch.cartesian_prod(ticks, ticks, torch.tensor([-0.65]))
    floor = make_surfels(spots, torch.eye(3).repeat(3600, 1, 1), torch.full((3600, 2), 0.04), 0.98, 0 * spots, 0)
    known = torch.cat([surfels.means[:, 2] > 0.2, torch.zeros(3600, dtype=torch.bool)])
    above = [camera for camera in cameras(60, size=160) if camera.position[2] > 0]
    found = joined_parts(surfels.join(floor), known.float(), above, tips_only=False) + known
    assert found[: len(red)][surfels.means[:, 2] > -0.35].mean() > 0.97 and found[len(red) :].mean() < 0.005
    assert not joined_parts(surfels.join(floor), known.float(), above, tips_only=True).any()


def test_tracking_keeps_to_the_whole_though_a_part_is_offered():
    _, _, photos = snowman()
    wholes = {photo.name: (photo.rgb[..., 0] > 0.5) | (photo.rgb[..., 2] > 0.5) for photo in photos}
    masks = {photo.name: mask for photo, mask in track(ByColor(), photos, (photos[3], wholes["3"].float()))}
    assert masks.keys() == wholes.keys()
    assert all((masks[name] ^ whole).sum() < 0.02 * whole.sum() for name, whole in wholes.items())


def test_the_tip_of_a_horn_is_taken_in_and_a_knob_that_rests_on_the_object_is_not():
    normals = torch.from_numpy(ball().vertices).float()
    frames, _ = principal_frames(torch.eye(3) - normals[:, :, None] * normals[:, None])

    def sphere(centre, radius, every=1):
        points = (normals * radius + torch.tensor(centre))[: len(normals) // every]
        widths = torch.full((len(points), 2), 0.05 * radius * every**0.5)
        return make_surfels(points, frames[: len(points)], widths, 0.98, 0 * points, 0)

    surfels = sphere([0, 0, 0.0], 0.7).join(sphere([0.55, 0, 0.55], 0.09, 15))
    for height in np.arange(0.7, 1.1, 0.02):
        surfels = surfels.join(sphere([0, 0, float(height)], 0.025, 60))
    x, _, z = surfels.means.T
    knob, tip = (surfels.means.norm(dim=-1) > 0.71) & (x > 0.3), z > 0.95
    found = joined_parts(surfels, (~knob & ~tip).float(), cameras(30, size=192), tips_only=True)
    assert found[tip].mean() > 0.8 and not found[knob].any()
