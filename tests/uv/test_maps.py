"""Properties of the UV maps and the fused surface, on shapes of several topologies."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests.shapes import ball, bowl, cameras, lumpy, pair, ring, scene_of, waves
from threedswap_ns.errors import UserError
from threedswap_ns.progress import silent
from threedswap_ns.raster.mipmap import Mipmap
from threedswap_ns.raster.render import TextureBinding, render
from threedswap_ns.uv.atlas import unwrap_atlas
from threedswap_ns.uv.binding import gutter_for
from threedswap_ns.uv.charts import pinches
from threedswap_ns.uv.fuse import fuse
from threedswap_ns.uv.mesh import Mesh
from threedswap_ns.uv.quality import report
from threedswap_ns.uv.remesh import remesh
from threedswap_ns.uv.sphere import unwrap_sphere


def assert_not_mirrored(surface, share):
    """With v downward, a face that is anticlockwise from outside has a negative signed area."""
    a, b = surface.uvs[:, 1] - surface.uvs[:, 0], surface.uvs[:, 2] - surface.uvs[:, 0]
    assert np.average(a[:, 0] * b[:, 1] < a[:, 1] * b[:, 0], weights=surface.areas) > share


@pytest.mark.parametrize("shape", [ring, bowl, pair, partial(lumpy, 0), partial(lumpy, 1)])
def test_an_atlas_is_even_whole_and_keeps_its_charts_apart(shape):
    mesh = shape()
    surface, side = unwrap_atlas(mesh, 0.01, gutter_for(mesh), silent)
    measures = report(surface)
    assert measures["even"] >= 0.95 and measures["overlapped"] < 0.005 and measures["charts_for_95"] <= 20
    assert surface.areas.sum() == pytest.approx(mesh.areas.sum())
    assert surface.uvs.min() > 0 and surface.uvs.max() < 1
    assert_not_mirrored(surface, 0.99)
    per_length = np.median(np.linalg.norm(surface.jacobians(surface.uvs), axis=-1))
    assert 0.007 < 1 / (per_length * side) < 0.011
    corners, charts = surface.uvs.reshape(-1, 2) / per_length, surface.charts.repeat(3)
    for chart in range(1, charts.max() + 1):
        assert KDTree(corners[charts < chart]).query(corners[charts == chart])[0].min() > 0.9 * gutter_for(mesh)


@pytest.mark.parametrize(("turn", "pinched"), [(6.2, True), (5.0, False)])
def test_a_chart_whose_ends_meet_only_when_flat_is_pinched(turn, pinched):
    """One turn of a spiral ramp, seen from above."""
    angles, radii = np.meshgrid(np.linspace(0, turn, 40), [1.0, 1.2], indexing="ij")
    vertices = np.stack([radii * np.cos(angles), radii * np.sin(angles), 0.1 * angles], -1).reshape(-1, 3)
    ramp = Mesh(vertices, (np.array([[0, 1, 3], [0, 3, 2]]) + 2 * np.arange(39)[:, None, None]).reshape(-1, 3))
    assert (pinches(ramp, ramp.corners[..., :2], 0.3) > 0) == pinched


def test_the_sphere_map_covers_a_lumpy_ball_once():
    torch.manual_seed(0)
    mesh = lumpy(0)
    surface, _ = unwrap_sphere(mesh, 0.01, gutter_for(mesh), silent, steps=60)
    assert report(surface)["overlapped"] < 0.01 and report(surface)["charts"] == 6
    assert_not_mirrored(surface, 0.98)


@pytest.mark.parametrize("shape", [ring, partial(lumpy, 2)])
def test_a_texture_painted_by_position_shows_no_seam(shape):
    scene = scene_of(shape(), waves)
    for camera in cameras(4):
        picture = scene.render(camera)
        square_on = (picture.normals * torch.nn.functional.normalize(camera.rays() @ camera.rotation.T, dim=-1)).sum(
            -1
        ) < -0.7
        errors = (
            (picture.rgb - waves(camera.unproject(picture.depth))).abs().amax(-1)[square_on & (picture.alpha > 0.9)]
        )
        assert errors.quantile(0.995) < 0.05


def test_a_distant_checkerboard_is_grey_and_not_noise():
    scene = scene_of(ball(), waves)
    cells = torch.arange(len(scene.texture)) // 2
    checks = ((cells[:, None] + cells) % 2).float()[..., None].expand(-1, -1, 3)
    picture = scene.wearing(checks).render(cameras(1, size=32)[0])
    assert (picture.rgb[picture.alpha > 0.99] - 0.5).abs().max() < 0.05


def test_fusing_recovers_a_ring_facing_outward():
    scene = scene_of(ring(), waves)
    eyes = np.stack([camera.position for camera in cameras(24)])
    mesh = remesh(fuse(scene.surfels, scene.labels, cameras(24), 0.014, silent), 4000, eyes)
    core = mesh.vertices * [1, 1, 0] * 0.7 / np.linalg.norm(mesh.vertices[:, :2], axis=1, keepdims=True)
    assert np.abs(np.linalg.norm(mesh.vertices - core, axis=1) - 0.3).mean() < 0.015
    assert ((mesh.vertices - core) * mesh.normals).sum(1).mean() > 0.28
    assert mesh.areas.sum() == pytest.approx(ring().areas.sum(), rel=0.08) and len(mesh.faces) <= 4000
    with pytest.raises(UserError, match="no surface"):
        fuse(scene.surfels, 0 * scene.labels, cameras(4), 0.014, silent)


def test_bundled_look_ups_stay_within_40_db_under_a_checkerboard():
    scene = scene_of(lumpy(0), waves)
    cells = torch.arange(len(scene.texture)) // 3
    checks = ((cells[:, None] + cells) % 2).float()[..., None].repeat(1, 1, 3)
    for camera in cameras(3, size=240):
        merged = scene.wearing(checks).render(camera)
        exact = render(scene.surfels, camera, TextureBinding(scene.uv_maps, Mipmap.of(checks), bundle_reach=0))
        assert 1e-7 < (merged.rgb - exact.rgb)[merged.alpha > 0.5].square().mean() < 1e-4
