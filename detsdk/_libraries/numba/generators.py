"""numba's generators: in jitted code, `random` and `np.random` are its own, two a thread."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._python import thread_basics
from detsdk._python.modules import LazyModule, loaded
from detsdk._random import scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator, digest_of_words

_helpers = LazyModule("numba._helperlib")
parallel = LazyModule("numba.np.ufunc.parallel")
_KINDS = ("np", "py")
_BACKENDS = {"omp": "omppool", "tbb": "tbbpool", "workqueue": "workqueue"}
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_PARALLEL_FOR = ctypes.CFUNCTYPE(
    None, _KERNEL, *[ctypes.c_void_p] * 4, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
)


def _pointer(kind: str) -> int:
    return int(getattr(_helpers, f"rnd_get_{kind}_state_ptr")())


def states() -> list[Any]:
    return [_helpers.rnd_get_state(_pointer(kind)) for kind in _KINDS]


def _set_states(saved: list[Any]) -> None:
    for kind, state in zip(_KINDS, saved):
        _helpers.rnd_set_state(_pointer(kind), state)


def _seed_this_thread(key: Key, label: str) -> None:
    for kind in _KINDS:
        _helpers.rnd_seed(_pointer(kind), key.seed128(f"{label} {kind}").to_bytes(16, "little"))


def put(seed: int) -> None:
    """Seed as a jitted `np.random.seed(seed)` does. Given that, `random` would draw the same."""
    _seed_this_thread(Key.of(seed), "numba")
    _helpers.rnd_seed(_pointer("np"), seed)


def _in_each_pool_thread(action: Callable[[int], None]) -> None:
    """Run an action through numba's loop runner: compiling a parallel function takes a second."""
    backend = loaded(f"numba.np.ufunc.{_BACKENDS[parallel._threading_layer]}")
    count, errors = parallel.NUM_THREADS, list[Exception]()
    mask = parallel._get_num_threads()

    def kernel(*_: object) -> None:
        try:
            action(parallel._get_thread_id())
        except Exception as error:  # noqa: BLE001  # ctypes would swallow it
            errors.append(error)

    sizes = (ctypes.c_size_t * 1)(count)
    _PARALLEL_FOR(backend.parallel_for)(_KERNEL(kernel), None, sizes, None, None, 0, 0, count)
    parallel._set_num_threads(mask)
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
            if thread_basics.get_ident() != caller:  # under OpenMP, it does a share of the work
                _seed_this_thread(key, f"numba pool {thread}")

        _in_each_pool_thread(seed)

    def get_state(self) -> Any:
        pool: dict[int, Any] = {}
        if self.pool_owner == os.getpid():
            _in_each_pool_thread(lambda thread: pool.update({thread: states()}))
        return states(), dict(sorted(pool.items()))

    def set_state(self, state: Any) -> None:
        own, pool = state
        if pool:
            parallel._launch_threads()
            _in_each_pool_thread(lambda thread: _set_states(pool.get(thread, [])))
        _set_states(own)

    def state_digest(self) -> int:
        """Of this thread's alone, since reading the pool's would wake it at each step."""
        return digest_of_words([word for index, words in states() for word in (index, *words)])

    def _fresh_seeds(self) -> list[int | None]:
        """Return the seeds that states show until a draw, as jitted code cannot be watched."""
        pairs = [words[:2] for _, words in states()]
        return [a if b == (1812433253 * (a ^ a >> 30) + 1) % 2**32 else None for a, b in pairs]

    def is_user_seeded(self) -> bool:
        marks = getattr(self._marks, "ours", [None, None])
        return any(seed not in (None, mark) for seed, mark in zip(self._fresh_seeds(), marks))

    def set_user_seeded(self, is_user_seeded: bool) -> None:
        self._marks.ours = [None, None] if is_user_seeded else self._fresh_seeds()


GLOBAL = _Generators()


class NumbaGenerators(Generators):
    """The generators of numba."""

    global_generator = GLOBAL
    seeds_each_thread = True

    def save_random(self) -> Undo:
        return functools.partial(GLOBAL.set_state, GLOBAL.get_state())
