"""How many cores this process can use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable


def allowed_cpus() -> set[int]:
    """The logical CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: Iterable[int], root: str = "/") -> int:
    """Logical CPUs count one each where the system does not say which share a core."""
    if sys.platform == "darwin":
        return _darwin_physical_cores()
    folder = os.path.join(root, "sys/devices/system/cpu")
    return len({_read(folder, f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def quota(root: str = "/") -> int | None:
    """The tightest CPU quota of this process's cgroup and its parents, in whole cores."""
    limits = []
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        groups = path.split("/")
        for depth in range(len(groups)):
            limits.append(
                _limit(os.path.join(root, "sys/fs/cgroup", controllers, *groups[: depth + 1]))
            )
    return min(filter(None, limits), default=None)


def usable_cores() -> int:
    cores = physical_cores(allowed_cpus())
    return min(cores, quota() or cores)


def _limit(group: str) -> int | None:
    words = _read(group, "cpu.max").split()  # cgroup v2, else v1
    time, period = words or (_read(group, "cpu.cfs_quota_us"), _read(group, "cpu.cfs_period_us"))
    return max(1, int(time) // int(period)) if time.isdigit() and period.isdigit() else None


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read().strip()
    except OSError:  # these files exist only on some systems
        return ""


def _darwin_physical_cores() -> int:
    import ctypes

    count = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(count))
    name = b"hw.physicalcpu"
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, 0)
    return count.value or len(allowed_cpus())
