"""A pool's task takes its key when it is submitted, so it does not matter who runs it."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from detsdk._python import thread_basics
from detsdk._random import blocks, lock_state, managed, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator


class _Worker(thread_basics.local):
    #: The generators that the program has seeded for this worker, which tasks leave alone.
    kept: Sequence[ManagedGenerator] | None = None
    #: Where the program's own seeds stood when the pool was made.
    positions: Mapping[str, str] = {}
    terms = ""


_worker = _Worker()


def series_of_items(key: Key) -> str:
    return Key.of(str(key)).series


class Tasks:
    """A series of tasks, of which the caller names one by its number."""

    def __init__(self, series: str) -> None:
        self._series, self._terms = series, lock_state.terms
        self._pid, self._thread = os.getpid(), thread_basics.get_ident()
        self._block = blocks.current()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_block": None}

    def run(
        self,
        number: int,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        key = Key(self._series, number)
        if os.getpid() != self._pid:
            self._take_over_process(key)
            return scopes.run_in(None, function, args, kwargs)
        if thread_basics.get_ident() != self._thread:
            if _worker.kept is None:  # only the pool's initializer can have run before
                _worker.kept = managed.explicit()
            if own := [each for each in list(managed.active.values()) if each.per_thread]:
                managed.reseed(key, [each for each in managed.others(_worker.kept) if each in own])
        if self._block is not None:
            with blocks.working_for(self._block):
                return scopes.run_in(scopes.Scope(str(key), key), function, args, kwargs)
        return scopes.run_in(scopes.Scope(str(key), key), function, args, kwargs)

    def _take_over_process(self, key: Key) -> None:
        if _worker.terms != self._terms:  # the pool is older than the lock
            lock_state.heir().become_worker(self._terms, key)
            _worker.terms = self._terms
        scopes.begin(scopes.ProcessScope(str(key), key))
        managed.reseed(key, managed.others(_worker.kept or ()), _worker.positions)


class Task(Tasks):
    """One call."""

    def __init__(self, key: Key, function: Callable[..., Any]) -> None:
        super().__init__(key.series)
        self._number, self._function = key.number, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(self._number, self._function, args, kwargs)


class Mapped(Tasks):
    """Called with an item's number and the item. Chunks follow the worker count; items do not."""

    def __init__(self, key: Key, function: Callable[..., Any], *, spread: bool = False) -> None:
        super().__init__(series_of_items(key))
        self._function, self._spread = function, spread

    def __call__(self, numbered: tuple[int, Any]) -> Any:
        number, item = numbered
        return self.run(number, self._function, item if self._spread else (item,), {})


class Lazy:
    """Converts items as they are taken, in one scope, whichever of a pool's threads takes them."""

    def __init__(self, items: Any, key: Key, convert: Callable[[int, Any], Any]) -> None:
        self._items, self._convert = items, convert
        self._scope = scopes.Scope(f"{key} items")

    def __iter__(self) -> Iterator[Any]:
        source, end = iter(self._items), object()
        for number in itertools.count():
            if (item := scopes.run_in(self._scope, next, (source, end), {})) is end:
                return
            yield self._convert(number, item)


class _SizedLazy(Lazy):
    def __len__(self) -> int:
        return len(self._items)


def lazily(items: Iterable[Any], key: Key, convert: Callable[[int, Any], Any]) -> Lazy:
    return (_SizedLazy if isinstance(items, Sized) else Lazy)(items, key, convert)


class WorkerStart:
    """A process pool's initializer, around the program's own."""

    def __init__(self, initializer: Callable[..., object] | None, *, has_one_order: bool) -> None:
        """`has_one_order` if a stream that the workers inherit would repeat without the lock."""
        self._initializer, self._has_one_order = initializer, has_one_order
        self._positions = {stream.name: stream.position() for stream in managed.explicit()}
        self._terms, self._key = lock_state.terms, scopes.next_key("pool", scopes.Caller("", ""))
        self._copies, self._is_parent_locked = 0, False

    def __getstate__(self) -> dict[str, Any]:
        self._copies += 1  # each worker that is not forked gets one
        return {**vars(self), "_is_parent_locked": lock_state.settings is not None}

    def __call__(self, *args: Any) -> None:
        initialize = functools.partial(self._initializer or (lambda *_: None), *args)
        if not (self._is_parent_locked or lock_state.settings):  # it starts after the `with` block
            initialize()
            return
        key = self._key and Key.of(str(self._key), number=self._copies)
        lock_state.heir().become_worker(self._terms, key if self._copies else None)
        inherited, process = managed.explicit(), scopes.root()
        for stream in inherited:
            stream.set_explicit(False)
        initialize()
        has_locked = scopes.root() is not process
        kept = managed.others(()) if has_locked else managed.explicit()
        _worker.kept = [*kept, *(inherited if self._has_one_order else ())]
        _worker.positions = {each.name: self._positions.get(each.name, "") for each in inherited}
        _worker.terms = self._terms if process else ""


def forget_worker() -> None:
    """In a forked child."""
    vars(_worker).clear()
