"""`multiprocessing.Pool`, the executors, and the libraries that copy their interfaces."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import around, before
from detsdk._random import scopes
from detsdk._random.keys import Key
from detsdk._random.pool_tasks import Mapped, Task, WorkerStart, lazily

Method = Callable[..., Any]
_PLUMBING = (
    *("multiprocessing.pool", "multiprocess.pool", "concurrent.futures"),
    *("loky", "joblib.externals.loky"),
)
_IS_STARTED_BY_LOCK = "_detsdk_started"


def _key(pool: Any, kind: str) -> Key | None:
    # In an older pool, nothing tells whether the initializer has set seeds that must be kept.
    if getattr(pool, "_initializer", None) and not vars(pool).get(_IS_STARTED_BY_LOCK):
        return None
    caller = scopes.site(*_PLUMBING)
    # joblib's batches follow the clock, and the tasks inside have keys already.
    return None if caller.is_in(["joblib"]) else scopes.next_key(kind, caller)


def _one_task(pool: Any, function: Method) -> Method:
    key = _key(pool, "task")
    return function if key is None else Task(key, function)


def _starting(original: Method) -> Method:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> Any:
        vars(self)[_IS_STARTED_BY_LOCK] = True
        if any(kind.__name__ == "ThreadPool" for kind in type(self).__mro__):
            return original(self, *args, **kwargs)
        try:
            call = signature.bind(self, *args, **kwargs)
        except TypeError:
            return original(self, *args, **kwargs)  # let it raise its own error
        given = call.arguments.get
        if (initializer := given("initializer")) is None or callable(initializer):
            sizes = "processes", "max_workers", "maxtasksperchild", "max_tasks_per_child"
            has_one_order = any(given(name) == 1 for name in sizes)
            call.arguments["initializer"] = WorkerStart(initializer, has_one_order=has_one_order)
        return original(*call.args, **call.kwargs)

    return init


@around
def _applying(original: Method, pool: Any, func: Method, *args: Any, **kwargs: Any) -> Any:
    return original(pool, _one_task(pool, func), *args, **kwargs)


def _numbered(number: int, item: object) -> tuple[int, object]:
    return number, item


@around
def _mapping(
    original: Method, pool: Any, func: Method, iterable: Any, *args: Any, **kwargs: Any
) -> Any:
    if key := _key(pool, "map"):
        is_star = original.__name__.startswith("star")
        func = Mapped(key, func, spread=is_star)
        iterable = lazily(iterable, key, (lambda *pair: (pair,)) if is_star else _numbered)
    return original(pool, func, iterable, *args, **kwargs)


def patch_pool(module: str) -> Iterator[Patch]:
    """Give a key to each task of a module's `Pool`."""
    pool = loaded(module).Pool
    yield Patch(pool, "__init__", _starting)
    yield Patch(pool, "apply_async", _applying)
    for name in "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered":
        yield Patch(pool, name, _mapping)


def _is_mapped(function: object) -> bool:
    """Return whether it is part of a `map`, whose chunks a process pool submits as partials."""
    held = function.args if isinstance(function, functools.partial) else (function,)
    return any(isinstance(each, Mapped) for each in held)


@around
def _submitting(original: Method, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and not _is_mapped(args[0]):
        args = _one_task(pool, args[0]), *args[1:]
    return original(pool, *args, **kwargs)


@around
def _mapping_in_executor(
    original: Method, pool: Any, fn: Method, *iterables: Any, **kwargs: Any
) -> Any:
    # A subclass's own submit() must see the program's function and arguments.
    is_plain = hasattr(type(pool).submit, "__wrapped__") or "loky" in type(pool).__module__
    if is_plain and (key := _key(pool, "map")):
        fn, iterables = Mapped(key, fn, spread=True), (enumerate(zip(*iterables)),)
    return original(pool, fn, *iterables, **kwargs)


@before
def _marking(pool: Any) -> None:
    vars(pool)[_IS_STARTED_BY_LOCK] = True


def patch_executor(module: str, name: str) -> Iterator[Patch]:
    """Give a key to each task of an executor class."""
    executor = getattr(loaded(module), name)
    yield Patch(executor, "__init__", _marking if name.startswith("Thread") else _starting)
    yield Patch(executor, "submit", _submitting)
    yield Patch(executor, "map", _mapping_in_executor)
