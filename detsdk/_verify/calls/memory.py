"""How much memory this process can still take."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

#: The files with a control group's limit and its usage, in versions 2 and 1.
_FILES = ("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")


def free_memory(root: Path = Path("/")) -> int:
    """In bytes. A container is killed at its own limit, which the system's figure does not show."""
    import psutil

    return min([psutil.virtual_memory().available, *_left_in_control_groups(root)])


def _left_in_control_groups(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        names = Path(path).parts[1:]
        for depth in range(len(names) + 1):
            group = root.joinpath("sys/fs/cgroup", controllers, *names[:depth])
            for files in _FILES:
                limit, usage = (_read(group / name) for name in files)
                if limit.isdigit() and usage.isdigit():
                    yield int(limit) - int(usage)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # another system, or the other version
        return ""
