"""Time a command, and watch its memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.timing import Results


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_gb: float
    lines: list[tuple[float, str]]
    """What it printed, and when."""

    def as_results(self, name: str) -> Results:
        return {f"{name}_s": self.seconds, f"{name}_peak_gb": self.peak_gb}


def _peak_bytes(pid: int) -> int:
    """Sampled, because the system's own figure for a child starts at its parent's."""
    peak = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while True:
            time.sleep(0.05)
            peak = max(peak, process.memory_info().rss)
    return peak


def run_command(program: str | Path, *args: object, env: Mapping[str, str] | None = None) -> Finished:
    """Run a program of this environment, or one at a path, from start to exit. `env` is added to ours."""
    command, start = [str(Path(sys.executable).parent / program), *map(str, args)], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as watcher:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        peak = watcher.submit(_peak_bytes, process.pid)
        assert process.stdout is not None
        lines = [(time.perf_counter() - start, line.rstrip()) for line in process.stdout]
        status, seconds = process.wait(), time.perf_counter() - start
    if status:
        raise RuntimeError(f"{' '.join(command)} failed:\n" + "\n".join(line for _, line in lines[-20:]))
    return Finished(seconds, peak.result() / 1e9, lines)
