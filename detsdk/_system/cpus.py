"""The CPU's model and features, and how many of its cores this process can use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

#: Each feature's leaf, register and bit, as in glibc's <sys/platform/x86.h>.
_IN_GLIBC = {"avx2": (1, 1, 5), "fma": (0, 2, 12)}


def model() -> str:
    """Return the CPU's name, or failing that its architecture."""
    import platform

    fields = _first_cpu()
    return (fields.get("model name") if fields else platform.processor()) or platform.machine()


def features() -> frozenset[str]:
    """Return the CPU's features as Linux names them. Other systems list none."""
    fields = _first_cpu()
    return frozenset((fields.get("flags") or fields.get("Features", "")).split())


def as_glibc_sees(listed: frozenset[str]) -> frozenset[str]:
    """Return the features, with glibc's word on those that choose libm's variants.

    GLIBC_TUNABLES can hide them from libm, and under an emulator /proc/cpuinfo describes the host.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    if (get_leaf := getattr(libc, "__x86_get_cpuid_feature_leaf", None)) is None:  # from 2.33
        return listed
    get_leaf.restype = ctypes.POINTER(ctypes.c_uint * 4 * 2)  # what CPUID says; what is active
    return listed.difference(_IN_GLIBC).union(
        name
        for name, (leaf, register, bit) in _IN_GLIBC.items()
        if get_leaf(leaf).contents[1][register] >> bit & 1
    )


def _first_cpu() -> dict[str, str]:
    lines = read_file("/proc", "cpuinfo").partition("\n\n")[0].splitlines()
    return {name.strip(): text.strip() for name, _, text in (each.partition(":") for each in lines)}


def allowed_cpus() -> set[int]:
    """The logical CPUs in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: Iterable[int], root: str = "/") -> int:
    """Return how many cores some CPUs are on. Each counts as one if the system does not say."""
    if sys.platform == "darwin":
        import psutil

        return psutil.cpu_count(logical=False) or len(allowed_cpus())
    folder = os.path.join(root, "sys/devices/system/cpu")
    return len(
        {read_file(folder, f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    )


def quota(root: str = "/") -> int | None:
    """The tightest CPU quota of this process's cgroup and its parents, in whole cores."""
    return min(filter(None, map(_limit, control_groups("cpu", root))), default=None)


def control_groups(controller: str, root: str) -> list[str]:
    """The folders of this process's cgroup and its parents, in version 2 or a controller's."""
    folders = []
    for line in read_file(root, "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, groups = os.path.join(root, "sys/fs/cgroup", controllers), path.split("/")
            folders += [os.path.join(top, *groups[: depth + 1]) for depth in range(len(groups))]
    return folders


def usable_cores() -> int:
    """Return how many physical cores this process can keep busy."""
    cores = physical_cores(allowed_cpus())
    return min(cores, quota() or cores)


def _limit(group: str) -> int | None:
    words = read_file(group, "cpu.max").split()  # cgroup v2, else v1
    time, period = words or (
        read_file(group, "cpu.cfs_quota_us"),
        read_file(group, "cpu.cfs_period_us"),
    )
    return max(1, int(time) // int(period)) if time.isdigit() and period.isdigit() else None


def read_file(folder: str, name: str) -> str:
    """A system file's text, or nothing."""
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read().strip()
    except OSError:  # these files exist only on some systems
        return ""
