"""Take images and materials from the browser. A file's name is never read."""

import io
import zipfile
from collections.abc import Callable
from typing import Any

from jaxtyping import Float
from torch import Tensor
from viser import _messages

from threedswap_ns.errors import UserError
from threedswap_ns.images import read_image
from threedswap_ns.texture.limits import LARGEST_TEXTURE
from threedswap_ns.texture.maps import Material, read_zip

MOST_BYTES = 200 * 2**20


def _as_file(content: bytes, role: str) -> io.BytesIO:
    if len(content) > MOST_BYTES:
        raise UserError(f"The {role} is too large. Keep it within {MOST_BYTES >> 20} MB.")
    return io.BytesIO(content)


def read_upload(content: bytes, role: str) -> Float[Tensor, "h w 3or4"]:
    """Its size is checked before it is decoded."""
    return read_image(_as_file(content, role), role, most_pixels=LARGEST_TEXTURE**2)


def read_material_upload(content: bytes, role: str) -> Material:
    file = _as_file(content, role)
    return read_zip(file, "that you uploaded") if zipfile.is_zipfile(file) else Material(read_upload(content, role))


def on_empty_upload(gui: Any, callback: Callable[[], None]) -> None:
    """viser calls an upload's handler with its last part, and an empty file has none."""
    start = getattr(_messages, "FileTransferStartUpload", None) or vars(_messages)["FileTransferStart"]
    gui._websock_interface.register_handler(start, lambda _, message: None if message.size_bytes else callback())
