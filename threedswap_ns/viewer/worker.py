"""Do the panel's work in order, off the viewer's threads."""

import atexit
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Protocol

from threedswap_ns.errors import UserError
from threedswap_ns.terminal.messages import spelled
from threedswap_ns.texture.scene import PlainScene

_IDLE_SECONDS = 0.3


class Cancelled(Exception):
    """Raised inside a task, by its next report of progress."""


class Listener(Protocol):
    def changed(self) -> None:
        """The scene on show, or what can be done to it, may be different."""

    def progressed(self, activity: str, fraction: float) -> None: ...

    def said(self, message: str) -> None: ...

    def failed(self, message: str) -> None: ...

    def idled(self) -> None:
        """Called a few times a second while there is no work."""


@contextmanager
def reporting(listener: Listener) -> Iterator[None]:
    """No error ends the viewer, or passes in silence."""
    try:
        yield
    except UserError as error:
        listener.failed(spelled(str(error), lambda name: name.replace("_", " ")))
    except Exception as error:
        traceback.print_exc()
        listener.failed(f"That failed ({type(error).__name__}), and the scene is as it was. The terminal has details.")


@dataclass(eq=False)
class Task:
    """It is also the `Progress` of its own work."""

    work: Callable[["Task"], str | None]
    """Returns what to tell the user."""
    long: bool = False
    """No other task is accepted until a long one ends: it would take effect long after it was asked for."""
    delay: float = 0.0
    """Seconds in which a newer task can cancel this one before it starts."""
    preview: PlainScene | None = None
    """On show until the task ends."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    listener: Listener = field(init=False)

    def __call__(self, activity: str, fraction: float) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        self.listener.progressed(activity, fraction)

    def show(self, scene: PlainScene) -> None:
        self.preview = scene
        self.listener.changed()


class Worker:
    def __init__(self, listener: Listener) -> None:
        self.tasks: tuple[Task, ...] = ()
        """The one that is running, then those that wait."""
        self._listener, self._lock = listener, threading.Lock()
        self._queue: SimpleQueue[Task | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="threedswap-panel", daemon=True)

    def start(self) -> None:
        self._thread.start()
        # A thread that is inside torch as Python ends aborts the process.
        atexit.register(self.stop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.cancel()
        self._queue.put(None)
        self._thread.join()

    @property
    def busy(self) -> bool:
        return any(task.long for task in self.tasks)

    def submit(self, task: Task) -> Task:
        with self._lock:
            if self.busy:
                raise UserError("Something else is under way. Wait for it, or cancel it.")
            task.listener, self.tasks = self._listener, (*self.tasks, task)
            self._queue.put(task)
        self._listener.changed()
        return task

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancelled.set()

    def _serve(self) -> None:
        while True:
            with reporting(self._listener):
                try:
                    task = self._queue.get(timeout=_IDLE_SECONDS)
                except Empty:
                    self._listener.idled()
                    continue
                if task is None:
                    return
                self._run(task)

    def _run(self, task: Task) -> None:
        message = None
        try:
            if task.cancelled.wait(task.delay):
                raise Cancelled
            message = task.work(task)
        except Cancelled:
            message = "Cancelled." if len(self.tasks) == 1 else None
        finally:
            with self._lock:
                self.tasks, task.preview = self.tasks[1:], None
            self._listener.changed()
        if message:
            self._listener.said(message)
