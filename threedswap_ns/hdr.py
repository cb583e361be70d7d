"""Read images that hold linear values: OpenEXR and Radiance files."""

import io
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from threedswap_ns.errors import UserError
from threedswap_ns.images import read_image, to_linear

SUFFIXES = {".exr", ".hdr"}


def decode_linear(content: bytes, suffix: str, name: str) -> Float[Tensor, "h w 3"]:
    """`name` is for an error."""
    import OpenEXR

    try:
        if suffix.lower() == ".exr":
            channels = OpenEXR.File(io.BytesIO(content)).channels()
            pixels = next(channels[key] for key in ("RGBA", "RGB", *channels) if key in channels).pixels
        else:
            pixels = cv2.cvtColor(
                cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED), cv2.COLOR_BGR2RGB
            )
    except (RuntimeError, ValueError, cv2.error) as error:
        raise UserError(f"Cannot read {name}: it is damaged, or not a {suffix} file.") from error
    values = torch.from_numpy(np.atleast_3d(pixels)[..., :3].astype(np.float32))
    return values.nan_to_num(0, 65504, 0).clamp(min=0).expand(-1, -1, 3).contiguous()


def read_linear(path: Path, role: str) -> Float[Tensor, "h w 3"]:
    """Any other image is taken to be in sRGB."""
    if path.suffix.lower() not in SUFFIXES:
        return to_linear(read_image(path, role)[..., :3])
    try:
        return decode_linear(path.read_bytes(), path.suffix, f"the {role} {path}")
    except OSError as error:
        raise UserError(f"Cannot read the {role} {path}: {error.strerror}.") from error
