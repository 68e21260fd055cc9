"""The BLAS and OpenMP libraries under the frameworks."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import AbsentError, Control, ControlStatus, IrreversibleError, Undo
from detsdk._contracts.env_controls import EnvControl
from detsdk._libraries.native import openmp_fork
from detsdk._libraries.native.runtimes import pools, symbols
from detsdk._libraries.python.thread_actions import here_and_in_main_thread, in_new_threads
from detsdk._system.cpus import allowed_cpus, physical_cores

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
MKL_VARIABLE_CONTROL = "native.mkl-variable"

_MKL_BRANCHES = r"(AUTO|COMPATIBLE|S?SSE[234](_[12])?|AVX(2|10|512)?(_\w+)?)(,\s*STRICT)?"
_MKL_CBWR_BRANCH = 1  # the constants are from mkl_cbwr.h
_MKL_MODES = {0: "off", 1: "off", 2: "AUTO", 3: "COMPATIBLE"}
_OPENBLAS_WHEEL_LIMIT = 64


def outer_count(value: str) -> str:
    """OpenMP takes a list of thread counts, one for each level of nesting."""
    return value.partition(",")[0].strip()


class Pools(Control):
    def __init__(
        self, name: str, summary: str, threads: int, *, waits_for: str | None = None
    ) -> None:
        super().__init__(name, summary, group=THREADS, waits_for=waits_for)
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
        cure = f"set to {self._threads} and changed since; pass the count to lock() as threads="
        return ControlStatus("drifted", value, cure)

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
    """Pools do not remember being set, so take any count that they would not pick themselves."""
    machine = range(os.cpu_count() or 1)
    defaults = {size(cpus) for cpus in (machine, allowed_cpus()) for size in (len, physical_cores)}
    asked = {os.environ.get(name) for name in THREAD_VARIABLES}
    return count not in defaults and str(count) not in asked


class MklMode(Control):
    """Asks MKL whether it took MKL_CBWR, which it reads at its first call."""

    def __init__(
        self, name: str, summary: str, getter: Callable[[], Any], settings: Settings
    ) -> None:
        super().__init__(name, summary)
        self._getter, self._is_portable = getter, settings.portable

    def apply(self) -> Undo | None:
        def undo() -> None:
            raise IrreversibleError("MKL stays in its reproducible mode", quiet=True)

        return None if self.read().is_problem else undo

    def read(self) -> ControlStatus:
        branch = self._getter()(_MKL_CBWR_BRANCH)
        mode = _MKL_MODES.get(branch, f"branch {branch}")
        if mode == "off":
            cure = "results can depend on memory alignment; call lock() before the first operation"
            return ControlStatus("too-late", mode, cure)
        if self._is_portable and mode != "COMPATIBLE":
            return ControlStatus("too-late", mode, "call lock() before MKL's first operation")
        return ControlStatus("applied", mode)


def _shared_mkl_getter() -> Any:
    for pool in pools():
        if pool.internal_api == "mkl":
            return symbols(pool).MKL_CBWR_Get
    raise AbsentError("NumPy does not use MKL")


def _other_kernels() -> str | None:
    """MKL has a control of its own."""
    blas = [pool for pool in pools() if pool.user_api == "blas" and pool.internal_api != "mkl"]
    kernels = {f"{pool.internal_api} {getattr(pool, 'architecture', '')}".lower() for pool in blas}
    return ", ".join(sorted(kernels - {"openblas haswell"})) or None


def _portable_controls(threads: int) -> list[Control]:
    from detsdk._contracts.instruction_sets import InstructionSet

    return [
        InstructionSet(
            "native.portable-blas",
            "OPENBLAS_CORETYPE",
            "Haswell",
            module="numpy",
            what="OpenBLAS",
            found_instead=_other_kernels,
        ),
        Pools(
            "native.portable-scipy",
            "the thread count of SciPy's own OpenBLAS, which would stop at the core count",
            threads,
            waits_for="scipy.linalg",
        ),
    ]


class Native(Adapter):
    variables = ("OPENBLAS_CORETYPE", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA")

    def controls(self, settings: Settings) -> list[Control]:
        count = str(settings.threads)
        controls: list[Control] = [
            EnvControl(
                "native.thread-variables",
                ", ".join(f"`{name}`" for name in THREAD_VARIABLES),
                dict.fromkeys(THREAD_VARIABLES, count),
                accepts=lambda value: outer_count(value) == count,
                group=THREADS,
            ),
            EnvControl(
                "native.dynamic-threads",
                "`OMP_DYNAMIC=FALSE`, `MKL_DYNAMIC=FALSE`",
                {"OMP_DYNAMIC": "FALSE", "MKL_DYNAMIC": "FALSE"},
                accepts=lambda value: value == "0",
                group=THREADS,
            ),
            Pools(
                "native.threads",
                "the thread count of each loaded BLAS and OpenMP library",
                settings.threads,
            ),
            openmp_fork.control(),
            EnvControl(
                MKL_VARIABLE_CONTROL,
                "`MKL_CBWR=AUTO`, or the branch that you chose; `COMPATIBLE` if portable",
                {"MKL_CBWR": "COMPATIBLE" if settings.portable else "AUTO"},
                accepts=lambda value: (
                    not settings.portable and bool(re.fullmatch(_MKL_BRANCHES, value.upper()))
                ),
            ),
        ]
        if not settings.skips(MKL_VARIABLE_CONTROL):
            summary = "checks that NumPy's MKL took `MKL_CBWR`"
            controls.append(MklMode("native.mkl-mode", summary, _shared_mkl_getter, settings))
        if settings.portable:
            controls += _portable_controls(settings.threads)
        return controls

    def chosen_threads(self) -> int | None:
        # BLIS starts with one thread, and OpenMP's count may be a framework's doing.
        kinds = ("openblas", "pthreads"), ("mkl", "intel"), ("mkl", "gnu")
        blas = [p for p in pools() if (p.internal_api, getattr(p, "threading_layer", "")) in kinds]
        counts = {pool.get_num_threads() for pool in blas} - {_OPENBLAS_WHEEL_LIMIT}
        return min(filter(is_chosen, counts), default=None)


ADAPTER = Native()
