"""Refusing a job that cannot fit in memory, before the system ends it without a word."""

import re
from pathlib import Path

from stockade.core.errors import StockadeError

MEMINFO = Path("/proc/meminfo")
CGROUP = Path("/sys/fs/cgroup")  # in a container, its own group


def free_bytes() -> float:
    """How much more this process can take, swap included. Infinite where the system is not Linux."""
    machine = 1024 * _total(MEMINFO, r"(?:MemAvailable|SwapFree): +(\d+)")
    container = _total(CGROUP / "memory.max", r"(\d+)")
    if container < machine:
        container -= min(_total(CGROUP / "memory.stat", r"anon (\d+)"), container)
    return min(machine, container)


def _total(path: Path, line: str) -> float:
    """The sum of the numbers in the lines that start so; infinite if there is none."""
    try:
        numbers = re.findall(f"^{line}", path.read_text(), re.MULTILINE)
    except OSError:
        numbers = []
    return sum(map(int, numbers)) if numbers else float("inf")


def require_memory(n_bytes: float, job: str) -> None:
    """Refuse a job that needs more than is free. `job` starts the message, as in "Training on 800,000 rows"."""
    free = free_bytes()
    if n_bytes > free:
        raise StockadeError(
            f"{job} needs about {n_bytes / 1e9:.1f} GB more memory, and {free / 1e9:.1f} GB is free; "
            "use fewer rows or columns, or a larger machine."
        )
