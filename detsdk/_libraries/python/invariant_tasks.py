"""Tasks under `worker_invariant`: the same streams in a process, a thread and their caller."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from detsdk._config.settings import ThreadCount, to_json
from detsdk._libraries.python import task_streams
from detsdk._libraries.python.task_checks import Checker as Checker
from detsdk._python import thread_basics
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.pool_tasks import Mapped, Task, Tasks


class _Thread(thread_basics.local):
    #: In a worker: the integers that its initializer was given, if that has set a seed.
    initial_seeds: Sequence[int] = ()
    #: Whether the tasks that it submits might as well have run in this thread.
    may_run_inline = False


this_thread = _Thread()


class InvariantTasks(Tasks):
    """A series of tasks that follows the program's own seeds, and leaves its streams alone."""

    def __init__(self, series: str) -> None:
        seeds = task_streams.programs_seeds()
        super().__init__(Key.of(series, *seeds).series if seeds else series)
        self._irreversible: Sequence[str] = ()
        self._is_inline, self._log = False, lock_state.log.for_child()
        if this_thread.may_run_inline:
            self._keep_threads()

    def allow_inline(self) -> None:
        """Have workers do what the caller, who may run these tasks itself, cannot help doing."""
        self._keep_threads()
        self._is_inline, self._irreversible = True, task_streams.irreversible()
        task_streams.move_on(self._series, self._irreversible)

    def _keep_threads(self) -> None:
        if settings := lock_state.settings:
            self._settings = to_json(settings.with_threads(ThreadCount(settings.threads, "given")))

    def run(
        self,
        number: int,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        seeds = () if self._is_inline else this_thread.initial_seeds  # the caller has none
        key = Key.of(self._series, *seeds, number=number) if seeds else Key(self._series, number)
        if lock_state.debug:
            lock_state.debug("streams", f"a pool's task begins, with the key {key}")
        if os.getpid() != self._pid:
            self._lock_process(key)
            if self._log[1][-1] not in lock_state.log.for_child()[1]:  # as in loky's workers
                lock_state.log.continue_from(*self._log)
            task_streams.start(key)
            return scopes.run_in(None, function, args, kwargs)
        try:
            with task_streams.apart(key, in_block=task_streams.has_company()):
                return scopes.run_in(None, function, args, kwargs)
        finally:
            if thread_basics.get_ident() == self._thread:
                task_streams.move_on(self._series, self._irreversible)


class InvariantTask(Task, InvariantTasks):
    """One call."""


class InvariantMapped(Mapped, InvariantTasks):
    """A map's function. Each of its items is a whole call, which `calls` makes."""

    def __init__(self, key: Key) -> None:
        super().__init__(key, _call, spread=True)


def _call(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    return function(*args)


def calls(function: Callable[..., Any], *, spread: bool) -> Callable[[int, Any], Any]:
    """Return what makes an item of `InvariantMapped` from a map's own, and its number."""
    checker = Checker()

    def convert(number: int, item: Any) -> Any:
        args = tuple(item) if spread else (item,)
        return number, (checker.checked(function, args, {}), args)

    return convert


def taken_apart(items: Iterable[Any], key: Key) -> Iterator[Any]:
    """Return items that have streams of their own, for a caller that goes on drawing meanwhile."""
    block = task_streams.new_block(Key.of(str(key), "items", *task_streams.programs_seeds()))
    return taken_in(block, items)


def taken_in(block: scopes.Block, items: Iterable[Any]) -> Iterator[Any]:
    """Yield items that draw from a block's streams, whichever of a pool's threads takes them."""
    source, end = iter(items), object()
    while True:
        with scopes.working_for(block):
            item = next(source, end)
        if item is end:
            return
        yield item


class Initializer:
    """A pool's initializer, which draws the same in every worker, and whose seeds no task keeps."""

    def __init__(self, function: Callable[..., object], key: Key) -> None:
        self._function = function
        self._key = Key.of(str(key), *task_streams.programs_seeds())

    def __call__(self, *args: Any) -> None:
        if scopes.root() is None:  # the worker starts after the `with` block
            self._function(*args)
        elif thread_basics.is_main_thread():
            task_streams.start(self._key)
            self._initialize(args)
        else:
            with task_streams.apart(self._key, in_block=True):
                self._initialize(args)

    def _initialize(self, args: Sequence[Any]) -> None:
        before = task_streams.positions()
        scopes.run_in(None, self._function, args, {})
        # The seed itself may follow the worker, as `seed + os.getpid()` does.
        if not before.items() <= task_streams.positions().items():
            this_thread.initial_seeds = [int(each) for each in args if isinstance(each, Integral)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(this_thread).clear())
