"""Read a material: a folder or a zip of maps, one photo, or a colour."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import torch
from jaxtyping import Float
from PIL import ImageColor
from torch import Tensor

from threedswap_ns import hdr
from threedswap_ns.errors import UserError
from threedswap_ns.images import SUFFIXES, read_image, resized, to_srgb
from threedswap_ns.progress import log
from threedswap_ns.texture.limits import Work
from threedswap_ns.texture.map_names import place_maps
from threedswap_ns.texture.parameters import ROUGHNESS, is_color
from threedswap_ns.texture.swatch import FAINTEST

_IMAGES = SUFFIXES | hdr.SUFFIXES | {".tga"}
_LONGEST_SIDE, _MOST_BYTES = 4096, 2**30
"""Of a map once it is read, and of a file in a zip."""
_STEEPEST = 0.25
"""The least part of a normal that points out of the surface."""
_DEPTH = 0.015
"""Of a height map from black to white, over its width."""
_CURL_SIDE = 512


@dataclass(frozen=True, eq=False)
class Material:
    colors: Float[Tensor, "h w 3or4"]
    maps: Float[Tensor, "h w 5"] | None = None
    """The normal's tilt to the right and downward, as slopes; then the roughness, the metalness and the occlusion."""

    def __post_init__(self) -> None:
        if self.colors.shape[2] == 4 and self.colors[..., 3].max() <= FAINTEST:
            raise UserError("The material is transparent all over. Give a photo that shows it.")

    @staticmethod
    def plain(color: Sequence[float]) -> Material:
        return Material(torch.tensor(color).view(1, 1, 3))

    @property
    def work(self) -> Work:
        return "material" if self.maps is None else "maps"

    @property
    def is_plain(self) -> bool:
        return self.maps is None and self.colors.shape == (1, 1, 3)


def _tilts(normals: Float[Tensor, "h w 3"], green_up: bool | None) -> Float[Tensor, "h w 2"]:
    """Where the name does not say which way green points, it is the way that makes them the slopes of some surface."""
    tilts = (2 * normals[..., :2] - 1) / (2 * normals[..., 2:3] - 1).clamp(min=_STEEPEST)
    if green_up is None:
        right, green = resized(tilts, _CURL_SIDE).unbind(-1)
        green_up = bool((torch.gradient(right, dim=0)[0] * torch.gradient(green, dim=1)[0]).sum() <= 0)
    return tilts * torch.tensor([1, -1 if green_up else 1])


def _from_maps(files: Sequence[str], content_of: Callable[[str], bytes], name: str) -> Material:
    paths = {file: PurePosixPath(file) for file in files}
    images = [f for f, path in paths.items() if path.suffix.lower() in _IMAGES and not path.name.startswith(".")]
    placed, unplaced = place_maps(images, name)
    if unplaced:
        log.warning(f"these files of the material are not maps that it can use: {', '.join(unplaced)}.")

    def read(role: str) -> Float[Tensor, "h w c"]:
        file, is_data = placed[role], role != "color"
        if paths[file].suffix.lower() not in hdr.SUFFIXES:
            return read_image(io.BytesIO(content_of(file)), f"map {file}", side=_LONGEST_SIDE, colors=not is_data)
        values = hdr.decode_linear(content_of(file), paths[file].suffix, f"the map {file}")
        return values if is_data else to_srgb(values)

    colors = read("color")
    if len(placed) == 1 or min(colors.shape[:2]) < 2:
        return Material(colors)

    def fitted(role: str) -> Float[Tensor, "h w 3"]:
        return resized(read(role)[..., :3], colors.shape[1], colors.shape[0])

    maps = torch.tensor([0, 0, ROUGHNESS, 0, 1]).repeat(*colors.shape[:2], 1)
    conventions = {"normal_gl": True, "normal_dx": False, "normal": None}
    if role := next((role for role in conventions if role in placed), None):
        maps[..., :2] = _tilts(fitted(role), conventions[role])
    elif "height" in placed:
        maps[..., :2] = (
            -_DEPTH * colors.shape[1] * torch.stack(torch.gradient(fitted("height")[..., 0], dim=(1, 0)), -1)
        )
    if "packed" in placed:
        maps[..., 2:] = fitted("packed").roll(-1, -1)
    for role, column in (("gloss", 2), ("roughness", 2), ("metallic", 3), ("occlusion", 4)):
        if role in placed:
            maps[..., column] = 1 - fitted(role)[..., 0] if role == "gloss" else fitted(role)[..., 0]
    return Material(colors, maps)


def read_zip(source: Path | BinaryIO, name: str) -> Material:
    """Nothing is unpacked to the disk."""
    try:
        with zipfile.ZipFile(source) as archive:
            if any(member.file_size > _MOST_BYTES for member in archive.infolist()):
                raise UserError(f"The material {name} holds a file of over a gigabyte. Give a smaller size of it.")
            return _from_maps(archive.namelist(), archive.read, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(
            f"Cannot read the material {name}: it is damaged or locked. Unpack it, and give its folder."
        ) from error


def read_material(path: Path) -> Material:
    try:
        if is_color(path) and not path.exists():
            return Material.plain([value / 255 for value in ImageColor.getrgb(path.name)])
        if path.is_dir():
            files = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
            return _from_maps(files, lambda file: (path / file).read_bytes(), str(path))
        if path.suffix.lower() == ".zip":
            return read_zip(path, str(path))
    except OSError as error:
        raise UserError(f"Cannot read the material {path}: {error.strerror}.") from error
    return Material(read_image(path, "material"))
