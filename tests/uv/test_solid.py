"""The object's mesh is closed, stands flat, and has the detail that the photos hold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from tests.shapes import ball, bowl, cameras, scene_of, waves
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.progress import silent
from threedswap_ns.uv.atlas import unwrap_atlas
from threedswap_ns.uv.binding import gutter_for
from threedswap_ns.uv.fuse import fuse
from threedswap_ns.uv.mesh import Mesh
from threedswap_ns.uv.refine import refine
from threedswap_ns.uv.remesh import remesh

ABOVE = [camera for camera in cameras(60) if camera.position[2] > 0.4]


def closed(scene, views, labels=None):
    solid = fuse(scene.surfels, scene.labels if labels is None else labels, views, 0.014, silent)
    mesh = remesh(solid, 5000, np.stack([camera.position for camera in views]))
    surface, _ = unwrap_atlas(mesh, 0.02, gutter_for(mesh), silent)
    shape = trimesh.Trimesh(surface.vertices, surface.faces)
    assert shape.is_volume and shape.body_count == 1
    return shape


def sheet(height):
    vertices, faces = trimesh.remesh.subdivide_to_size(
        np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) + np.array([0, 0, height]),
        [[0, 1, 2], [0, 2, 3]],
        0.1,
    )
    shape = trimesh.Trimesh(vertices, faces)
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


def joined(first, second):
    faces = np.concatenate([first.faces, second.faces + len(first.vertices)])
    return Mesh(np.concatenate([first.vertices, second.vertices]), faces)


def test_a_dome_on_a_floor_gets_a_flat_foot_and_none_of_the_floor():
    dome = ball().part(ball().centres[:, 2] > -0.05)
    scene = scene_of(joined(Mesh(dome.vertices * 0.6, dome.faces), sheet(0.0)), waves)
    shape = closed(scene, ABOVE, (scene.surfels.means[:, 2].abs() > 1e-4).float())
    assert shape.euler_number == 2 and shape.volume == pytest.approx(2 / 3 * np.pi * 0.6**3, rel=0.15)
    sole = shape.face_normals[:, 2] < -0.99
    assert shape.area_faces[sole].sum() == pytest.approx(np.pi * 0.6**2, rel=0.2)
    assert np.linalg.svd(shape.triangles_center[sole] - shape.triangles_center[sole].mean(0))[1][2] < 0.02


def test_a_wall_that_is_thinner_than_a_voxel_has_no_holes():
    cup = joined(bowl(), Mesh(0.99 * bowl().vertices, bowl().faces[:, ::-1]))
    shape = closed(scene_of(cup, waves), cameras(60))
    assert shape.euler_number == 2 and shape.volume < 0.3 * 4 / 3 * np.pi


def test_a_sheet_that_is_seen_from_one_side_gets_a_back():
    shape = closed(scene_of(sheet(0.0), waves), ABOVE)
    assert shape.euler_number == 2 and shape.area == pytest.approx(8, rel=0.3)


def test_grooves_that_the_surfels_lack_are_carved_from_the_photos():
    def depth(points):
        return 0.015 * np.sin(22 * points[:, 2] / np.linalg.norm(points, axis=1))

    smooth = ball(6)
    grain = torch.rand(1, 1, 72, 72, 72, generator=torch.Generator().manual_seed(0))
    scene = scene_of(
        replace(smooth, vertices=smooth.vertices * (1 + depth(smooth.vertices))[:, None]),
        lambda points, _: (
            torch.grid_sampler(grain, points[None, None, None] / 1.1, 0, 0, True).view(-1, 1).repeat(1, 3)
        ),
    )
    photos = [Photo("", camera, to_bytes(scene.render(camera).rgb)) for camera in cameras(40, size=240)]
    carved = refine(smooth, scene_of(ball(), waves).surfels, photos, 0.009, silent).vertices
    heights = np.linalg.norm(carved, axis=1) - 1
    assert np.std(heights - depth(carved)) < 0.5 * np.std(depth(carved))
