"""Sets of maps, as their sites name them."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
import torch

from threedswap_ns.errors import UserError
from threedswap_ns.images import write_image
from threedswap_ns.texture.map_names import place_maps
from threedswap_ns.texture.maps import read_material


@pytest.mark.parametrize(
    ("prefix", "roles", "previews"),
    [
        (
            "Metal007_1K-JPG_",
            {
                "color": "Color",
                "normal_gl": "NormalGL",
                "normal_dx": "NormalDX",
                "metallic": "Metalness",
                "occlusion": "AmbientOcclusion",
                "height": "Displacement",
            },
            ["Metal007.png", "Metal007_PREVIEW.jpg"],
        ),
        (
            "textures/rough_metal_02_",
            {
                "color": "diff_4k",
                "normal_gl": "nor_gl_4k",
                "packed": "arm_4k",
                "roughness": "rough_4k",
                "metallic": "metal_4k",
            },
            ["rough_metal_02.png", "thumbnail.jpg"],
        ),
        (
            "Color_Tiles_01_",
            {"color": "COLOR", "normal": "NORM", "occlusion": "OCC", "height": "DISP"},
            ["Material_1402.jpg"],
        ),
        ("Mesh_Material_", {"color": "Base_Color", "normal_gl": "Normal_OpenGL", "occlusion": "Mixed_AO"}, []),
        ("T_Crate_", {"color": "BaseColor", "normal": "Normal", "packed": "OcclusionRoughnessMetallic"}, []),
        ("", {"color": "albedo", "gloss": "glossiness"}, ["preview.png"]),
    ],
)
def test_each_site_s_names(prefix, roles, previews):
    files = {role: f"{prefix}{name}.jpg" for role, name in roles.items()}
    assert place_maps([*files.values(), *previews], "set") == (files, [])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "holds no image"),
        (["a.jpg", "b.jpg"], "no colour map. It holds a.jpg, b.jpg"),
        (["wood_rough.jpg"], "no colour map"),
        (["Wood01_Color.jpg", "Wood02_Color.jpg"], "several colour maps"),
    ],
)
def test_what_is_not_one_set_is_refused(files, cause):
    with pytest.raises(UserError, match=cause):
        place_maps(files, "set")


@pytest.fixture
def bumps(tmp_path):
    """A folder with a colour map, and the heights and tilts of round bumps."""
    y, x = torch.meshgrid(*[torch.arange(96.0) * torch.pi / 12] * 2, indexing="ij")
    write_image(torch.rand(96, 96, 3), tmp_path / "set/tile_diff.png")
    return tmp_path / "set", 0.5 + x.sin() * y.sin() / 2, -0.5 * torch.stack([x.cos() * y.sin(), x.sin() * y.cos()], -1)


def normal_image(tilts, green_up):
    normals = torch.nn.functional.pad(tilts * torch.tensor([1, -1 if green_up else 1]), (0, 1), value=1)
    return torch.nn.functional.normalize(normals, dim=-1) / 2 + 0.5


@pytest.mark.parametrize(
    ("name", "green_up"), [("nor_gl", True), ("nor_dx", False), ("normal", True), ("normal", False)]
)
def test_normals_of_either_convention_are_the_same_bumps(bumps, name, green_up):
    folder, _, tilts = bumps
    write_image(normal_image(tilts, green_up), folder / f"tile_{name}.png")
    torch.testing.assert_close(read_material(folder).maps[..., :2], tilts, atol=0.01, rtol=0)


def test_a_height_map_stands_in_for_normals(bumps):
    folder, heights, tilts = bumps
    write_image(heights[..., None].expand(-1, -1, 3), folder / "tile_height.png")
    assert torch.cosine_similarity(read_material(folder).maps[..., :2].flatten(), tilts.flatten(), 0) > 0.99


def test_packed_maps_exr_files_and_a_zip_from_a_mac(bumps, tmp_path, said):
    folder, _, tilts = bumps
    write_image(torch.tensor([0.2, 0.4, 0.8]).expand(48, 48, 3), folder / "tile_arm.png")
    write_image(torch.rand(8, 8, 3), folder / "tile_emission.png")
    OpenEXR.File({}, {"RGB": np.ascontiguousarray(normal_image(tilts, True))}).write(str(folder / "tile_nor_gl.exr"))
    (folder / "tile.blend").write_text("Not a map")
    archive = Path(shutil.make_archive(tmp_path / "tile", "zip", tmp_path, "set"))
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("__MACOSX/set/._tile_diff.png", b"Finder's notes")
    for source in (folder, archive):
        maps, warning = read_material(source).maps, said()
        torch.testing.assert_close(maps[..., :2], tilts, atol=1e-4, rtol=0)
        torch.testing.assert_close(maps[..., 2:], torch.tensor([0.4, 0.8, 0.2]).expand(96, 96, 3), atol=0.003, rtol=0)
        assert "tile_emission.png" in warning and "blend" not in warning


def test_a_colour_and_what_cannot_be_read(bumps, tmp_path):
    assert read_material(Path("#FF8000")).colors.flatten().tolist() == pytest.approx([1, 128 / 255, 0])
    (tmp_path / "cut.zip").write_bytes(b"PK")
    (bumps[0] / "tile_rough.exr").write_bytes(b"half a download")
    for path, cause in (
        (tmp_path / "cut.zip", "damaged"),
        (tmp_path / "no.zip", "No such file"),
        (bumps[0], r"tile_rough\.exr"),
        (Path("#ff80"), "#ff80"),
    ):
        with pytest.raises(UserError, match=cause):
            read_material(path)
