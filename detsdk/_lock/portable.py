"""Whether `lock(portable=True)` can keep its promise, found out before anything is forced."""

from __future__ import annotations

import ctypes
import dataclasses
import os
import platform
import sys

from detsdk._config.settings import Settings
from detsdk._environment.installs import versions_of
from detsdk._environment.versions import is_affected
from detsdk._libraries import all_libraries, by_name
from detsdk._libraries.numpy import cpu_features
from detsdk.errors import UsageError

#: Part of the stored results. Few machines have fewer cores, and more threads than cores are slow.
THREAD_COUNT = 2
#: Older ones cannot be held to AVX2, or warn of it on some CPUs.
_OLDEST_NUMPY = "1.26"
_SWITCHES = ("tf32", "onednn", "nnpack")
#: Each feature's leaf, register and bit, as in glibc's <sys/platform/x86.h>.
_FEATURES = {"AVX2": (1, 1, 5), "FMA3": (0, 2, 12)}


def settled(settings: Settings, threads: int) -> Settings:
    """With what portable mode implies. Raises UsageError where it cannot hold."""
    # As if given, so that neither the environment nor a pool or a launcher changes the count.
    settings = dataclasses.replace(
        settings, portable=True, threads=threads, threads_given=True, threads_chosen=True
    )
    for name in _SWITCHES:
        if getattr(settings, name):
            raise UsageError(f"portable cannot go with {name}=True, whose results follow the CPU.")
    # First what lies under every library, which the user is sure to have.
    for library in sorted(all_libraries(), key=lambda each: bool(each.packages)):
        for spec in library.specs_under(settings):
            if spec.portable_needs and settings.skips(spec.name, spec.group):
                raise UsageError(
                    f"portable needs {spec.name}, which skip leaves out.", code="portable-conflict"
                )
    numpy = next(iter(versions_of(by_name()["numpy"]).values()), None)
    if is_affected(numpy, [f"<{_OLDEST_NUMPY}"]):
        raise UsageError(f"portable needs NumPy {_OLDEST_NUMPY} or later, not {numpy}.")
    if os.environ.get("NPY_ENABLE_CPU_FEATURES"):
        raise UsageError("portable chooses NumPy's kernels itself. Unset NPY_ENABLE_CPU_FEATURES.")
    if missing := _missing_from_cpu():
        raise UsageError(
            f"portable needs an x86-64 CPU with AVX2 and FMA3, and this one {missing}. "
            "Without portable, the lock repeats bits on this kind of CPU."
        )
    return dataclasses.replace(settings, tf32=False, onednn=False, nnpack=False)


def _missing_from_cpu() -> str | None:
    if platform.machine().lower() not in ("x86_64", "amd64") or sys.maxsize < 2**32:
        return f"runs Python as {platform.machine()}, {sys.maxsize.bit_length() + 1} bits"
    present = _features_from_glibc()
    present = _features_from_numpy() if present is None else present
    missing = [name for name in _FEATURES if name not in present]
    return f"offers no {' and no '.join(missing)}" if missing else None


def _features_from_glibc() -> list[str] | None:
    """/proc/cpuinfo would describe an emulator's host. These also choose libm's variants."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if (get_leaf := getattr(libc, "__x86_get_cpuid_feature_leaf", None)) is None:  # from 2.33
        return None
    get_leaf.restype = ctypes.POINTER(ctypes.c_uint * 4 * 2)  # what CPUID says; what is active
    return [
        name
        for name, (leaf, register, bit) in _FEATURES.items()
        if get_leaf(leaf).contents[1][register] >> bit & 1
    ]


def _features_from_numpy() -> list[str]:
    """In another process, since NumPy must not be imported here yet."""
    import subprocess

    variables = {k: v for k, v in os.environ.items() if not k.startswith(("_DETSDK_", "NPY_"))}
    variables.pop("OPENBLAS_CORETYPE", None)
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-S", "-m", cpu_features.__name__]
    answer = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if not answer.stdout.split():
        cause = answer.stderr.strip().rpartition("\n")[2] or "NumPy lists none"
        raise UsageError(f"portable cannot read this CPU's features: {cause}")
    return answer.stdout.split()
