"""Images as people save them, and references made from them."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageOps

from tests.captures.test_photos import exif
from tests.captures.tools import open_data
from threedswap_ns.errors import UserError
from threedswap_ns.images import read_image
from threedswap_ns.training.sources import read_reference


def display_p3():
    """sRGB's profile with Display P3's primaries, adapted to D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    for tag, values in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in values))
    return bytes(profile)


def in_profile(image, profile):
    return ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), io.BytesIO(profile))


SAVES = {
    "exif.JPG": lambda image, path: image.rotate(90, expand=True).save(path, quality=95, exif=exif(6)),
    "mirrored.jpeg": lambda image, path: ImageOps.mirror(image).save(path, quality=95, exif=exif(2)),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=95),
    "progressive.jpg": lambda image, path: image.save(path, quality=90, progressive=True),
    "palette.PNG": lambda image, path: image.quantize(256).save(path),
    "opaque.png": lambda image, path: image.convert("RGBA").save(path),
    "deep.png": lambda image, path: cv2.imwrite(str(path), np.array(image)[..., ::-1].astype(np.uint16) * 257),
    "lossy.webp": lambda image, path: image.save(path, quality=92),
    "misnamed.png": lambda image, path: image.save(path, "JPEG", quality=95),
    "still.gif": lambda image, path: image.save(path),
    "phone.avif": lambda image, path: image.save(path, quality=95),
    "p3.png": lambda image, path: in_profile(image, display_p3()).save(path, icc_profile=display_p3()),
    "faded.png": lambda image, path: Image.merge("RGBA", [*image.split(), Image.new("L", image.size, 250)]).save(path),
    "plain.tif": lambda image, path: image.save(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_a_reference_in_any_format(original, clean, tmp_path, name):
    SAVES[name](Image.open(original / "reference.png"), tmp_path / name)
    expected = read_image(original / "reference.png", "reference")
    assert (read_image(tmp_path / name, "reference") - expected).abs().mean() < 0.02
    assert read_reference(clean, tmp_path / name, None).photo.name == "view_00"


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_grey_of_any_depth(tmp_path, dtype, white):
    ramp = np.linspace(0, 1, 16).reshape(4, 4)
    path = tmp_path / ("grey.tif" if dtype is np.float32 else "grey.png")
    Image.fromarray((ramp * white).round(0 if white > 1 else 9).astype(dtype)).save(path)
    np.testing.assert_allclose(read_image(path, "image"), ramp[..., None].repeat(3, -1), atol=1e-3)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_a_colour_profile_is_followed_for_colours_and_not_for_numbers(tmp_path, suffix):
    path = (tmp_path / "red").with_suffix(suffix)
    Image.new("RGBA", (4, 4), (184, 50, 42, 128)).save(path, icc_profile=display_p3(), lossless=True)
    assert (255 * read_image(path, "material")[0, 0]).tolist() == pytest.approx([200, 30, 30, 128], abs=1.5)
    assert (255 * read_image(path, "mask", colors=False)[0, 0]).round().tolist() == [184, 50, 42, 128]


def test_a_damaged_colour_profile_is_named(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png", icc_profile=display_p3()[:90])
    with pytest.raises(UserError, match="colour profile"):
        read_image(tmp_path / "a.png", "material")


def test_heic():
    """The file is 48×32, red above blue."""
    image = read_image(Path(__file__).parents[1] / "fixtures/red_above_blue.heic", "material")
    assert image.shape == (32, 48, 3)
    assert (255 * image[[4, 28], 24]).flatten().tolist() == pytest.approx([200, 30, 30, 30, 30, 200], abs=4)


def test_a_palettes_transparency_is_alpha():
    image, file = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P"), io.BytesIO()
    image.save(file, "PNG", transparency=0)
    assert read_image(file, "decal")[0, :, 3].tolist() == [0, 1]


def test_an_image_past_the_limit_is_refused_from_its_header():
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "PNG")
    png = bytearray(file.getvalue())
    png[16:24] = struct.pack(">II", 17_000, 16_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(UserError, match="over 256 megapixels"):
        read_image(io.BytesIO(png), "material")


@pytest.mark.parametrize("content", [b"", b"ftypheic" * 9, None])
def test_what_is_no_image_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "moss.heic").write_bytes(content)
    with pytest.raises(UserError, match=r"the material .*moss\.heic: .* Give a PNG"):
        read_image(tmp_path / "moss.heic", "material")


@pytest.fixture(scope="module")
def cut_outs(capture):
    return open_data(capture)


@pytest.mark.parametrize(("side", "behind"), [(96, "black"), (400, "black"), (128, "white")])
def test_a_reference_that_was_flattened_resized_and_recompressed(capture, cut_outs, tmp_path, side, behind):
    edited = Image.open(capture / "reference.png")
    flat = Image.alpha_composite(Image.new("RGBA", edited.size, behind), edited).convert("RGB")
    flat.resize((side, side), Image.LANCZOS).save(tmp_path / "edit.jpg", quality=80)
    reference = read_reference(cut_outs, tmp_path / "edit.jpg", None)
    assert reference.photo.name == "view_00"
    assert reference.changed()[reference.photo.alpha == 1].mean() > 0.97


def test_a_layer_of_paint_alone_is_a_reference(original, clean, tmp_path):
    layer = Image.new("RGBA", (64, 48))
    layer.paste((200, 0, 0, 255), (26, 22, 38, 34))
    layer.save(tmp_path / "layer.png")
    reference = read_reference(clean, tmp_path / "layer.png", "view_04.png")
    assert reference.changed().sum() == pytest.approx(144, abs=12)
    assert torch.equal(reference.rgb[:20], clean.photo("view_04").rgb[:20])


def test_references_that_cannot_be_used(folder, clean):
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(folder / "noise.png")
    with pytest.raises(UserError, match=r"`material`.*`reference_view`"):
        read_reference(clean, folder / "noise.png", None)
    Image.open(folder / "images/view_03.png").save(folder / "again.jpg", quality=95, subsampling=0)
    with pytest.raises(UserError, match="the same as the photo view_03"):
        read_reference(clean, folder / "again.jpg", None)
    Image.open(folder / "reference.png").crop((0, 0, 48, 48)).save(folder / "cropped.png")
    with pytest.raises(UserError, match="Do not crop"):
        read_reference(clean, folder / "cropped.png", "view_00")
    (folder / "images/view_01.png").write_bytes((folder / "images/view_00.png").read_bytes())
    with pytest.raises(UserError, match=r"several photos \(view_0[01], view_0[01]\).*`reference_view`"):
        read_reference(open_data(folder), folder / "reference.png", None)
