"""Who may reach the viewer. Whoever does can edit, save and download, and viser asks nobody who they are."""

import ipaddress
import sys
from functools import cache
from typing import Any
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
_EVERYWHERE = "0.0.0.0"
_any_name: list[bool] = [False]
"""Whether the user has opened the viewer to other machines, which may know it by any name."""


def default_to_loopback(viewer: Any) -> None:
    """ns-viewer's own default is every interface, and only its command line tells that from the user's choice."""
    named = any(word.replace("_", "-").startswith("--viewer.websocket-host") for word in sys.argv)
    if viewer.websocket_host == _EVERYWHERE and not named:
        viewer.websocket_host = LOOPBACK


def _address(name: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(LOOPBACK if name == "localhost" else name or "")
    except ValueError:
        return None


def is_own_page(origin: str | None, host: str) -> bool:
    """A browser says which page is connecting. Any site can point a name of its own at this machine."""
    if origin is None:
        return True
    page = urlsplit(origin)
    return page.netloc.lower() == host.lower() and (_any_name[0] or _address(page.hostname) is not None)


@cache
def _check_handshakes() -> None:
    """viser passes websockets no origins, and keeps no server to give them to afterwards. It may use either class."""
    import websockets.legacy.server
    import websockets.server
    from websockets.exceptions import InvalidOrigin

    def process_origin(_: object, headers: Any, *__: object) -> str | None:
        if not is_own_page(origin := headers.get("Origin"), headers.get("Host", "")):
            raise InvalidOrigin(origin)
        return origin

    for protocol in (websockets.legacy.server.WebSocketServerProtocol, websockets.server.ServerProtocol):
        protocol.process_origin = process_origin  # type: ignore[assignment]


def admit_own_pages_only(viewer: Any) -> None:
    """Call it with the viewer's options, before that starts."""
    address = _address(viewer.websocket_host)
    _any_name[0] = viewer.make_share_url or not (address and address.is_loopback)
    _check_handshakes()
