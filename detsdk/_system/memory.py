"""How much memory this process can still take."""

from __future__ import annotations

from detsdk._system.cpus import control_groups, read_file

#: The files with a control group's limit and its usage, in versions 2 and 1.
_FILES = ("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")


def free_memory(root: str = "/") -> int:
    """The free bytes. A container is killed at its own limit, which the system's figure lacks."""
    import psutil

    free = [psutil.virtual_memory().available]
    for group in control_groups("memory", root):
        for files in _FILES:
            limit, usage = (read_file(group, name) for name in files)
            if limit.isdigit() and usage.isdigit():
                free.append(int(limit) - int(usage))
    return min(free)
