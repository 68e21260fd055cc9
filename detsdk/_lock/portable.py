"""Whether `lock(portable=True)` can keep its promise, found out before anything is forced."""

from __future__ import annotations

import dataclasses
import os
import platform
import sys

from detsdk._config.settings import Settings
from detsdk._environment import machine
from detsdk._environment.installs import versions_of
from detsdk._environment.versions import is_affected
from detsdk._libraries import all_libraries, by_name
from detsdk.errors import UsageError

#: Part of the stored results. Few machines have fewer cores, and more threads than cores are slow.
THREAD_COUNT = 2
#: Older ones cannot be held to AVX2, or warn of it on some CPUs.
_OLDEST_NUMPY = "1.26"
_SWITCHES = ("tf32", "onednn", "nnpack")
#: Each with its names in Linux and in NumPy.
_FEATURES = {"AVX2": {"avx2"}, "FMA3": {"fma", "fma3"}}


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
    if not (present := machine.cpu_features()):
        return "has features that neither the system nor NumPy can list"
    missing = [name for name, spellings in _FEATURES.items() if not spellings & present]
    return f"offers no {' and no '.join(missing)}" if missing else None
