"""What lock() sets in the BLAS and OpenMP libraries, and its guard for a fork under OpenMP."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import (
    AbsentError,
    Control,
    Controls,
    ControlStatus,
    IrreversibleError,
    PatchControl,
    Undo,
    disobeyed,
)
from detsdk._libraries import thread_variables
from detsdk._libraries.blas import pools, symbols
from detsdk._libraries.python import here_and_in_main_thread, in_new_threads
from detsdk._python.modules import is_loaded, loaded
from detsdk._python.patches import Switch
from detsdk._system.cpus import allowed_cpus, physical_cores

#: Set once a library keeps generators in OpenMP's threads, which must then outlive a fork.
keep_openmp_threads = False
_FORK_GUARD = Switch()
#: The OpenMP libraries whose threads could not be ended before the last fork.
_doomed: list[Any] = []
_OMP_PAUSE_SOFT = 1
_MKL_CBWR_BRANCH = 1  # the constants are from mkl_cbwr.h
_MKL_MODES = {0: "off", 1: "off", 2: "AUTO", 3: "COMPATIBLE"}
_OPENBLAS_WHEEL_LIMIT = 64


@functools.lru_cache(maxsize=1)
def _gnu_openmp(loaded_modules: int) -> list[Any]:
    """Find the one runtime that cannot fork. The search is slow, so only an import repeats it."""
    return [pool for pool in pools() if "libgomp" in os.path.basename(pool.filepath)]


def _release_openmp_threads() -> None:
    """End GNU OpenMP's threads. A fork inherits only their list, and would wait for them."""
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


class Pools(Control):
    """The thread count of each loaded BLAS and OpenMP library."""

    def __init__(self, name: str, threads: int) -> None:
        super().__init__(name)
        self._threads = threads
        self._reached: dict[str, int] = {}

    def apply(self) -> Undo:
        before = [(pool, pool.get_num_threads(), _is_dynamic(pool)) for pool in pools()]
        plan = [(pool, self._threads, False) for pool, _, _ in before]
        # A new thread starts from the count that its OpenMP library was loaded with.
        openmp = [step for step in plan if step[0].user_api == "openmp"]
        patch = in_new_threads(functools.partial(_configure, openmp)) if openmp else None
        here_and_in_main_thread(functools.partial(_configure, plan))
        self._reached = {pool.filepath: pool.get_num_threads() for pool, _, _ in before}

        def undo() -> None:
            if patch:
                patch.undo()
            here_and_in_main_thread(functools.partial(_configure, before))

        return undo

    def read(self) -> ControlStatus:
        found = pools()
        if not found:
            raise AbsentError("no BLAS or OpenMP library with a thread control is loaded")
        counts = {f"{pool.internal_api} {pool.get_num_threads()}" for pool in found}
        value = ", ".join(sorted(counts))
        if all(self._holds(pool) for pool in found):
            return ControlStatus("applied", value)
        fix = f"set to {self._threads} and changed since; pass the count to lock() as threads="
        return ControlStatus("drifted", value, fix)

    def _holds(self, pool: Any) -> bool:
        count = pool.get_num_threads()
        if count == self._threads or pool.user_api == "openmp":
            return bool(count == self._threads) and not _is_dynamic(pool)
        # A BLAS stops at the limit it was built with, and at the CPU count when it is loaded.
        ceiling = self._reached.get(pool.filepath, min(len(allowed_cpus()), _OPENBLAS_WHEEL_LIMIT))
        is_serial = getattr(pool, "threading_layer", None) in ("disabled", "sequential")
        return is_serial or bool(count == min(ceiling, self._threads))


def _is_dynamic(pool: Any) -> bool:
    return pool.user_api == "openmp" and bool(symbols(pool).omp_get_dynamic())


def _configure(plan: list[tuple[Any, int, bool]]) -> None:
    for pool, threads, dynamic in plan:
        pool.set_num_threads(threads)
        if pool.user_api == "openmp":
            symbols(pool).omp_set_dynamic(int(dynamic))


def is_chosen(count: int) -> bool:
    """Return whether a pool would not pick this count itself. It does not remember being set."""
    machine = range(os.cpu_count() or 1)
    defaults = {size(cpus) for cpus in (machine, allowed_cpus()) for size in (len, physical_cores)}
    asked = {os.environ.get(name) for name in thread_variables()}
    return count not in defaults and str(count) not in asked


class MklMode(Control):
    """Asks MKL whether it took MKL_CBWR, which it reads at its first call."""

    def __init__(self, name: str, getter: Callable[[], Any], settings: Settings) -> None:
        super().__init__(name)
        self._getter, self._is_portable = getter, settings.portable

    def apply(self) -> Undo | None:
        def undo() -> None:
            raise IrreversibleError("MKL stays in its reproducible mode", quiet=True)

        return None if self.read().is_problem else undo

    def read(self) -> ControlStatus:
        branch = self._getter()(_MKL_CBWR_BRANCH)
        mode = _MKL_MODES.get(branch, f"branch {branch}")
        if mode == "off":
            fix = "results can depend on memory alignment; call lock() before the first operation"
            return ControlStatus("too-late", mode, fix)
        if self._is_portable and mode != "COMPATIBLE":
            return ControlStatus("too-late", mode, "call lock() before MKL's first operation")
        return ControlStatus("applied", mode)


def _shared_mkl_getter() -> Any:
    for pool in pools():
        if pool.internal_api == "mkl":
            return symbols(pool).MKL_CBWR_Get
    raise AbsentError("NumPy does not use MKL")


def _other_kernels() -> str | None:
    """Return the kernels in use that are not Haswell's. MKL has a control of its own."""
    blas = [pool for pool in pools() if pool.user_api == "blas" and pool.internal_api != "mkl"]
    kernels = {f"{pool.internal_api} {getattr(pool, 'architecture', '')}".lower() for pool in blas}
    return ", ".join(sorted(kernels - {"openblas haswell"})) or None


class BlasControls(Controls):
    """The controls of BLAS and OpenMP."""

    def controls(self, settings: Settings) -> list[Control]:
        controls = [
            Pools("native.threads", settings.threads),
            PatchControl("native.fork", _FORK_GUARD.turn_on),
            MklMode("native.mkl-mode", _shared_mkl_getter, settings),
        ]
        portable = [Pools("native.portable-scipy", settings.threads)]
        return [*controls, *portable] if settings.portable else controls

    def confirm(self, variable: str, status: ControlStatus) -> ControlStatus:
        return disobeyed(variable, status, _other_kernels)

    def chosen_threads(self) -> int | None:
        # BLIS starts with one thread, and OpenMP's count may be a framework's doing.
        kinds = ("openblas", "pthreads"), ("mkl", "intel"), ("mkl", "gnu")
        blas = [p for p in pools() if (p.internal_api, getattr(p, "threading_layer", "")) in kinds]
        counts = {pool.get_num_threads() for pool in blas} - {_OPENBLAS_WHEEL_LIMIT}
        return min(filter(is_chosen, counts), default=None)
