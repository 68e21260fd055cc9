"""What lock() sets in numba."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from detsdk._config.settings import Settings
from detsdk._contracts.controls import (
    Control,
    Controls,
    ControlStatus,
    PatchControl,
    SeedControl,
    Undo,
    changed_since,
)
from detsdk._libraries.blas import controls as blas
from detsdk._libraries.blas import pools
from detsdk._libraries.numba.generators import GLOBAL, parallel, put, states
from detsdk._libraries.python import here_and_in_main_thread
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key


def _seed_pool() -> None:
    if (process := scopes.root()) is not None and GLOBAL.name in lock_state.generators:
        GLOBAL.pool_owner = os.getpid()
        GLOBAL.seed_pool(process.key or Key.of(process.name))
        blas.keep_openmp_threads = True


class _OnceThePoolRuns(PatchControl):
    """An action for when the program starts the pool, after which GNU OpenMP forbids a fork."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        @around
        @functools.wraps(action)  # patches stack by their wrapper's name
        def launch(original: Function) -> None:
            was_running = parallel._is_initialized
            original()
            if not was_running:
                action()

        module = "numba.np.ufunc.parallel"
        super().__init__(name, lambda: [Patch(loaded(module), "_launch_threads", launch)])
        self._action = action

    def apply(self) -> Undo | None:
        undo = super().apply()
        if parallel._is_initialized and not _is_forked_from_pool():
            self._action()
        return undo


def _is_forked_from_pool() -> bool:
    return os.getpid() != lock_state.first_pid and GLOBAL.pool_owner != os.getpid()


class _PoolSeeds(_OnceThePoolRuns):
    def read(self) -> ControlStatus:
        if parallel._threading_layer == "tbb":
            fix = (
                "TBB hands out work by timing; if prange loops draw, set NUMBA_THREADING_LAYER=omp"
            )
            return ControlStatus("unsupported", "tbb", fix, notice=True)
        return super().read()


#: The process and the thread whose count the lock has set.
_counted_in: tuple[int, int] | None = None


def _set_count() -> None:
    global _counted_in
    if lock_state.settings is not None:
        _counted_in = os.getpid(), thread_basics.get_ident()
        count = lock_state.settings.threads
        parallel._set_num_threads(min(count, parallel.NUM_THREADS))
        for pool in pools():  # the launch has given OpenMP one thread a CPU
            if pool.user_api == "openmp":
                pool.set_num_threads(count)


class _Threads(_OnceThePoolRuns):
    def read(self) -> ControlStatus:
        status = super().read()
        if status.state != "applied" or lock_state.settings is None:
            return status
        if not parallel._is_initialized:
            return ControlStatus("pending", "", "set when numba starts its pool")
        if _counted_in != (os.getpid(), thread_basics.get_ident()):
            why = "numba keeps a count for each thread, and this is another"
            return ControlStatus("pending", "", why)
        count = parallel._get_num_threads()
        wanted = min(lock_state.settings.threads, parallel.NUM_THREADS)
        if count != wanted:
            return changed_since(count, wanted, self.name)
        return ControlStatus("applied", str(count))


class NumbaControls(Controls):
    """The controls of numba."""

    def entry_points(self) -> list[tuple[object, str]]:
        ufuncs = loaded("numba.np.ufunc.ufuncbuilder").UFuncDispatcher
        return [(loaded("numba.core.dispatcher").Dispatcher, "compile"), (ufuncs, "compile")]

    def controls(self, settings: Settings) -> list[Control]:
        return [
            SeedControl(
                "numba.seed",
                settings.seed,
                put=lambda seed: here_and_in_main_thread(lambda: put(seed)),
                holds=lambda seed: bool(states()[0][1][0] == seed),
                save=lambda: functools.partial(GLOBAL.set_state, GLOBAL.get_state()),
                generator=GLOBAL,
            ),
            _PoolSeeds("numba.pool-seeds", _seed_pool),
            _Threads("numba.threads", _set_count),
        ]
