"""Whether `lock(portable=True)` can keep its promise: beforehand, and as libraries compute."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts import Library
from detsdk._environment import machine
from detsdk._environment.installs import versions_of
from detsdk._environment.versions import is_affected
from detsdk._libraries import all_libraries, by_name
from detsdk._lock.first_use import announcing
from detsdk._python.patches import Reversible
from detsdk._random import lock_state
from detsdk.errors import UsageError

#: Older ones cannot be held to AVX2, or warn of it on some CPUs.
_OLDEST_NUMPY = "1.26"
#: Each with its names in Linux and in NumPy.
_FEATURES = {"AVX2": {"avx2"}, "FMA3": {"fma", "fma3"}}


def check(settings: Settings) -> None:
    """Raise UsageError where portable mode cannot hold, before anything is forced."""
    # First what lies under every library, which the user is sure to have.
    for library in sorted(all_libraries(), key=lambda each: bool(each.packages)):
        for spec in library.specs_under(settings):
            if spec.portable_needs and settings.skips(spec.name, spec.group):
                raise UsageError(
                    f"portable needs {spec.name}, which skip leaves out.", code="portable-conflict"
                )
    numpy = next(iter(versions_of(by_name()["numpy"]).values()), None)
    if is_affected(numpy, [f"<{_OLDEST_NUMPY}"]):
        raise UsageError(
            f"portable needs NumPy {_OLDEST_NUMPY} or later, not {numpy}.",
            code="portable-unavailable",
        )
    if os.environ.get("NPY_ENABLE_CPU_FEATURES"):
        raise UsageError(
            "portable chooses NumPy's kernels itself. Unset NPY_ENABLE_CPU_FEATURES.",
            code="portable-conflict",
        )
    if missing := _missing_from_cpu():
        raise UsageError(
            f"portable needs an x86-64 CPU with AVX2 and FMA3, and this one {missing}. "
            "Without portable, the lock repeats bits on this kind of CPU.",
            code="portable-unavailable",
        )


def _missing_from_cpu() -> str | None:
    if platform.machine().lower() not in ("x86_64", "amd64") or sys.maxsize < 2**32:
        return f"runs Python as {platform.machine()}, {sys.maxsize.bit_length() + 1} bits"
    if not (present := machine.cpu_features()):
        return "has features that neither the system nor NumPy can list"
    missing = [name for name, spellings in _FEATURES.items() if not spellings & present]
    return f"offers no {' and no '.join(missing)}" if missing else None


def watch_use(library: Library) -> Iterator[Any]:
    """Yield the patches that report when a library that is not covered computes."""

    def announce() -> bool:
        lock_state.report_not_portable(library.name, library.not_portable)
        return True

    entry_points = library.controls.entry_points()
    if entry_points is None:  # nothing imports these libraries unless it uses them
        lock_state.log.write(not_portable=[library.name])
        yield Reversible(lambda: None)
    yield from announcing(entry_points or (), "portable", announce)
