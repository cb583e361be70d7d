"""`threedswap export`."""

import json
import resource
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import threedswap_ns as ts
from tests.export.readers import draw_mesh, draw_splats, read_glb, read_ply
from tests.shapes import ball, scene_of, waves
from tests.tools import load_run, psnr
from threedswap_ns.commands.main import main
from threedswap_ns.errors import UserError
from threedswap_ns.export.files import export_files
from threedswap_ns.export.maps import normal_map
from threedswap_ns.export.splats import splat_parameters, splat_ply
from threedswap_ns.geometry.masks import erode
from threedswap_ns.images import read_image
from threedswap_ns.texture.maps import Material
from threedswap_ns.texture.material import lay_material
from threedswap_ns.texture.parameters import MaterialParameters


def export(run, path, *args):
    main(["export", "--load-config", str(run / "config.yml"), "--output", str(path), *args])
    return path


def error_inside(scene, camera, image):
    """As PSNR, two pixels or more inside the object's outline."""
    picture = scene.render(camera)
    inside = erode(picture.mask, 2) > 0.95
    assert inside.sum() > 1000
    return psnr(image[inside], picture.rgb.clamp(0, 1)[inside])


def test_the_texture_goes_back_unchanged(textured_run, scene, cameras, tmp_path):
    texture = export(textured_run, tmp_path / "new" / "jug.png")
    options = ["--load-config", textured_run / "config.yml", "--texture", texture, "--output-dir", tmp_path / "run"]
    main(["retexture", *map(str, options)])
    again = load_run(tmp_path / "run").scene
    for camera in cameras:
        assert (again.render(camera).rgb - scene.render(camera).rgb).abs().max() <= 1 / 255

    guide = read_image(texture.with_name("jug_layout.png"), "guide")
    assert guide.shape == (*scene.texture.shape[:2], 4)
    columns, rows = torch.from_numpy(scene.surface.uvs.mean(1) * len(guide)).long().T
    assert (guide[rows, columns, 3] == 0).float().mean() > 0.7 and (guide[..., 3] == 1).any()


def test_the_unlit_mesh_is_upright_and_looks_like_our_render(edited_run, edited, cameras, tmp_path):
    content = export(edited_run, tmp_path / "jug.GLB", "--unlit").read_bytes()
    tree = json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])
    assert list(tree["materials"][0]["extensions"]) == tree["extensionsUsed"] == ["KHR_materials_unlit"]
    assert tree["materials"][0]["pbrMetallicRoughness"].get("baseColorFactor", [1] * 4) == [1] * 4
    mesh = read_glb(content)
    assert np.allclose(mesh.vertices[mesh.faces, 1], edited.surface.corners[..., 2], atol=1e-6)
    assert ((mesh.face_normals * mesh.vertex_normals[mesh.faces[:, 0]]).sum(1) > 0).mean() > 0.99
    for camera in cameras:
        assert error_inside(edited, camera, draw_mesh(mesh, camera)[0]) > 27


def test_the_mesh_has_its_material_without_the_light(textured_run, tmp_path):
    gold = ts.load(textured_run).with_material("#ffd27d", roughness=0.3, metallic=1)
    content = gold.export(tmp_path / "gold.glb")[0].read_bytes()
    material = read_glb(content).visual.material
    assert b"unlit" not in content and material.metallicFactor in (None, 1) and material.roughnessFactor in (None, 1)
    assert (np.array(material.baseColorTexture) == [255, 210, 125]).all()
    assert (np.array(material.metallicRoughnessTexture)[..., 1:] == [76, 255]).all()
    names = [path.name for path in gold.export(tmp_path / "gold.png")]
    assert names == [f"gold{end}.png" for end in ("", "_layout", "_albedo", "_normal", "_orm")]


def test_the_exported_light_lights_the_object_as_its_own_does(textured_run, tmp_path):
    chrome = ts.load(textured_run).with_material("#c0c0c0", roughness=0.2, metallic=1)
    relit = chrome.with_finish(environment=export(textured_run, tmp_path / "light.hdr"))
    assert psnr(*(run.render("view_03")["rgb"] for run in (chrome, relit))) > 27


def test_the_splats_shine(scene, cameras):
    gold = lay_material(scene, Material.plain((1, 0.82, 0.5)), MaterialParameters(roughness=0.4, metallic=1))
    shining, matte = (read_ply(splat_ply(each)) for each in (gold, gold.wearing(gold.texture)))
    for camera in cameras:
        assert error_inside(gold, camera, draw_splats(shining, camera)) > 3 + error_inside(
            gold, camera, draw_splats(matte, camera)
        )


def test_the_splats_look_like_our_render(edited_run, edited, cameras, tmp_path):
    ply = read_ply(export(edited_run, tmp_path / "jug.ply").read_bytes())
    numbered = [f"f_dc_{i}" for i in range(3)] + [f"f_rest_{i}" for i in range(45)]
    shape = ["opacity", "scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    assert list(ply) == ["x", "y", "z", "nx", "ny", "nz", *numbered, *shape]
    for camera in cameras:
        assert error_inside(edited, camera, draw_splats(ply, camera)) > 27


def test_surfels_are_split_only_where_the_texture_has_detail(scene):
    texels, middle = scene.texels, scene.bound.means[:, 2].median()
    noise = torch.rand(len(texels.places), 3, generator=torch.Generator().manual_seed(0))
    half = scene.wearing(texels.to_image(noise.where(texels.positions[:, 2:] > middle, 0.5)))
    heights, margin = splat_parameters(half)["means"][:, 2], 10 * texels.width
    assert int((heights < middle - margin).sum()) == pytest.approx(
        int((scene.bound.means[:, 2] < middle - margin).sum()), 0.02
    )
    assert (heights > middle).sum() > 3 * (scene.bound.means[:, 2] > middle).sum()
    most = 2 * len(scene.surfels)
    assert len(scene.surfels) < len(splat_parameters(half, most)["means"]) <= most


def test_splats_keep_the_background_and_any_degree_of_harmonics(scene):
    flat = replace(scene.surfels, features_rest=scene.surfels.features_rest[:, :0])
    behind = replace(flat[:5], means=flat.means[:5] + 3)
    mixed = replace(scene, surfels=flat.join(behind), labels=F.pad(scene.labels, (0, 5)))
    ply = read_ply(export_files(mixed, "a.ply")["a.ply"])
    assert "f_rest_0" not in ply
    assert torch.equal(ply["x"][-5:], behind.means[:, 0]) and torch.equal(ply["f_dc_2"][-5:], behind.features_dc[:, 2])


def test_a_painted_texture_is_replaced_only_when_asked(textured_run, tmp_path):
    path = export(textured_run, tmp_path / "jug.png")
    exported = export(textured_run, path).read_bytes()
    path.write_bytes(b"an afternoon's work")
    with pytest.raises(SystemExit, match=r"exists already.*--overwrite"):
        export(textured_run, path)
    assert path.read_bytes() == b"an afternoon's work"
    assert export(textured_run, path, "--overwrite").read_bytes() == exported


def test_a_full_disk_leaves_no_stub_and_the_old_file(textured_run, tmp_path):
    (tmp_path / "old.ply").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        for name in ("old.ply", "new.ply"):
            with pytest.raises(SystemExit, match="Cannot write"):
                export(textured_run, tmp_path / name, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.ply": b"old"}


def test_what_cannot_be_exported_is_refused(textured_run, scene, tmp_path):
    with pytest.raises(SystemExit, match=r"End it in \.png"):
        export(tmp_path / "no run", tmp_path / "jug.obj")
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Cannot write"):
        export(textured_run, tmp_path / "file" / "jug.png")
    with pytest.raises(UserError, match="only as splats"):
        export_files(scene.plain(), "jug.glb")


def test_the_mesh_is_closed_and_has_a_normal_map(textured_run, tmp_path):
    mesh = read_glb(export(textured_run, tmp_path / "jug.glb").read_bytes())
    assert mesh.visual.material.normalTexture is not None
    mesh.merge_vertices(merge_tex=True, merge_norm=True)
    assert mesh.is_volume
    export(textured_run, tmp_path / "jug.png")
    assert read_image(tmp_path / "jug_normal.png", "map")[..., 2].median() > 0.95


def test_a_normal_map_has_red_to_the_right_and_green_to_the_top():
    scene = scene_of(ball(), waves)
    texels, steps = scene.texels, torch.gradient(scene.texels.to_image(scene.texels.positions), dim=(1, 0))
    rightward, downward = (F.normalize(texels.from_image(step), dim=-1) for step in steps)
    tilted = 0.8 * texels.normals + 0.36 * rightward - 0.48 * downward
    found = texels.from_image(normal_map(texels, tilted)).median(0).values * 2 - 1
    torch.testing.assert_close(found, torch.tensor([0.36, 0.48, 0.8]), atol=0.03, rtol=0)
