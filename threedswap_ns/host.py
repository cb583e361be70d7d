"""The machine's memory."""

import sys
from pathlib import Path

import psutil


def memory_size() -> int:
    """In bytes: the machine's, or its container's if that is less."""
    cap = Path("/sys/fs/cgroup/memory.max")
    limit = cap.read_text().strip() if cap.exists() else "max"
    return min(psutil.virtual_memory().total, sys.maxsize if limit == "max" else int(limit))
