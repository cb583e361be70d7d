"""viser 0.2 lists all five thousand files of its archive for each icon, which takes seconds of the viewer's start."""

import tarfile
import threading
from functools import cache


@cache
def list_icons_once() -> None:
    from viser import _gui_api, _gui_handles, _icons

    lock = threading.Lock()
    for path in _icons.ICONS_DIR.glob("*.tar"):
        archive = tarfile.open(path)  # noqa: SIM115

        def svg_from_icon(name: str, archive: tarfile.TarFile = archive) -> str:
            with lock:
                return archive.extractfile(f"{name}.svg").read().decode()  # type: ignore[union-attr]

        _gui_api.svg_from_icon = _gui_handles.svg_from_icon = svg_from_icon  # type: ignore[assignment]
