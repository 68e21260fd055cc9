"""How many cores this process can use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path("/")


def allowed_cpus() -> set[int]:
    """The logical CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: Iterable[int], root: Path = _ROOT) -> int:
    """Logical CPUs count one each where the system does not say which share a core."""
    if sys.platform == "darwin":
        return _darwin_physical_cores()
    folder = root / "sys/devices/system/cpu"
    return len({_read(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def quota(root: Path = _ROOT) -> int | None:
    """The tightest CPU quota of this process's cgroup and its parents, in whole cores."""
    limits = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            limits.append(_limit(root / "sys/fs/cgroup" / controllers / group))
    return min(filter(None, limits), default=None)


def usable_cores() -> int:
    cores = physical_cores(allowed_cpus())
    return min(cores, quota() or cores)


def _limit(group: Path) -> int | None:
    words = _read(group / "cpu.max").split()  # cgroup v2, else v1
    time, period = words or (_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us"))
    return max(1, int(time) // int(period)) if time.isdigit() and period.isdigit() else None


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # these files exist only on some systems
        return ""


def _darwin_physical_cores() -> int:
    import ctypes

    count = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(count))
    name = b"hw.physicalcpu"
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, 0)
    return count.value or len(allowed_cpus())
