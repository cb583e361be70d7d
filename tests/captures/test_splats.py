"""Starting from another trainer's Gaussians."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.captures.tools import editing, on_the_jug, open_data
from tests.safety.tools import quality, watching
from tests.tools import psnr, train
from threedswap_ns.capture.world import scale_of
from threedswap_ns.commands.demo_scene import glaze, write_demo_scene
from threedswap_ns.errors import UserError
from threedswap_ns.geometry.frames import make_surfels, principal_frames, to_frames, to_quats
from threedswap_ns.geometry.gaussians import load_splat, moved
from threedswap_ns.raster.render import render

APPLIED = np.array([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("splats")
    write_demo_scene(folder, size=64, views=12)
    with editing(folder) as meta:
        meta["applied_transform"] = APPLIED[:3].tolist()
    return open_data(folder)


@pytest.fixture(scope="module")
def jug():
    """The true surface, in the capture's coordinates, with some view-dependent colour."""
    random, (points, normals) = torch.Generator().manual_seed(0), on_the_jug(6000)
    frames, _ = principal_frames(torch.eye(3) - normals[:, :, None] * normals[:, None])
    surfels = make_surfels(points, frames, torch.tensor([0.03, 0.02]).repeat(6000, 1), 0.9, 0.85 * glaze(points), 3)
    surfels.features_rest[:] = 0.05 * torch.randn(15, 3, generator=random)
    return surfels


def gaussians(surfels):
    """Splatfacto's parameters. The thin axis is the first, as it may be for any trainer."""
    scales = torch.cat([surfels.scales[:, :1] - 3, surfels.scales], 1)
    quats = 2 * to_quats(to_frames(surfels.quats).roll(1, 2))
    return vars(surfels) | {"scales": scales, "quats": quats, "opacities": surfels.opacities[:, None]}


def write_ply(surfels, path):
    values = gaussians(surfels)
    values["features_rest"] = values["features_rest"].mT.flatten(1)
    counts = {"rot": 4, "scale": 3, "opacity": 0, "f_dc": 3, "f_rest": 45}
    names = [*"xyz", *(name for key, n in counts.items() for name in [f"{key}_{k}" for k in range(n)] or [key])]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(surfels)}"]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    path.write_bytes("\n".join(header).encode() + torch.cat(list(values.values()), 1).numpy().tobytes())
    return path


def assert_placed(loaded, jug, data):
    """It looks from the run's cameras as the jug does from the capture's own."""
    world = torch.from_numpy(data.world @ APPLIED.T).float()
    for photo in data.photos[::4]:
        viewmat = photo.camera.viewmat @ world
        viewmat[:3] /= scale_of(data.world)
        own = type(photo.camera)(**vars(photo.camera) | {"viewmat": viewmat})
        assert psnr(render(loaded, photo.camera).rgb, render(jug, own).rgb) > 35


@pytest.mark.parametrize("coordinates", ["this run's", "the capture's", "the camera solver's"])
def test_a_ply_in_any_usual_coordinates(data, jug, tmp_path, said, coordinates):
    matrices = {"this run's": data.world @ APPLIED.T, "the capture's": np.eye(4)}
    path = write_ply(moved(jug, matrices.get(coordinates, APPLIED.T)), tmp_path / "point_cloud.PLY")
    assert_placed(load_splat(path, data, 10_000, 3), jug, data)
    assert f"in {coordinates} coordinates" in said()


def test_a_splatfacto_run_with_a_world_of_its_own(data, jug, tmp_path):
    rigid = np.eye(4)
    rigid[:3] = np.column_stack([Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), [1, 2, 3]])
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps({"transform": rigid[:3].tolist(), "scale": 0.4}))
    values = gaussians(moved(jug, np.diag([0.4, 0.4, 0.4, 1]) @ rigid @ APPLIED.T))
    values["means"][0] = torch.nan
    state = {f"_model.gauss_params.{name}": value for name, value in values.items()}
    (tmp_path / "nerfstudio_models").mkdir()
    checkpoint = {"step": 9, "pipeline": state, "schedulers": {"means": {"_last_lr": [np.float64(1e-4)]}}}
    torch.save(checkpoint, tmp_path / "nerfstudio_models/step-000000009.ckpt")
    assert_placed(load_splat(tmp_path, data, 10_000, 3), jug, data)
    fewer = load_splat(tmp_path, data, 500, 1)
    assert fewer.features_rest.shape == (500, 3, 3)


def test_what_is_not_a_splat_of_this_capture_is_refused(data, jug, tmp_path):
    elsewhere = np.eye(4)
    elsewhere[:3, :3] = Rotation.from_rotvec([0.9, 0.5, 0]).as_matrix()
    with pytest.raises(UserError, match="looks like none of the photos"):
        load_splat(write_ply(moved(jug, elsewhere), tmp_path / "moved.ply"), data, 1000, 3)
    whole = write_ply(jug, tmp_path / "a.ply").read_bytes()
    for content in (whole[:-999], whole.replace(b"scale_1", b"other_1"), b""):
        (tmp_path / "a.ply").write_bytes(content)
        with pytest.raises(UserError, match=r"Cannot read .* 3DGS \.ply"):
            load_splat(tmp_path / "a.ply", data, 1000, 3)
    torch.save({"pipeline": {"_model.field.weights": torch.ones(3)}}, tmp_path / "nerfacto.ckpt")
    with pytest.raises(UserError, match="it has no 'means'"):
        load_splat(tmp_path / "nerfacto.ckpt", data, 1000, 3)


def test_a_run_that_starts_from_a_splat_takes_fewer_steps(data, jug, tmp_path):
    with watching() as seen:
        run = train(
            "texture-gs", data.folder, tmp_path, "--pipeline.load-splat", write_ply(jug, tmp_path / "a.ply"), steps=60
        )
    assert sum(activity.endswith("fitting") for activity in seen) == 35
    assert quality(run) > 22
