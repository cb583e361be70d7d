"""Write files so that each appears whole or not at all."""

import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from threedswap_ns.errors import UserError

Content = bytes | Callable[[BinaryIO], object]
"""A file's bytes, or what writes them."""


def check_unchanged(files: Mapping[Path, bytes]) -> None:
    """Refuse to replace a file with other content: the user may have worked on it since it was written."""
    for path, content in files.items():
        if path.exists() and not (
            path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        ):
            raise UserError(f"{path} exists already. Choose another name, or replace it with `overwrite`.")


def write_files(files: Mapping[Path, Content], staging: Path | None = None) -> None:
    """None of the files is touched until all have been written in full, beside their places or else in `staging`."""
    partials = {path: (staging or path.parent) / f".partial-{secrets.token_hex(6)}" for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                content(file) if callable(content) else file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save raises the second when the disk is full.
        cause = getattr(error, "strerror", None) or "the disk may be full"
        raise UserError(f"Cannot write {path}: {cause}. Make room there, or choose another place.") from error
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()
