"""numba. In jitted code, `random` and `np.random` are generators of its own, two a thread."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import SEEDS, THREADS, Settings
from detsdk._contracts.adapter import Adapter
from detsdk._contracts.controls import (
    Control,
    ControlStatus,
    PatchControl,
    SeedControl,
    Undo,
    changed_since,
)
from detsdk._libraries.native import openmp_fork
from detsdk._libraries.native.runtimes import pools
from detsdk._libraries.python.thread_actions import here_and_in_main_thread
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._random import lock_state, managed, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator

_KINDS = ("np", "py")
_BACKENDS = {"omp": "omppool", "tbb": "tbbpool", "workqueue": "workqueue"}
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_PARALLEL_FOR = ctypes.CFUNCTYPE(
    None, _KERNEL, *[ctypes.c_void_p] * 4, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
)


def _helpers() -> Any:
    return loaded("numba._helperlib")


def _parallel() -> Any:
    return loaded("numba.np.ufunc.parallel")


def _pointer(kind: str) -> int:
    return int(getattr(_helpers(), f"rnd_get_{kind}_state_ptr")())


def _states() -> list[Any]:
    return [_helpers().rnd_get_state(_pointer(kind)) for kind in _KINDS]


def _set_states(states: list[Any]) -> None:
    for kind, state in zip(_KINDS, states):
        _helpers().rnd_set_state(_pointer(kind), state)


def _seed_this_thread(key: Key, label: str) -> None:
    for kind in _KINDS:
        _helpers().rnd_seed(_pointer(kind), key.wide(f"{label} {kind}").to_bytes(16, "little"))


def _put(seed: int) -> None:
    """As a jitted `np.random.seed(seed)`. Given that seed, `random` would draw the same."""
    _seed_this_thread(Key.of(seed), "numba")
    _helpers().rnd_seed(_pointer("np"), seed)


def _in_each_pool_thread(action: Callable[[int], None]) -> None:
    """Through numba's own loop runner: compiling a parallel function would take a second."""
    backend = loaded(f"numba.np.ufunc.{_BACKENDS[_parallel()._threading_layer]}")
    count, errors = _parallel().NUM_THREADS, list[Exception]()
    mask = _parallel()._get_num_threads()

    def kernel(*_: object) -> None:
        try:
            action(_parallel()._get_thread_id())
        except Exception as error:  # noqa: BLE001  # ctypes would swallow it
            errors.append(error)

    sizes = (ctypes.c_size_t * 1)(count)
    _PARALLEL_FOR(backend.parallel_for)(_KERNEL(kernel), None, sizes, None, None, 0, 0, count)
    _parallel()._set_num_threads(mask)
    if errors:
        raise errors[0]


class _Generators(ManagedGenerator):
    per_thread = True
    is_inherited = False  # numba seeds them from the system in a forked child

    def __init__(self) -> None:
        super().__init__("numba")
        self._marks = thread_basics.local()
        #: The process in which the pool's threads are seeded. OpenMP's do not survive a fork.
        self.pool_owner = 0

    def reseed(self, key: Key) -> None:
        _seed_this_thread(key, self.name)
        process = scopes.root()
        if process is not None and key == process.key and self.pool_owner == os.getpid():
            self.seed_pool(key)

    def seed_pool(self, key: Key) -> None:
        caller = thread_basics.get_ident()

        def seed(thread: int) -> None:
            if (
                thread_basics.get_ident() != caller
            ):  # under OpenMP, the caller does a share of the work
                _seed_this_thread(key, f"numba pool {thread}")

        _in_each_pool_thread(seed)

    def get_state(self) -> Any:
        pool: dict[int, Any] = {}
        if self.pool_owner == os.getpid():
            _in_each_pool_thread(lambda thread: pool.update({thread: _states()}))
        return _states(), dict(sorted(pool.items()))

    def set_state(self, state: Any) -> None:
        own, pool = state
        if pool:
            _parallel()._launch_threads()
            _in_each_pool_thread(lambda thread: _set_states(pool.get(thread, [])))
        _set_states(own)

    def _fresh_seeds(self) -> list[int | None]:
        """Jitted code cannot be watched, but a seed shows in the state until the first draw."""
        pairs = [words[:2] for _, words in _states()]
        return [a if b == (1812433253 * (a ^ a >> 30) + 1) % 2**32 else None for a, b in pairs]

    def is_explicit(self) -> bool:
        marks = getattr(self._marks, "ours", [None, None])
        return any(seed not in (None, mark) for seed, mark in zip(self._fresh_seeds(), marks))

    def set_explicit(self, is_explicit: bool) -> None:
        self._marks.ours = [None, None] if is_explicit else self._fresh_seeds()


_STREAM = _Generators()


def _seed_pool() -> None:
    if (process := scopes.root()) is not None and _STREAM.name in managed.active:
        _STREAM.pool_owner = os.getpid()
        _STREAM.seed_pool(process.key or Key.of(process.name))
        openmp_fork.keep_openmp_threads = True


def _after_launch(action: Callable[[], None], original: Callable[[], None]) -> Callable[[], None]:
    @functools.wraps(original)
    def launch_threads() -> None:
        was_running = _parallel()._is_initialized
        original()
        if not was_running:
            action()

    return launch_threads


class _OnceThePoolRuns(PatchControl):
    """Starting the pool is left to the program: after that, GNU OpenMP forbids a fork."""

    def __init__(self, name: str, summary: str, action: Callable[[], None], *, group: str) -> None:
        wrap = functools.partial(_after_launch, action)
        functools.update_wrapper(wrap, action)
        install = lambda: [Patch(_parallel(), "_launch_threads", wrap)]  # noqa: E731
        super().__init__(name, summary, install, group=group)
        self._action = action

    def apply(self) -> Undo | None:
        undo = super().apply()
        if _parallel()._is_initialized and not _is_forked_from_pool():
            self._action()
        return undo


def _is_forked_from_pool() -> bool:
    return _imported_in != os.getpid() and _STREAM.pool_owner != os.getpid()


_imported_in = os.getpid()


class _PoolSeeds(_OnceThePoolRuns):
    def read(self) -> ControlStatus:
        if _parallel()._threading_layer == "tbb":
            cure = (
                "TBB hands out work by timing; if prange loops draw, set NUMBA_THREADING_LAYER=omp"
            )
            return ControlStatus("unsupported", "tbb", cure, notice=True)
        return super().read()


#: The process and the thread whose count the lock has set.
_counted_in: tuple[int, int] | None = None


def _set_count() -> None:
    global _counted_in
    if lock_state.settings is not None:
        _counted_in = os.getpid(), thread_basics.get_ident()
        count = lock_state.settings.threads
        _parallel()._set_num_threads(min(count, _parallel().NUM_THREADS))
        for pool in pools():  # the launch has given OpenMP one thread a CPU
            if pool.user_api == "openmp":
                pool.set_num_threads(count)


class _Threads(_OnceThePoolRuns):
    def read(self) -> ControlStatus:
        reading = super().read()
        if reading.state != "applied" or lock_state.settings is None:
            return reading
        if not _parallel()._is_initialized:
            return ControlStatus("pending", "", "set when numba starts its pool")
        if _counted_in != (os.getpid(), thread_basics.get_ident()):
            return ControlStatus(
                "pending", "", "numba keeps a count for each thread, and this is another"
            )
        count = _parallel()._get_num_threads()
        wanted = min(lock_state.settings.threads, _parallel().NUM_THREADS)
        return (
            ControlStatus("applied", str(count))
            if count == wanted
            else changed_since(count, wanted, self.name)
        )


class Numba(Adapter):
    not_portable = "it compiles for this CPU"
    stream = _STREAM
    seeds_each_thread = True

    def entrances(self) -> list[tuple[object, str]]:
        ufuncs = loaded("numba.np.ufunc.ufuncbuilder").UFuncDispatcher
        return [(loaded("numba.core.dispatcher").Dispatcher, "compile"), (ufuncs, "compile")]

    def controls(self, settings: Settings) -> list[Control]:
        return [
            SeedControl(
                "numba.seed",
                "`np.random` and `random` in jitted code",
                settings.seed,
                put=lambda seed: here_and_in_main_thread(lambda: _put(seed)),
                holds=lambda seed: bool(_states()[0][1][0] == seed),
                save=self.save_random,
                stream=_STREAM,
            ),
            _PoolSeeds(
                "numba.pool-seeds", "the same in `prange`'s threads", _seed_pool, group=SEEDS
            ),
            _Threads("numba.threads", "`numba.set_num_threads`", _set_count, group=THREADS),
        ]

    def save_random(self) -> Undo:
        return functools.partial(_STREAM.set_state, _STREAM.get_state())


ADAPTER = Numba()
