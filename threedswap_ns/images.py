"""Read and write image files. Every image that a user gives comes through `read_image`."""

import io
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import torch
import torch.nn.functional as F
from jaxtyping import Float, Shaped
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.writing import write_files

SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".heif", ".avif"}
_FORMATS = "PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "TGA"
"""Not all of Pillow's: it reads EPS by running another program."""
MOST_IMAGE_PIXELS = 256_000_000
"""More than the largest phones take, which is more than Pillow allows."""
_LONGEST_SIDE = 8192
_OPAQUE = 230
"""An image that has no alpha under this is meant to be opaque, as a layer left at 98% is."""
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_pillows_limit = threading.Lock()


@dataclass(frozen=True)
class Orientation:
    """How stored pixels are shown: turned anticlockwise, and then perhaps mirrored left to right."""

    turns: int = 0
    mirrored: bool = False

    def applied(self, image: Shaped[Tensor, "h w c"]) -> Shaped[Tensor, "height width c"]:
        turned = image.rot90(self.turns) if self.turns else image
        return turned.flip(1) if self.mirrored else turned

    def undone(self, image: Shaped[Tensor, "h w c"]) -> Shaped[Tensor, "height width c"]:
        return Orientation().without(self).applied(image)

    def without(self, other: "Orientation") -> "Orientation":
        """This change, and then the inverse of another. A turn after a mirror is the opposite turn before it."""
        mirrored = self.mirrored != other.mirrored
        return Orientation((self.turns + (other.turns if mirrored else -other.turns)) % 4, mirrored)


_ORIENTATIONS = {
    code: Orientation(turns, mirrored)
    for mirrored, codes in ((False, (1, 8, 3, 6)), (True, (2, 7, 4, 5)))
    for turns, code in enumerate(codes)
}
"""By EXIF's code."""


@contextmanager
def _unlimited() -> Iterator[None]:
    with _pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _opened(source: Path | BinaryIO, role: str, most_pixels: int = MOST_IMAGE_PIXELS) -> Iterator[Image.Image]:
    name = f"the {role} {source}" if isinstance(source, Path) else f"the {role}"
    try:
        with _unlimited():
            if "HEIF" not in Image.OPEN:
                pi_heif.register_heif_opener()
            file = Image.open(source, formats=_FORMATS)
            if file.width * file.height > most_pixels:
                raise UserError(f"Cannot read {name}: it has over {most_pixels // 10**6} megapixels. Make it smaller.")
            if file.format == "TIFF":  # Pillow checks its limit again as it decodes one, and turns it upright.
                file.load()
        with file:
            yield file
    except ImageCms.PyCMSError as error:
        raise UserError(f"Cannot read {name}: its colour profile cannot be used. Save it again as sRGB.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is not an image, or it is damaged"
        raise UserError(f"Cannot read {name}: {cause}. Give a PNG, JPEG, WebP or HEIC file.") from error


def _orientation(file: Image.Image) -> Orientation:
    # A PNG's own `getexif` decodes the whole picture.
    return _ORIENTATIONS.get(Image.Image.getexif(file).get(ExifTags.Base.Orientation, 1), Orientation())


def read_header(path: Path, role: str) -> tuple[tuple[int, int], Orientation]:
    """The width and height of the stored pixels, and how they are shown."""
    with _opened(path, role) as file:
        return file.size, _orientation(file)


def has_alpha_channel(path: Path) -> bool:
    with _opened(path, "image") as file:
        return file.has_transparency_data


def _in_srgb(image: Image.Image, icc: bytes) -> Image.Image:
    profile = ImageCms.getOpenProfile(io.BytesIO(icc))
    colors = image.convert(_PROFILE_MODES.get(profile.profile.xcolor_space, image.mode))
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    converted = ImageCms.profileToProfile(colors, profile, ImageCms.createProfile("sRGB"), intent, "RGB")
    assert converted is not None
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


def read_image(
    source: Path | BinaryIO,
    role: str,
    *,
    side: int = _LONGEST_SIDE,
    upright: bool = True,
    colors: bool = True,
    most_pixels: int = MOST_IMAGE_PIXELS,
) -> Float[Tensor, "h w 3or4"]:
    """In sRGB from 0 to 1, with straight alpha if any of it is transparent.

    Args:
        role: Names the image in an error.
        side: A larger image is reduced to fit in a square of this side.
        upright: Whether to follow its EXIF orientation.
        colors: Whether to follow its colour profile. A mask or a normal map holds numbers, not colours.
        most_pixels: A larger image is refused before it is decoded.
    """
    with _opened(source, role, most_pixels) as file:
        icc, deep = colors and file.info.get("icc_profile"), file.mode.startswith(("I", "F"))
        mode = "F" if deep else "RGBA" if file.has_transparency_data else "CMYK" if file.mode == "CMYK" else "RGB"
        # A JPEG that is not yet loaded is reduced as it is decoded.
        image = file if file.mode == mode else file.convert(mode)
        image.thumbnail((side, side))
        if deep:
            grey = np.nan_to_num(np.array(image) / (1 if file.mode == "F" else 65535)).clip(0, 1)
            image = Image.fromarray((255 * grey).round().astype(np.uint8))
        image = _in_srgb(image, icc) if icc else image.convert("RGB") if mode == "CMYK" else image
        pixels = torch.from_numpy(grey[..., None].repeat(3, -1) if deep and not icc else np.array(image))
        pixels = _orientation(file).applied(pixels) if upright else pixels
    if pixels.is_floating_point():
        return pixels
    return (pixels[..., :3] if pixels.shape[2] == 4 and pixels[..., 3].min() >= _OPAQUE else pixels) / 255


def same_shape(first: Sequence[float], second: Sequence[float], tolerance: float = 0.03) -> bool:
    """Whether two sizes could be those of one picture, resized. `tolerance` is a share of the aspect ratio."""
    return abs(math.log(first[0] / first[1] * second[1] / second[0])) < tolerance


def over(image: Float[Tensor, "h w 3or4"], background: Float[Tensor, "h w 3"] | float) -> Float[Tensor, "h w 3"]:
    return image if image.shape[2] == 3 else image[..., :3] * image[..., 3:] + background * (1 - image[..., 3:])


def premultiplied(image: Float[Tensor, "h w 3or4"]) -> Float[Tensor, "h w 3or4"]:
    """Colour on black, then any alpha. What is transparent then tints nothing as the image is filtered."""
    return image if image.shape[2] == 3 else torch.cat([over(image, 0.0), image[..., 3:]], -1)


def to_linear(srgb: Float[Tensor, "*n"]) -> Float[Tensor, "*n"]:
    srgb = srgb.clamp(0, 1)
    return torch.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: Float[Tensor, "*n"]) -> Float[Tensor, "*n"]:
    linear = linear.clamp(0, 1)
    return torch.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def resized(image: Float[Tensor, "h w c"], width: int, height: int | None = None) -> Float[Tensor, "height width c"]:
    """To a square, unless a height is given."""
    size = height or width, width
    if image.shape[:2] == size:
        return image
    planes = F.interpolate(image.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0).contiguous()


def to_pillow(image: Float[Tensor, "h w c"]) -> Image.Image:
    return Image.fromarray(image.detach().clamp(0, 1).mul_(255).round_().byte().contiguous().cpu().numpy())


def png(image: Float[Tensor, "h w c"] | Image.Image) -> bytes:
    file = io.BytesIO()
    (to_pillow(image) if isinstance(image, Tensor) else image).save(file, "PNG", compress_level=3)
    return file.getvalue()


def write_image(image: Float[Tensor, "h w c"], path: Path) -> None:
    write_files({path: png(image)})


def write_sheet(
    pictures: Sequence[tuple[str, Float[Tensor, "h w 3"]]], path: Path, columns: int = 4, side: int = 384
) -> None:
    """A contact sheet of captioned pictures."""
    tiles = [ImageOps.contain(to_pillow(picture), (side, side)) for _, picture in pictures]
    width, height = max(tile.width for tile in tiles), max(tile.height for tile in tiles)
    sheet = Image.new("RGB", (width * min(columns, len(tiles)), height * math.ceil(len(tiles) / columns)))
    for index, (tile, (caption, _)) in enumerate(zip(tiles, pictures, strict=True)):
        ImageDraw.Draw(tile).text((6, 4), caption, "white", font_size=14, stroke_width=2, stroke_fill="black")
        sheet.paste(tile, (index % columns * width, index // columns * height))
    write_files({path: png(sheet)})
