"""Keeping a forked child from hanging in GNU OpenMP."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from detsdk._config.settings import CHILDREN
from detsdk._contracts.controls import Control, PatchControl
from detsdk._libraries.native.runtimes import pools, symbols
from detsdk._python.modules import is_loaded, loaded
from detsdk._python.patches import Switch

#: Set once a library keeps generators in OpenMP's threads, which must then outlive a fork.
keep_openmp_threads = False
_FORK_GUARD = Switch()
_OMP_PAUSE_SOFT = 1
_doomed: list[Any] = []


@functools.lru_cache(maxsize=1)
def _gnu_openmp(loaded_modules: int) -> list[Any]:
    """The search is slow, so it is repeated only after an import. Other runtimes survive a fork."""
    return [pool for pool in pools() if "libgomp" in os.path.basename(pool.filepath)]


def _release_openmp_threads() -> None:
    """A child inherits GNU OpenMP's list of threads but not the threads, and waits for them."""
    _doomed.clear()
    if _FORK_GUARD.in_place():
        for pool in _gnu_openmp(len(sys.modules)):
            pause = getattr(symbols(pool), "omp_pause_resource_all", None)  # from GCC 9
            if keep_openmp_threads or pause is None or pause(_OMP_PAUSE_SOFT) != 0:
                _doomed.append(pool)


def _do_without_openmp_threads() -> None:
    if _doomed and is_loaded("torch"):  # else it sets its own count again at its next operation
        loaded("torch").set_num_threads(1)
    for pool in _doomed:
        pool.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads, after_in_child=_do_without_openmp_threads)


def control() -> Control:
    summary = "ends GNU OpenMP's idle threads before a fork, or the child would hang"
    return PatchControl("native.fork", summary, _FORK_GUARD.turn_on, group=CHILDREN)
