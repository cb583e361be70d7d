"""Hold back Ctrl-C, `kill` and a closing terminal until the run is in a state that can be saved."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

_HANG_UP = getattr(signal, "SIGHUP", None)


class StoppedError(BaseException):
    """Raised where nothing is half done. Like KeyboardInterrupt, it passes any `except Exception`."""


class Stopper:
    """While it is entered, a signal only makes the next `check` raise. A second Ctrl-C or `kill` interrupts at once."""

    def __init__(self, idle: Callable[[], bool]) -> None:
        """When the run is `idle`, no `check` is coming and nothing is half done."""
        self._idle, self._asked = idle, False
        self._handlers: dict[int, Any] = {}

    def _ask(self, number: int, _: object) -> None:
        first = not self._asked
        if number == _HANG_UP:  # A closing terminal sends more than one.
            self.hang_up()
        elif not first:
            raise KeyboardInterrupt
        self._asked = True
        if first and self._idle():
            self.check()

    def hang_up(self) -> None:
        """Nobody is reading, and any further output would raise before the run is saved."""
        self._asked, nowhere = True, os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            os.dup2(nowhere, stream)
        os.close(nowhere)

    def check(self) -> None:
        if self._asked:
            raise StoppedError

    def __enter__(self) -> "Stopper":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if _HANG_UP and signal.getsignal(_HANG_UP) != signal.SIG_IGN:  # Under nohup, the run goes on.
                numbers.append(_HANG_UP)
            self._handlers = {number: signal.signal(number, self._ask) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
