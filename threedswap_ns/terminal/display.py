"""Show which stage a run is in, and how far along."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_LOG_EVERY = 30.0
"""Seconds between lines when the output is not a terminal."""

console = Console(markup=False, highlight=False, soft_wrap=True)


class Display:
    """A `Progress`: a bar in a terminal, and now and then a line in a log."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        self._bar = Progress(
            *columns, TimeElapsedColumn(), TimeRemainingColumn(), console=console, transient=True, refresh_per_second=2
        )
        self._task = self._bar.add_task("", total=1)
        self._activity, self._began, self._logged = "", time.monotonic(), 0.0

    def __call__(self, activity: str, fraction: float) -> None:
        now = time.monotonic()
        if activity != self._activity:
            self._bar.reset(self._task, description=activity)
        self._bar.update(self._task, completed=fraction)
        if activity != self._activity or (not console.is_terminal and now - self._logged > _LOG_EVERY):
            minutes, seconds = divmod(int(now - self._began), 60)
            console.print(f"[{minutes:2}:{seconds:02}] {activity}" + (f" {fraction:.0%}" if fraction >= 0.005 else ""))
            self._activity, self._logged = activity, now

    def __enter__(self) -> "Display":
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()
