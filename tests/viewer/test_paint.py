"""Paint, decals and the material preview, on the jug."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.tools import psnr
from threedswap_ns.errors import UserError
from threedswap_ns.raster.camera import Camera
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import lay_material
from threedswap_ns.texture.paint import Brush, Decal, diameter, paint, pick, stamp, trace
from threedswap_ns.texture.parameters import MaterialParameters
from threedswap_ns.texture.preview import MaterialPreview

WHITE, SIDE = (1.0, 1.0, 1.0), 160


@pytest.fixture(scope="module")
def black(scene):
    return scene.wearing(torch.zeros_like(scene.texture))


@pytest.fixture(scope="module")
def seam(scene):
    """The point of a seam that is on the flattest part of the jug's outside, and a camera that faces it."""
    surface = scene.surface
    on_seam = np.unique(surface.faces[(surface.seamed.neighbours < 0) & (surface.neighbours >= 0)])
    points, normals = (torch.from_numpy(values).float() for values in (surface.vertices, surface.normals))
    near = (torch.cdist(points[on_seam], points) < 0.15 * diameter(scene)).float()
    flatness = (near @ normals).norm(dim=1) / near.sum(1)
    outward = F.cosine_similarity(normals[on_seam, :2], (points[on_seam] - points.mean(0))[:, :2]) > 0.9
    best = (flatness * outward * (normals[on_seam, 2].abs() < 0.6)).argmax()
    point, normal = points[on_seam[best]], F.normalize(near[best] @ normals, dim=0)
    return point, Camera.look_at(point + 3 * diameter(scene) * normal, point, focal=1200.0, width=SIDE, height=SIDE)


def crosses_a_seam(scene, camera, region):
    uv = scene.render(camera).uv
    jumps = [uv.diff(dim=dim, append=uv.narrow(dim, SIDE - 1, 1)).norm(dim=-1)[region].max() for dim in (0, 1)]
    return max(jumps) > 8 / len(scene.texture)


def offsets():
    """Of each pixel from the centre, in the object's diameters."""
    return torch.stack(torch.meshgrid(*[(torch.arange(SIDE) + 0.5 - SIDE / 2) / 400] * 2, indexing="xy"), -1)


def test_a_dab_is_round_across_a_seam(black, seam):
    point, camera = seam
    image = paint(black, point[None], Brush(WHITE, 0.2, 0, shaded=False)).render(camera).rgb[..., 0]
    distance = offsets().norm(dim=-1)
    assert crosses_a_seam(black, camera, distance < 0.075)
    assert image[distance < 0.075].min() > 0.95 and image[distance > 0.12].max() < 0.05


def test_a_soft_dab_fades_evenly_across_a_seam(black, seam):
    point, camera = seam
    image = paint(black, point[None], Brush(WHITE, 0.24, 1, shaded=False)).render(camera).rgb[..., 0]
    depth = (1 - offsets().norm(dim=-1) / 0.12).clamp(min=0)
    assert (image - depth**2 * (3 - 2 * depth)).abs().max() < 0.12


def test_paint_changes_only_the_side_that_it_lands_on(scene, black, seam):
    point, camera = seam
    painted = paint(black, point[None], Brush(WHITE, 2.0, 0))
    behind = Camera.look_at(2 * point - camera.position, point, focal=1200.0, width=SIDE, height=SIDE)
    assert painted.render(camera).rgb.mean() > 0.3 and painted.render(behind).rgb[70:90, 70:90].max() < 0.02
    dabbed = paint(scene, point[None], Brush(WHITE, 0.1))
    change = (dabbed.render(behind).rgb - scene.render(behind).rgb)[70:90, 70:90]
    # The near wall lets a trace of light through, as every Gaussian does.
    assert change.abs().max() < 1e-3
    assert not black.texture.any()


def test_a_stroke_joins_two_clicks(black, seam):
    point, camera = seam
    eye, brush = camera.position, Brush(WHITE, 0.05, 0, shaded=False)
    start, end = (pick(black, eye, camera.rays()[SIDE // 2, x])[0] for x in (30, 130))
    image = paint(black, trace(black, eye, start, end, brush), brush).render(camera).rgb[..., 0]
    assert image[SIDE // 2, 30:130].min() > 0.9 and image[: SIDE // 2 - 20].max() < 0.05
    assert pick(black, eye, eye - point) is None


@pytest.mark.parametrize("turns", [0, 1])
def test_a_decal_lands_as_it_is_drawn_across_a_seam(black, seam, turns):
    point, camera = seam
    x, y = torch.meshgrid(*[torch.linspace(0, 1, 80)] * 2, indexing="xy")
    image = torch.stack([x, y, 0.5 + 0.5 * (12 * (x + y)).sin(), 1 - x * y], -1)
    stamped = stamp(black, camera.position, point, Decal(image, 0.2, 90 * turns, shaded=False)).render(camera).rgb
    assert crosses_a_seam(black, camera, offsets().abs().amax(-1) < 0.09)
    assert psnr(stamped[46:114, 46:114], (image[..., :3] * image[..., 3:]).rot90(turns)[6:74, 6:74]) > 30
    assert stamped[offsets().abs().amax(-1) > 0.12].max() < 0.05


def test_a_mark_that_cannot_show_is_refused(black, seam):
    with pytest.raises(UserError, match="no mark"):
        stamp(black, seam[1].position, seam[0], Decal(torch.zeros(4, 4, 4), 0.2))
    with pytest.raises(UserError, match="size"):
        Brush(WHITE, float("nan"))


@pytest.mark.parametrize(
    "parameters", [MaterialParameters(shading=0), MaterialParameters(scale=0.6, rotation=35, shading=0)]
)
def test_the_preview_has_the_scale_and_direction_of_the_grown_material(scene, parameters):
    photo = (0.5 + 0.5 * (torch.arange(128) * 2 * torch.pi / 21.3).cos())[None, :, None].expand(128, 128, 3)
    centre = scene.bound.means.mean(0)
    camera = Camera.look_at(
        centre + torch.tensor([0, 3 * diameter(scene), 0]), centre, focal=900.0, width=96, height=96
    )

    def slopes(dressed):
        gradients = torch.stack(torch.gradient(dressed.render(camera).rgb[..., 0])).flatten(1)
        return gradients @ gradients.T

    quick, grown = (
        slopes(MaterialPreview(scene, Material(photo)).laid(parameters)),
        slopes(lay_material(scene, Material(photo), parameters)),
    )
    assert (quick - grown).norm() < 0.4 * grown.norm()
